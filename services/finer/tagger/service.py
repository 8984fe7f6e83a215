"""The tagging service, apart from any transport: the allow-list, access log, admission and the answer."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

from finer.runtime import logs
from finer.tagger import metrics
from finer.tagger.admission import Admission
from finer.tagger.batcher import Batcher
from finer.tagger.errors import RequestError
from finer.tagger.model_watcher import ModelWatcher
from finer.tagger.queue import Job
from finer.tagger.request import Request
from finer.tagger.settings import TaggerSettings
from finer_core.inference.engine import Engine
from finer_core.inference.pipeline import TaggedNote, finish_notes, split_notes
from finer_core.text.windows import Window

T = TypeVar("T")
Outcome = Literal["tagged", "too_long", "model_failed"]
AccessRecord = dict[str, object]

_INLINE_CHARACTERS = 500  # below this, handing work to a thread costs more than the work


class Caller(NamedTuple):
    """Who is calling: the names in a verified certificate, an address, and the seconds to the deadline."""

    names: list[str]
    peer: str
    time_remaining: Callable[[], float | None]


@dataclass(frozen=True, repr=False)
class Response:
    """The answer to a request: each note's id, outcome and entities, all from one model."""

    model_version: str
    results: list[tuple[str, Outcome, TaggedNote]]


class TaggingService:
    """Answers tagging requests for any transport, which wraps each of its calls in `call`."""

    def __init__(
        self, settings: TaggerSettings, models: ModelWatcher, batcher: Batcher, helpers: Executor
    ) -> None:
        self.settings, self._models, self._batcher, self._helpers = settings, models, batcher, helpers
        self.admission = Admission(requests=settings.queue_requests, characters=settings.queue_characters)

    @contextmanager
    def call(self, method: str, caller: Caller) -> Iterator[AccessRecord]:
        """Check the caller against the allow-list, and count and log the call however it ends."""
        started, code = time.perf_counter(), "INTERNAL"
        record: AccessRecord = {"caller": next(iter(caller.names), None), "peer": caller.peer}
        try:
            if self.settings.allow and set(caller.names).isdisjoint(self.settings.allow):
                raise RequestError(
                    "PERMISSION_DENIED",
                    "this certificate is not on the tagger's allow-list. Ask its operator to add it.",
                )
            yield record
            code = "OK"
        except RequestError as error:
            code = error.kind
            raise
        except asyncio.CancelledError:
            remaining = caller.time_remaining()
            expired = remaining is not None and remaining < 0.05  # the caller's clock ends the call first
            code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
            raise
        finally:
            metrics.REQUESTS.labels(method, code).inc()
            milliseconds = round(1000 * (time.perf_counter() - started), 1)
            logs.info("request", method=method, code=code, ms=milliseconds, **record)

    def engine(self) -> Engine:
        """Return the model being served, or raise RequestError if there is none yet."""
        if self._models.engine is None:
            raise RequestError("UNAVAILABLE", "no model is being served yet. Try again later.")
        return self._models.engine

    async def tag(
        self, request: Request, record: AccessRecord, encode: Callable[[Response], T], *, spare: bool
    ) -> T:
        """Tag a request's notes, and return the response as the transport's `encode` writes it.

        A large response is encoded off the event loop. A `spare` request takes only the queue's spare room.
        """
        started = time.perf_counter()
        record |= {"documents": len(request.ids), "characters": request.characters}
        engine, texts = self.engine(), [text or "" for text in request.texts]
        record["version"] = engine.release.version
        request.check(engine.release)

        def split() -> tuple[list[list[Window]], Job]:
            notes = split_notes(engine, texts)
            return notes, Job(engine, [*chain.from_iterable(notes)], request.low)

        def respond() -> T:
            tagged = finish_notes(engine, texts, notes, logits, request.options)
            results = list(map(self._result, request.ids, request.texts, tagged))
            return encode(Response(engine.release.version, results))

        with self.admission.place(request.characters, spare=spare):
            with metrics.STAGE_SECONDS.labels("split").time():
                notes, job = await self._compute(request, split)
            with metrics.STAGE_SECONDS.labels("model").time():
                logits = await self._batcher.run(job)
            with metrics.STAGE_SECONDS.labels("respond").time():
                response = await self._compute(request, respond)
        metrics.REQUEST_SECONDS.labels("low" if request.low else "live").observe(
            time.perf_counter() - started
        )
        return response

    def _result(self, id: str, text: str | None, note: TaggedNote) -> tuple[str, Outcome, TaggedNote]:
        outcome: Outcome = "model_failed" if note.error else "tagged"
        if text is None:
            error = f"the note is over {self.settings.max_note_characters:,} characters. Send it in parts."
            outcome, note = "too_long", TaggedNote(error=error)
        metrics.DOCUMENTS.labels(outcome).inc()
        for name, count in Counter(entity.type for entity in note.found).items():
            metrics.ENTITIES.labels(name).inc(count)
        return id, outcome, note

    async def _compute(self, request: Request, work: Callable[[], T]) -> T:
        if request.characters <= _INLINE_CHARACTERS and len(request.ids) <= 8:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._helpers, work)
