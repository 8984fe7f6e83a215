"""The tagging service, apart from any transport: the allow-list, access log, admission and the answer."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeVar

from finer.runtime import logs
from finer.tagger import metrics
from finer.tagger.admission import Admission, Place
from finer.tagger.batcher import Batcher
from finer.tagger.errors import RequestError
from finer.tagger.model_watcher import ModelWatcher
from finer.tagger.queue import Job
from finer.tagger.request import Request
from finer.tagger.settings import TaggerSettings
from finer_core.inference.engine import Engine
from finer_core.inference.pipeline import Finisher, Part, TaggedNote, slices
from finer_core.text.decode import Logits

T = TypeVar("T")
Outcome = Literal["tagged", "too_long", "model_failed"]
AccessRecord = dict[str, object]

_INLINE_CHARACTERS = 500  # below this, handing work to a thread costs more than the work
_SLICE_BATCHES = 8
_TOKENS_IN_HAND = 1 << 16  # shared out between the slices of all requests
_LEAST_SLICE = 128


class Caller(NamedTuple):
    """Who is calling: the names in a verified certificate, an address, and the seconds to the deadline."""

    names: list[str]
    peer: str
    time_remaining: Callable[[], float | None]


class Writer(Protocol):
    """Encodes one response for a transport, as its notes are answered."""

    def add(self, share: TaggedNote) -> None:
        """Take the next share of the note being answered."""

    def end_note(self, id: str, outcome: Outcome, error: str) -> None:
        """End the note's result. With an error, its shares are left out."""

    def finish(self) -> bytes:
        """Return the response."""


class TaggingService:
    """Answers tagging requests for any transport, which wraps each of its calls in `call`."""

    def __init__(
        self, settings: TaggerSettings, models: ModelWatcher, batcher: Batcher, helpers: Executor
    ) -> None:
        self.settings, self._models, self._batcher, self._helpers = settings, models, batcher, helpers
        self.admission = Admission(settings)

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
            metrics.requests(method, code).inc()
            milliseconds = round(1000 * (time.perf_counter() - started), 1)
            logs.info("request", method=method, code=code, ms=milliseconds, **record)

    def engine(self) -> Engine:
        """Return the model being served, or raise RequestError if there is none yet."""
        if self._models.engine is None:
            raise RequestError("UNAVAILABLE", "no model is being served yet. Try again later.")
        return self._models.engine

    async def tag(
        self,
        request: Request,
        record: AccessRecord,
        place: Place,
        writer: Callable[[str], Writer],
        *,
        spare: bool,
    ) -> bytes:
        """Tag a request's notes, and return what the transport's `writer` for a model version makes of them.

        The transport releases `place` when the call fails or the answer is sent. A `spare` request takes
        only the queue's spare room.
        """
        started = time.perf_counter()
        record |= {"documents": len(request.ids), "characters": request.characters}
        engine = self.engine()
        record["version"] = engine.release.version
        request.check(engine.release)
        self.admission.admit(place, request.characters, spare=spare)
        try:
            answer = await self._run(request, engine, writer(engine.release.version))
        except BaseException:
            self.admission.release(place)
            raise
        self.admission.answer(place, len(answer))
        metrics.request_seconds("low" if request.low else "live").observe(time.perf_counter() - started)
        return answer

    async def _run(self, request: Request, engine: Engine, writer: Writer) -> bytes:
        """Take a request through the model by slices, so that neither memory nor a cancel waits on its size.

        The next slice is always in line already, which keeps the model busy.
        """
        texts = [text or "" for text in request.texts]
        cutter = slices(engine, texts, partial(self._slice_tokens, engine))
        finisher, found = Finisher(engine, texts, request.options), dict[str, int]()
        seconds = dict.fromkeys(("split", "model", "respond"), 0.0)

        def split() -> tuple[list[Part], Job]:
            parts = next(cutter)
            return parts, Job(engine, [window for part in parts for window in part.windows], request.low)

        def respond(parts: list[Part], logits: list[Logits | None]) -> bytes | None:
            for part, share in zip(parts, finisher.feed(parts, logits), strict=True):
                writer.add(share)
                for entity in share.found:
                    found[entity.type] = found.get(entity.type, 0) + 1
                if part.last:
                    self._end_note(request, part.note, share.error, found, writer)
            return writer.finish() if _ends(parts) else None

        async def timed(stage: str, step: Awaitable[T]) -> T:
            started = time.perf_counter()
            try:
                return await step
            finally:
                seconds[stage] += time.perf_counter() - started

        ahead: deque[tuple[list[Part], Job]] = deque()
        answer = None
        try:
            while answer is None:
                while not ahead or (len(ahead) == 1 and not _ends(ahead[0][0])):
                    ahead.append(await timed("split", self._compute(request, split)))
                    self._batcher.add(ahead[-1][1], first=len(ahead) == 1)
                logits = await timed("model", self._batcher.logits(ahead[0][1]))
                answer = await timed("respond", self._compute(request, partial(respond, ahead[0][0], logits)))
                self._batcher.drop(ahead.popleft()[1])
            return answer
        finally:
            for _, job in ahead:
                self._batcher.drop(job)
            for stage, total in seconds.items():
                metrics.stage_seconds(stage).observe(total)

    def _slice_tokens(self, engine: Engine) -> int:
        """Return a slice's size: several batches for each lane, or less when many requests are in hand."""
        full = _SLICE_BATCHES * engine.session.lanes * engine.session.batch_tokens
        return min(full, max(full, _TOKENS_IN_HAND) // max(self.admission.requests, 1) + _LEAST_SLICE)

    def _end_note(
        self, request: Request, note: int, error: str, found: dict[str, int], writer: Writer
    ) -> None:
        outcome: Outcome = "model_failed" if error else "tagged"
        if request.texts[note] is None:
            outcome = "too_long"
            error = f"the note is over {self.settings.max_note_characters:,} characters. Send it in parts."
        metrics.documents(outcome).inc()
        for name, count in () if error else found.items():
            metrics.entities(name).inc(count)
        found.clear()
        writer.end_note(request.ids[note], outcome, error)

    async def _compute(self, request: Request, work: Callable[[], T]) -> T:
        if request.characters <= _INLINE_CHARACTERS and len(request.ids) <= 8:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._helpers, work)


def _ends(parts: list[Part]) -> bool:
    """Return whether a slice is its request's last. Every other stops inside a note."""
    return not parts or parts[-1].last
