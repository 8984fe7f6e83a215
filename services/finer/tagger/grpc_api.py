"""The gRPC adapter of the tagging service: finer.v1.TaggingService."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from finer.tagger import metrics
from finer.tagger.errors import RequestError
from finer.tagger.request import Request, invalid
from finer.tagger.service import AccessRecord, Caller, Response, TaggingService
from finer.tagger.settings import TaggerSettings
from finer.tagger.tls import caller_names
from finer.v1 import tagging_pb2 as pb
from finer.v1 import tagging_pb2_grpc
from finer_core.inference.pipeline import TagOptions
from finer_core.release.scores import read_scores
from finer_core.text.offsets import Unit
from finer_core.text.redaction import Style
from finer_core.text.scoring import Counts

_Context = grpc.aio.ServicerContext[Any, Any]
_Reply = asyncio.Task[pb.TagResponse]

_UNITS: dict[int, Unit] = {
    pb.OFFSET_UNIT_UNSPECIFIED: "code_points",
    pb.OFFSET_UNIT_UTF16: "utf16",
    pb.OFFSET_UNIT_UTF8: "utf8",
}
_STYLES: dict[int, Style | None] = {
    pb.REDACTION_UNSPECIFIED: None,
    pb.REDACTION_PLACEHOLDER: "placeholder",
    pb.REDACTION_MASK: "mask",
}
_LOW: dict[int, bool] = {pb.PRIORITY_UNSPECIFIED: False, pb.PRIORITY_LOW: True}
_ERRORS = {"tagged": None, "too_long": pb.ERROR_CODE_TOO_LONG, "model_failed": pb.ERROR_CODE_MODEL_FAILED}
_PUSHBACK = (("grpc-retry-pushback-ms", "200"),)
_STREAM_DEPTH = 16  # requests of one stream in hand at once, so that they can share batches


@dataclass
class _Stream:
    replies: asyncio.Queue[_Reply | None] = field(default_factory=asyncio.Queue)
    credit: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_STREAM_DEPTH))
    running: int = 0


class TaggingServicer(tagging_pb2_grpc.TaggingServiceServicer):
    """Translates gRPC calls for the tagging service, and keeps each stream's replies in order."""

    def __init__(self, service: TaggingService) -> None:
        self._service, self._settings = service, service.settings
        self._streams = 0

    async def Tag(self, request: pb.TagRequest, context: _Context) -> pb.TagResponse:
        """Tag one request's notes. A refusal ends the call with its gRPC status."""
        async with _statuses(context):
            with self._call("Tag", context) as record:
                parsed = _parse(request, self._settings)
                return await self._service.tag(parsed, record, _encode, spare=parsed.low)

    async def TagStream(
        self, request_iterator: AsyncIterator[pb.TagRequest], context: _Context
    ) -> AsyncIterator[pb.TagResponse]:
        """Tag a stream of requests, several at once, and answer in their order."""
        async with _statuses(context):
            with self._call("OpenStream", context):
                if self._streams >= self._settings.max_streams:
                    raise RequestError("RESOURCE_EXHAUSTED", "too many open streams. Try again shortly.")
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
        """Describe the model being served, its scores at this site, and the server's limits."""
        async with _statuses(context):
            with self._call("GetModel", context):
                engine = self._service.engine()
                scores = await asyncio.to_thread(read_scores, engine.release.folder)
        limits = {name: getattr(self._settings, name) for name in pb.Limits.DESCRIPTOR.fields_by_name}
        return pb.GetModelResponse(
            model_version=engine.release.version,
            types=engine.release.types,
            device=engine.session.device,
            precision=engine.session.precision,
            limits=pb.Limits(**limits),
            task=engine.release.manifest.task,
            reasons=engine.reasons,
            scores={name: _score(counts) for name, counts in scores.items()},
        )

    async def _read(self, messages: AsyncIterator[pb.TagRequest], stream: _Stream, context: _Context) -> None:
        """Start a reply for each request, and read on only once the last one has a place in the queue.

        gRPC's flow control then holds the caller back.
        """
        try:
            async for message in messages:
                await stream.credit.acquire()
                placed = asyncio.Event()
                reply = asyncio.create_task(self._streamed(message, stream, placed, context))
                stream.replies.put_nowait(reply)
                await placed.wait()
        except DecodeError:
            raise invalid("not a TagRequest with text in UTF-8.") from None
        finally:
            stream.replies.put_nowait(None)

    async def _streamed(
        self, message: pb.TagRequest, stream: _Stream, placed: asyncio.Event, context: _Context
    ) -> pb.TagResponse:
        with self._call("TagStream", context) as record:
            request = _parse(message, self._settings)
            # Reading ahead takes only spare room, or a few streams would crowd out every Tag call.
            admission = self._service.admission
            while not admission.has_room(request.characters, spare=request.low or stream.running > 0):
                await admission.freed()
            placed.set()
            stream.running += 1
            try:
                return await self._service.tag(request, record, _encode, spare=False)
            finally:
                stream.running -= 1

    def _count_streams(self, change: int) -> None:
        self._streams += change
        metrics.STREAMS.set(self._streams)

    def _call(self, method: str, context: _Context) -> AbstractContextManager[AccessRecord]:
        names = caller_names(context.auth_context()) if self._settings.client_ca else []
        return self._service.call(method, Caller(names, context.peer(), context.time_remaining))


def _parse(message: pb.TagRequest, settings: TaggerSettings) -> Request:
    for name, known in (("offset_unit", _UNITS), ("redaction", _STYLES), ("priority", _LOW)):
        if getattr(message, name) not in known:
            raise invalid(f"this server does not know that {name}. Choose another, or upgrade the server.")
    # Not validated here, so that a value out of range gets the service's own message.
    options = TagOptions.model_construct(
        types=tuple(message.types),
        min_score=message.min_score,
        offset_unit=_UNITS[message.offset_unit],
        redaction=_STYLES[message.redaction],
    )
    version, low = message.model_version, _LOW[message.priority]
    return Request.checked(message.documents, options, settings, version=version, low=low)


def _encode(response: Response) -> pb.TagResponse:
    message = pb.TagResponse(model_version=response.model_version)
    for id, outcome, note in response.results:
        add = message.results.add(
            id=id, error_code=_ERRORS[outcome], error=note.error or None, redacted_text=note.redacted_text
        ).entities.add
        for type, start, end, text, score in note.entities:
            add(type=type, start=start, end=end, text=text, score=score)
    return message


def _score(counts: Counts) -> pb.TypeScore:
    return pb.TypeScore(
        recall=counts.recall if counts.support else None,
        precision=counts.precision if counts.predicted else None,
        support=counts.support,
        predicted=counts.predicted,
        correct=counts.correct,
    )


@asynccontextmanager
async def _statuses(context: _Context) -> AsyncIterator[None]:
    try:
        yield
    except RequestError as error:
        trailers = _PUSHBACK if error.kind == "RESOURCE_EXHAUSTED" else ()
        await context.abort(grpc.StatusCode[error.kind], str(error), trailers)


def _abandon(task: asyncio.Task[Any]) -> None:
    """Cancel a task, or mark its failure as seen, which asyncio would otherwise log."""
    if not task.cancel() and not task.cancelled():
        task.exception()
