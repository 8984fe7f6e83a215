"""The aggregator's gRPC API, which identifies callers and passes messages to and from the mailbox."""

import asyncio
import secrets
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
        return pb.ListenResponse(
            charter_digest=self._home.identity.charter().digest,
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
        """Receive a masked vector or a model's weights, of exactly the size that the instruction states."""
        site = await self._caller(context)
        instruction = self._mailbox.instruction_for(site)
        if instruction is None or instruction.WhichOneof("step") not in ("mask", "hand_back"):
            return pb.UploadResponse(taken=False)
        # On disk until it is whole, so that memory does not grow with the number of sites.
        path, taken = self._home.uploads / secrets.token_hex(8), False
        try:
            with path.open("xb") as file:
                async for request in request_iterator:
                    if file.tell() == 0 and request.instruction_id != instruction.id:
                        return pb.UploadResponse(taken=False)
                    if file.tell() + len(request.chunk) > instruction.upload_bytes:
                        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the upload is too long")
                    await asyncio.to_thread(file.write, request.chunk)
                    metrics.UPLOADED.inc(len(request.chunk))
                if file.tell() < instruction.upload_bytes:
                    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the upload was cut short")
            taken = self._mailbox.answer(site, instruction.id, path)
        except OSError:
            metrics.FAILURES.labels("upload").inc()
            raise
        finally:
            if not taken:
                path.unlink(missing_ok=True)
        return pb.UploadResponse(taken=taken)

    async def GetCharter(self, request: pb.GetCharterRequest, context: _Context) -> pb.GetCharterResponse:
        """Return the signed charter, and the aggregator's time for a site to compare clocks."""
        await self._caller(context)
        signed = self._home.identity.charter().signed
        return pb.GetCharterResponse(signed_charter=signed, time_unix_ms=time.time_ns() // 1_000_000)

    async def GetModelCard(
        self, request: pb.GetModelCardRequest, context: _Context
    ) -> pb.GetModelCardResponse:
        """Return a version's model card with the aggregator's signature, or abort with NOT_FOUND."""
        await self._caller(context)
        card = await asyncio.to_thread(self._home.registry.card_bytes, request.version)
        if card is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"there is no model {request.version}")
        return pb.GetModelCardResponse(card=card, signature=self._home.identity.sign(CARD_DOMAIN, card))

    async def DownloadModel(
        self, request: pb.DownloadModelRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadModelResponse]:
        """Stream a version's weights, or abort with NOT_FOUND if they are not kept."""
        await self._caller(context)
        path = self._home.registry.weights_path(request.version)
        if not path.exists():
            await context.abort(grpc.StatusCode.NOT_FOUND, f"model {request.version}'s weights are not kept")
        async for chunk in _chunks(path):
            yield pb.DownloadModelResponse(chunk=chunk)

    async def DownloadBaseModel(
        self, request: pb.DownloadBaseModelRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadBaseModelResponse]:
        """Stream the base model's files, after checking them against the charter."""
        await self._caller(context)
        base = await asyncio.to_thread(self._home.base_model)
        for name in MODEL_FILES:
            if (base.folder / name).exists():
                async for chunk in _chunks(base.folder / name):
                    yield pb.DownloadBaseModelResponse(name=name, chunk=chunk)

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


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    """Yield a file in chunks: at least one, even of an empty file."""
    with path.open("rb") as file:
        yield await asyncio.to_thread(file.read, CHUNK_BYTES)
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield chunk
