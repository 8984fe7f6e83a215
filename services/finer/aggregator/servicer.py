"""The aggregator's gRPC API, which identifies callers and passes messages to and from the mailbox."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from finer.aggregator import metrics
from finer.aggregator.mailbox import InstructionMailbox
from finer.aggregator.rounds import RoundRunner
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime.wire import CHUNK_BYTES, LISTEN_SECONDS
from finer.v1 import federation_pb2 as pb
from finer.v1.federation_pb2_grpc import FederationServiceServicer
from finer_core.federation.features import limited_to
from finer_core.federation.published import CARD_DOMAIN
from finer_core.trust.charter import CharterError
from finer_core.weights.checkpoint import MODEL_FILES

_Context = grpc.aio.ServicerContext[Any, Any]


class FederationServicer(FederationServiceServicer):
    """Implements FederationService. Only the sites in the current charter may call it."""

    def __init__(self, home: AggregatorDirectory, mailbox: InstructionMailbox, runner: RoundRunner) -> None:
        self._home = home
        self._mailbox = mailbox
        self._runner = runner

    async def Listen(self, request: pb.ListenRequest, context: _Context) -> pb.ListenResponse:
        """Wait up to LISTEN_SECONDS for an instruction, a new model or a new charter for the caller."""
        site = await self._caller(context)

        def has_news() -> bool:
            return (
                self._mailbox.instruction_for(site) is not None
                or self._runner.model_version != request.model_version
                or self._home.identity.held_charter().digest != request.charter_digest
            )

        await self._mailbox.wait_until(has_news, seconds=LISTEN_SECONDS)
        if self._mailbox.closed.is_set():
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the aggregator is stopping")
        await self._caller(context)  # the site may have been revoked while it waited
        held = self._home.identity.charter()
        return pb.ListenResponse(
            charter_digest=held.digest,
            annex_digest=held.annex_digest,
            model_version=self._runner.model_version,
            instruction=self._mailbox.deliver(site),
        )

    async def Reply(self, request: pb.ReplyRequest, context: _Context) -> pb.ReplyResponse:
        """Pass a site's answer to the round. `taken` is false if its instruction is no longer open."""
        site = await self._caller(context)
        return pb.ReplyResponse(taken=self._mailbox.answer(site, request.instruction_id, request))

    async def Upload(
        self, request_iterator: AsyncIterator[pb.UploadRequest], context: _Context
    ) -> pb.UploadResponse:
        """Receive a masked vector or a model's weights, of exactly the size that the instruction states.

        What a broken stream brought is kept while the instruction is open.
        """
        site = await self._caller(context)
        requests = aiter(request_iterator)
        first = await anext(requests, pb.UploadRequest())
        with metrics.FAILURES.labels("upload").count_exceptions(OSError):
            if (upload := self._mailbox.upload_for(site, first.instruction_id, self._home.uploads)) is None:
                return pb.UploadResponse(taken=False)
            if (at := first.offset) > upload.received:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the upload leaves a gap")
            request: pb.UploadRequest | None = first
            while request is not None:
                if at + len(request.chunk) > upload.size:
                    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the upload is too long")
                if not await asyncio.to_thread(upload.add, request.chunk, at=at):
                    return pb.UploadResponse(taken=False)
                at += len(request.chunk)
                request = await anext(requests, None)
        if at < upload.size:
            # A broken connection ends the stream like this too, and `abort` would then fail.
            context.set_code(grpc.StatusCode.INVALID_ARGUMENT)
            context.set_details("the upload was cut short")
            return pb.UploadResponse(taken=False)
        return pb.UploadResponse(taken=self._mailbox.answer(site, first.instruction_id, upload.path))

    async def GetUploadOffset(
        self, request: pb.GetUploadOffsetRequest, context: _Context
    ) -> pb.GetUploadOffsetResponse:
        """Say how many bytes of the caller's upload have arrived, and whether it is still wanted."""
        site = await self._caller(context)
        with metrics.FAILURES.labels("upload").count_exceptions(OSError):
            upload = self._mailbox.upload_for(site, request.instruction_id, self._home.uploads)
        return pb.GetUploadOffsetResponse(offset=upload.received if upload else 0, open=upload is not None)

    async def GetCharter(self, request: pb.GetCharterRequest, context: _Context) -> pb.GetCharterResponse:
        """Return the signed charter and annex, and the aggregator's time for a site to compare clocks."""
        await self._caller(context)
        held, now = self._home.identity.charter(), time.time_ns() // 1_000_000
        return pb.GetCharterResponse(
            signed_charter=held.signed, signed_annex=held.signed_annex, time_unix_ms=now
        )

    async def GetModelCard(
        self, request: pb.GetModelCardRequest, context: _Context
    ) -> pb.GetModelCardResponse:
        """Return a version's model card with the aggregator's signature, or abort with NOT_FOUND."""
        await self._caller(context)
        whole = await asyncio.to_thread(self._home.registry.card, request.version)
        if whole is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"there is no model {request.version}")
        card = limited_to(whole, request.features).encode()
        return pb.GetModelCardResponse(card=card, signature=self._home.identity.sign(CARD_DOMAIN, card))

    async def DownloadModel(
        self, request: pb.DownloadModelRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadModelResponse]:
        """Stream a version's weights from an offset on, or abort with NOT_FOUND if they are not kept."""
        await self._caller(context)
        path = self._home.registry.weights_path(request.version)
        if not path.exists():
            await context.abort(grpc.StatusCode.NOT_FOUND, f"model {request.version}'s weights are not kept")
        async for offset, chunk in _chunks(path, request.offset):
            yield pb.DownloadModelResponse(chunk=chunk, offset=offset)

    async def DownloadChange(
        self, request: pb.DownloadChangeRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadChangeResponse]:
        """Stream a version's change from an offset on, or abort with NOT_FOUND if none is kept."""
        await self._caller(context)
        path = self._home.registry.change_path(request.version)
        if not path.exists():
            await context.abort(grpc.StatusCode.NOT_FOUND, f"no change to model {request.version} is kept")
        async for offset, chunk in _chunks(path, request.offset):
            yield pb.DownloadChangeResponse(chunk=chunk, offset=offset)

    async def DownloadBaseModel(
        self, request: pb.DownloadBaseModelRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadBaseModelResponse]:
        """Stream the base model's files from their offsets on, after checking them against the charter."""
        await self._caller(context)
        base = await asyncio.to_thread(self._home.base_model)
        for name in MODEL_FILES:
            if (base.folder / name).exists():
                async for offset, chunk in _chunks(base.folder / name, request.offsets.get(name, 0)):
                    yield pb.DownloadBaseModelResponse(name=name, chunk=chunk, offset=offset)

    async def _caller(self, context: _Context) -> str:
        """Return the calling site's name, or abort with PERMISSION_DENIED.

        Checked on every call, since a connection can outlive its site's place in the charter.
        """
        charter = self._home.identity.charter().charter
        certificate = next(iter(context.auth_context().get("x509_pem_cert", ())), b"")
        try:
            member = charter.identify(certificate)
        except CharterError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        if member.role != "site":
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "only a site may call the aggregator")
        self._mailbox.last_seen[member.name] = time.time()
        return member.name


async def _chunks(path: Path, offset: int) -> AsyncIterator[tuple[int, bytes]]:
    """Yield at least one chunk of a file, each with its offset. An `offset` past the end counts as 0."""
    with path.open("rb") as file:
        file.seek(offset if offset <= path.stat().st_size else 0)
        yield file.tell(), await asyncio.to_thread(file.read, CHUNK_BYTES)
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield file.tell() - len(chunk), chunk
