"""The learner's calls to the aggregator, over mutual TLS."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import grpc

from finer.runtime.channels import CLIENT_KEEPALIVE
from finer.runtime.wire import LISTEN_SECONDS
from finer.v1 import federation_pb2 as pb
from finer.v1.federation_pb2_grpc import FederationServiceStub
from finer_core.errors import FinerError
from finer_core.trust.identity import TlsMaterial

T = TypeVar("T")

_CALL_SECONDS = 60
_TRANSFER_SECONDS = 6 * 3600  # keepalive finds a dead link long before this
_TRIES = 4
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class LinkDown(FinerError):
    """The aggregator cannot be reached, or turned a call away."""


class Link:
    """Every call may be repeated, and a repeat sends the same bytes."""

    def __init__(self, address: str, tls: TlsMaterial, *, proxy: str = "") -> None:
        self._address = address
        self.tls = tls
        # gRPC would otherwise follow https_proxy from the environment.
        route = ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)
        options = [*CLIENT_KEEPALIVE, route, ("grpc.max_reconnect_backoff_ms", 5000)]
        credentials = grpc.ssl_channel_credentials(tls.root_certificates, tls.private_key, tls.certificate)
        self._channel = grpc.secure_channel(address, credentials, options)
        self._stub = FederationServiceStub(self._channel)

    def close(self) -> None:
        self._channel.close()

    def listen(self, *, charter_digest: str, model_version: int) -> pb.ListenResponse:
        request = pb.ListenRequest(charter_digest=charter_digest, model_version=model_version)
        return self._call(lambda: self._stub.Listen(request, timeout=LISTEN_SECONDS + _CALL_SECONDS))

    def reply(self, request: pb.ReplyRequest) -> None:
        self._call(lambda: self._stub.Reply(request, timeout=_CALL_SECONDS))

    def upload(self, instruction_id: str, chunks: Iterable[bytes]) -> None:
        def requests() -> Iterator[pb.UploadRequest]:
            return (pb.UploadRequest(instruction_id=instruction_id, chunk=chunk) for chunk in chunks)

        self._call(lambda: self._stub.Upload(requests(), timeout=_TRANSFER_SECONDS))

    def charter(self) -> bytes:
        return self._call(
            lambda: self._stub.GetCharter(pb.GetCharterRequest(), timeout=_CALL_SECONDS)
        ).signed_charter

    def card(self, version: int) -> pb.GetModelCardResponse:
        request = pb.GetModelCardRequest(version=version)
        return self._call(lambda: self._stub.GetModelCard(request, timeout=_CALL_SECONDS))

    def weights(self, version: int, *, max_bytes: int) -> bytes:
        def download() -> bytes:
            chunks, size = [], 0
            call = self._stub.DownloadModel(
                pb.DownloadModelRequest(version=version), timeout=_TRANSFER_SECONDS
            )
            for response in call:
                chunks.append(response.chunk)
                if (size := size + len(response.chunk)) > max_bytes:
                    call.cancel()
                    raise FinerError(
                        f"model {version} is over {max_bytes:,} bytes, more than the base model can explain. "
                        "Ask the aggregator's operator to check it."
                    )
            return b"".join(chunks)

        return self._call(download)

    def _call(self, call: Callable[[], T]) -> T:
        tries = 0
        while True:
            try:
                return call()
            except grpc.RpcError as error:
                tries += 1
                if error.code() not in _PASSING:
                    raise LinkDown(f"the aggregator at {self._address} refused: {error.details()}") from None
                if tries == _TRIES:
                    raise LinkDown(
                        f"cannot reach the aggregator at {self._address} ({error.details()}). Check that it "
                        "runs, that the route is open, and that its certificate holds this host name."
                    ) from None
            time.sleep(0.25 * 2**tries)
