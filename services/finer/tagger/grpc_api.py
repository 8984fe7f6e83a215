"""finer.v1.TaggingService."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError

from finer.runtime import logs
from finer.tagger import metrics
from finer.tagger.admission import Admission
from finer.tagger.batcher import Batcher
from finer.tagger.errors import RequestError
from finer.tagger.model_watcher import ModelWatcher
from finer.tagger.request import Request
from finer.tagger.settings import TaggerSettings
from finer.tagger.tls import caller_names
from finer.v1 import tagging_pb2 as pb
from finer.v1 import tagging_pb2_grpc
from finer_core.inference.engine import Engine

_Context = grpc.aio.ServicerContext[Any, Any]
_Reply = asyncio.Task[pb.TagResponse]
T = TypeVar("T")

_INLINE_CHARACTERS = 500  # below this, handing work to a thread costs more than the work
_STREAM_DEPTH = 16  # requests of one stream in hand at once, so that they can share batches


@dataclass
class _Stream:
    replies: asyncio.Queue[_Reply | None] = field(default_factory=asyncio.Queue)
    credit: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_STREAM_DEPTH))
    running: int = 0


class TaggingServicer(tagging_pb2_grpc.TaggingServiceServicer):
    def __init__(
        self, settings: TaggerSettings, models: ModelWatcher, batcher: Batcher, helpers: Executor
    ) -> None:
        self._settings, self._models, self._batcher, self._helpers = settings, models, batcher, helpers
        self._admission = Admission(requests=settings.queue_requests, characters=settings.queue_characters)
        self._streams = 0

    async def Tag(self, request: pb.TagRequest, context: _Context) -> pb.TagResponse:
        async with _refusals(context):
            with self._recorded("Tag", context) as record:
                parsed = Request.parse(request, self._settings)
                return await self._tag(parsed, record, spare=parsed.low)

    async def TagStream(
        self, request_iterator: AsyncIterator[pb.TagRequest], context: _Context
    ) -> AsyncIterator[pb.TagResponse]:
        async with _refusals(context):
            with self._recorded("OpenStream", context):
                if self._streams >= self._settings.max_streams:
                    raise RequestError(
                        grpc.StatusCode.RESOURCE_EXHAUSTED, "too many open streams. Try again shortly."
                    )
            stream = _Stream()
            reader = asyncio.create_task(self._read(request_iterator, stream, context))
            self._count_streams(1)
            try:
                while reply := await stream.replies.get():
                    yield await reply
                    stream.credit.release()
                await reader
            finally:
                self._count_streams(-1)
                _abandon(reader)
                while not stream.replies.empty():
                    if reply := stream.replies.get_nowait():
                        _abandon(reply)

    async def GetModel(self, request: pb.GetModelRequest, context: _Context) -> pb.GetModelResponse:
        async with _refusals(context):
            with self._recorded("GetModel", context):
                engine = self._engine()
        limits = {name: getattr(self._settings, name) for name in pb.Limits.DESCRIPTOR.fields_by_name}
        return pb.GetModelResponse(
            model_version=engine.release.version,
            types=engine.release.types,
            device=engine.session.device,
            precision=engine.session.precision,
            limits=pb.Limits(**limits),
            task=engine.release.manifest.task,
            reasons=engine.reasons,
        )

    async def _read(self, messages: AsyncIterator[pb.TagRequest], stream: _Stream, context: _Context) -> None:
        """Read on only once the last request has a place. gRPC's flow control then holds the caller back."""
        try:
            async for message in messages:
                await stream.credit.acquire()
                placed = asyncio.Event()
                reply = asyncio.create_task(self._streamed(message, stream, placed, context))
                stream.replies.put_nowait(reply)
                await placed.wait()
        except DecodeError:
            raise RequestError(
                grpc.StatusCode.INVALID_ARGUMENT, "not a TagRequest with text in UTF-8."
            ) from None
        finally:
            stream.replies.put_nowait(None)

    async def _streamed(
        self, message: pb.TagRequest, stream: _Stream, placed: asyncio.Event, context: _Context
    ) -> pb.TagResponse:
        with self._recorded("TagStream", context) as record:
            request = Request.parse(message, self._settings)
            # Reading ahead takes only spare room, or a few streams would crowd out every Tag call.
            while not self._admission.has_room(request.characters, spare=request.low or stream.running > 0):
                await self._admission.freed()
            placed.set()
            stream.running += 1
            try:
                return await self._tag(request, record, spare=False)
            finally:
                stream.running -= 1

    async def _tag(self, request: Request, record: dict[str, object], *, spare: bool) -> pb.TagResponse:
        started = time.perf_counter()
        record |= {"documents": len(request.ids), "characters": request.characters}
        engine = self._engine()
        record["version"] = engine.release.version
        request.check(engine)
        with self._admission.place(request.characters, spare=spare):
            with metrics.STAGE_SECONDS.labels("split").time():
                notes, job = await self._compute(request, lambda: request.split(engine))
            with metrics.STAGE_SECONDS.labels("model").time():
                logits = await self._batcher.run(job)
            with metrics.STAGE_SECONDS.labels("respond").time():
                response = await self._compute(request, lambda: request.respond(engine, notes, logits))
        metrics.REQUEST_SECONDS.labels("low" if request.low else "live").observe(
            time.perf_counter() - started
        )
        return response

    async def _compute(self, request: Request, work: Callable[[], T]) -> T:
        if request.characters <= _INLINE_CHARACTERS and len(request.ids) <= 8:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._helpers, work)

    def _engine(self) -> Engine:
        if self._models.engine is None:
            raise RequestError(grpc.StatusCode.UNAVAILABLE, "no model is being served yet. Try again later.")
        return self._models.engine

    def _count_streams(self, change: int) -> None:
        self._streams += change
        metrics.STREAMS.set(self._streams)

    @contextmanager
    def _recorded(self, method: str, context: _Context) -> Iterator[dict[str, object]]:
        """Check the caller, and write the request's line of the access log however it ends."""
        started = time.perf_counter()
        names = caller_names(context.auth_context()) if self._settings.client_ca else []
        record: dict[str, object] = {"caller": names[0] if names else None, "peer": context.peer()}
        code = grpc.StatusCode.INTERNAL
        try:
            if self._settings.allow and set(names).isdisjoint(self._settings.allow):
                raise RequestError(
                    grpc.StatusCode.PERMISSION_DENIED,
                    "this certificate is not on the tagger's allow-list. Ask its operator to add it.",
                )
            yield record
            code = grpc.StatusCode.OK
        except RequestError as refusal:
            code = refusal.code
            raise
        except asyncio.CancelledError:
            remaining = context.time_remaining()
            expired = remaining is not None and remaining < 0.05  # the caller's clock ends the call first
            code = grpc.StatusCode.DEADLINE_EXCEEDED if expired else grpc.StatusCode.CANCELLED
            raise
        finally:
            metrics.REQUESTS.labels(method, code.name).inc()
            milliseconds = round(1000 * (time.perf_counter() - started), 1)
            logs.info("request", method=method, code=code.name, ms=milliseconds, **record)


@asynccontextmanager
async def _refusals(context: _Context) -> AsyncIterator[None]:
    try:
        yield
    except RequestError as refusal:
        await context.abort(refusal.code, str(refusal), refusal.trailers)


def _abandon(task: asyncio.Task[Any]) -> None:
    """Cancel a task, or mark its failure as seen, which asyncio would otherwise log."""
    if not task.cancel() and not task.cancelled():
        task.exception()
