"""The tagging service, apart from any transport: the allow-list, access log, admission and the answer."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from finer.runtime import logs
from finer.runtime.workers import Hosted, WorkerError, Workers
from finer.tagger import metrics
from finer.tagger.admission import Admission, Place
from finer.tagger.answer import Answer, MakeWriter
from finer.tagger.batcher import Batcher
from finer.tagger.errors import RequestError
from finer.tagger.model_watcher import ModelWatcher
from finer.tagger.queue import Job
from finer.tagger.request import Request
from finer.tagger.rules_watcher import RulesWatcher
from finer.tagger.settings import TaggerSettings
from finer_core.clinical.rules import NO_SITE, Site
from finer_core.inference.batches import JoinedLogits
from finer_core.inference.engine import Engine
from finer_core.release.names import ReleaseNames
from finer_core.text.windows import ModelInput

T = TypeVar("T")
A = TypeVar("A")
AccessRecord = dict[str, object]

# Below these sizes, handing a request's work over costs more than it saves.
_WORKER_CHARACTERS, _THREAD_CHARACTERS = 1500, 8000
_NOTE_CHARACTERS = 500  # what a note costs beside its text
_RULES_COST = 4  # how many times as much a character costs under the site's rules
_SLICE_BATCHES = 8
_TOKENS_IN_HAND = 1 << 16  # shared out between the slices of all requests
_LEAST_SLICE = 128


class Caller(NamedTuple):
    """Who is calling: the names in a verified certificate, an address, and the seconds to the deadline."""

    names: list[str]
    peer: str
    time_remaining: Callable[[], float | None]


class _Here:
    """An answer in this process, with the interface of one in a worker. With no threads it runs inline."""

    def __init__(self, answer: Answer, threads: Executor | None) -> None:
        self._answer, self._threads = answer, threads

    async def call(self, method: Callable[[Answer, A], T], argument: A) -> T:
        if self._threads is None:
            return method(self._answer, argument)
        return await asyncio.get_running_loop().run_in_executor(self._threads, method, self._answer, argument)

    def close(self) -> None:
        pass


class TaggingService:
    """Answers tagging requests for any transport, which wraps each of its calls in `call`."""

    def __init__(
        self,
        settings: TaggerSettings,
        models: ModelWatcher,
        rules: RulesWatcher,
        batcher: Batcher,
        helpers: Executor,
        workers: Workers,
    ) -> None:
        self.settings, self._models, self._batcher, self._helpers = settings, models, batcher, helpers
        self._rules, self._workers = rules, workers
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
            logs.access(method=method, code=code, ms=milliseconds, **record)

    @property
    def site(self) -> Site:
        """The site's rules and surrogate key as they are now."""
        return self._rules.site

    @property
    def names(self) -> ReleaseNames:
        """What the types of the model being served are called. There must be one."""
        return self._models.names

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
        writer: MakeWriter,
        *,
        spare: bool,
    ) -> bytes:
        """Tag a request's notes, and return what the transport's `writer` makes of them.

        The transport releases `place` when the call fails or the answer is sent. A `spare` request takes
        only the queue's spare room.
        """
        started = time.perf_counter()
        record |= {"documents": len(request.ids), "characters": request.characters}
        engine, site = self.engine(), self.site
        record["version"] = engine.release.version
        request = request.resolved(engine.release, self.names, site)
        self.admission.admit(place, request.characters, spare=spare)
        try:
            answer = await self._run(request, engine, site, writer)
        except BaseException:
            self.admission.release(place)
            raise
        self.admission.answer(place, len(answer))
        metrics.request_seconds("low" if request.low else "live").observe(time.perf_counter() - started)
        return answer

    async def _run(self, request: Request, engine: Engine, site: Site, writer: MakeWriter) -> bytes:
        """Take a request through the model by slices, so that neither memory nor a cancel waits on its size.

        The next slice is always in line already, which keeps the model busy.
        """
        seconds = dict.fromkeys(("split", "model", "respond"), 0.0)

        async def timed(stage: str, step: Awaitable[T]) -> T:
            started = time.perf_counter()
            try:
                return await step
            finally:
                seconds[stage] += time.perf_counter() - started

        answer, ahead = self._answer(request, engine, site, writer), deque[Job]()
        response, all_cut = None, False
        try:
            while response is None:
                while len(ahead) < 2 and not all_cut:
                    tokens, all_cut = await timed(
                        "split", answer.call(Answer.cut, self._slice_tokens(engine))
                    )
                    ahead.append(Job(engine, list(map(ModelInput, tokens)), request.low))
                    self._batcher.add(ahead[-1], first=len(ahead) == 1)
                logits = JoinedLogits(await timed("model", self._batcher.logits(ahead[0])))
                outcomes, entities, response = await timed("respond", answer.call(Answer.respond, logits))
                self._batcher.drop(ahead.popleft())
                for outcome, count in outcomes.items():
                    metrics.documents(outcome).inc(count)
                for name, count in entities.items():
                    metrics.entities(name).inc(count)
            return response
        except WorkerError as error:
            logs.failure("a text worker failed", error)
            raise RequestError("UNAVAILABLE", "a worker process of the tagger failed. Try again.") from None
        finally:
            answer.close()
            for job in ahead:
                self._batcher.drop(job)
            for stage, total in seconds.items():
                metrics.stage_seconds(stage).observe(total)

    def _answer(
        self, request: Request, engine: Engine, site: Site, writer: MakeWriter
    ) -> _Here | Hosted[Answer]:
        """Place a request's own work: in a worker process, on a thread, or inline if it is short."""
        size = request.characters + _NOTE_CHARACTERS * len(request.ids)
        uses_rules = request.uses_rules
        size *= _RULES_COST if uses_rules else 1
        rules_hash = site.rules.hash if uses_rules or site.own_rules else None
        site = site if request.options.clinical else NO_SITE  # a worker gets vocabularies only if asked
        making = (request, writer, rules_hash, self.settings.max_note_characters)
        if self._workers and size > _WORKER_CHARACTERS:
            return self._workers.host(size, Answer, (engine.processor, site), *making)
        answer = Answer(engine.processor, site, *making)
        return _Here(answer, self._helpers if size > _THREAD_CHARACTERS else None)

    def _slice_tokens(self, engine: Engine) -> int:
        """Return a slice's size: several batches for each lane, or less when many requests are in hand."""
        full = _SLICE_BATCHES * engine.session.lanes * engine.session.batch_tokens
        return min(full, max(full, _TOKENS_IN_HAND) // max(self.admission.requests, 1) + _LEAST_SLICE)
