"""The learner's calls to the aggregator, over mutual TLS."""

import base64
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote, urlsplit

import grpc

from finer.runtime.channels import CLIENT_KEEPALIVE
from finer.runtime.wire import LISTEN_SECONDS
from finer.v1 import federation_pb2 as pb
from finer.v1.federation_pb2_grpc import FederationServiceStub
from finer_core.errors import FinerError
from finer_core.federation.features import CARD_FEATURES
from finer_core.trust.identity import TlsMaterial
from finer_core.weights.checkpoint import MODEL_FILES

T = TypeVar("T")

_CALL_SECONDS = 60
_TRANSFER_SECONDS = 6 * 3600  # keepalive finds a dead connection long before this
_TRIES = 4
_TRANSFER_TRIES = 16  # about a minute, for a transfer that has made progress
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class AggregatorError(FinerError):
    """The aggregator cannot be reached, or turned a call away."""


class AggregatorUnreachable(AggregatorError):
    """The aggregator did not answer, after several tries."""


class Downloads(Protocol):
    """The calls that only fetch what the aggregator publishes. `AggregatorClient` says what each does."""

    def charter(self) -> pb.GetCharterResponse:
        """Fetch the signed charter and annex."""

    def card(self, version: int) -> pb.GetModelCardResponse:
        """Fetch a model's signed card."""

    def weights(self, version: int, path: Path, *, max_bytes: int) -> None:
        """Download a model's weights."""

    def change(self, version: int, path: Path, *, max_bytes: int) -> None:
        """Download a model's change from its parent."""

    def base_model(self, folder: Path, *, max_bytes: int) -> None:
        """Download the base model's files."""


class AggregatorClient:
    """Calls the aggregator, with retries, and raises AggregatorError when a call fails.

    Every call may be repeated, and a repeat sends the same bytes. Transfers go on from where they broke.
    """

    def __init__(self, address: str, tls: TlsMaterial, *, proxy: str = "") -> None:
        self._address = address
        self.tls = tls
        self._through = " through the proxy" if proxy else ""
        self._channel = open_channel(address, tls, proxy=proxy)
        self._stub = FederationServiceStub(self._channel)

    def close(self) -> None:
        """Close the channel, which cancels any call in flight."""
        self._channel.close()

    def listen(self, *, charter_digest: str, model_version: int) -> pb.ListenResponse:
        """Long-poll for an instruction, or for a charter or model other than the ones named."""
        request = pb.ListenRequest(charter_digest=charter_digest, model_version=model_version)
        return self._call(lambda: self._stub.Listen(request, timeout=LISTEN_SECONDS + _CALL_SECONDS))

    def reply(self, request: pb.ReplyRequest) -> None:
        """Send the answer to an instruction."""
        self._call(lambda: self._stub.Reply(request, timeout=_CALL_SECONDS))

    def upload(self, instruction_id: str, chunks: Iterable[bytes]) -> None:
        """Stream what the aggregator lacks of a large answer. Each try iterates over `chunks` anew."""
        arrived = 0

        def requests(offset: int) -> Iterator[pb.UploadRequest]:
            yield pb.UploadRequest(instruction_id=instruction_id, offset=offset)
            for chunk in chunks:
                if rest := chunk[offset:]:
                    yield pb.UploadRequest(instruction_id=instruction_id, chunk=rest)
                offset = max(offset - len(chunk), 0)

        def send() -> None:
            nonlocal arrived
            if (held := self._upload_offset(instruction_id)).open:
                arrived = held.offset
                self._stub.Upload(requests(held.offset), timeout=_TRANSFER_SECONDS)

        self._call(send, progress=lambda: arrived)

    def charter(self) -> pb.GetCharterResponse:
        """Fetch the signed charter and annex, which the caller must verify."""
        request = pb.GetCharterRequest()
        return self._call(lambda: self._stub.GetCharter(request, timeout=_CALL_SECONDS))

    def card(self, version: int) -> pb.GetModelCardResponse:
        """Fetch a model's signed card, which the caller must verify."""
        request = pb.GetModelCardRequest(version=version, features=sorted(CARD_FEATURES))
        return self._call(lambda: self._stub.GetModelCard(request, timeout=_CALL_SECONDS))

    def weights(self, version: int, path: Path, *, max_bytes: int) -> None:
        """Download what `path` lacks of a model's weights, unverified. Raises FinerError past `max_bytes`."""
        self._download(self._stub.DownloadModel, pb.DownloadModelRequest, version, path, max_bytes)

    def change(self, version: int, path: Path, *, max_bytes: int) -> None:
        """Download a model's change as `weights` does. Raises AggregatorError if the aggregator has none."""
        self._download(self._stub.DownloadChange, pb.DownloadChangeRequest, version, path, max_bytes)

    def base_model(self, folder: Path, *, max_bytes: int) -> None:
        """Download what `folder` lacks of the base model's files, which the caller must verify."""

        def sizes() -> dict[str, int]:
            return {name: _size(folder / name) for name in MODEL_FILES}

        def download() -> None:
            folder.mkdir(exist_ok=True)
            request = pb.DownloadBaseModelRequest(offsets=sizes())
            call = self._stub.DownloadBaseModel(request, timeout=_TRANSFER_SECONDS)
            begun: dict[str, int] = {}
            for response in call:
                if (name := response.name) in MODEL_FILES:
                    keeping = None if name in begun else response.offset
                    begun[name] = _append(folder / name, response.chunk, keeping=keeping)
                if name not in MODEL_FILES or sum(begun.values()) > max_bytes:
                    call.cancel()
                    raise FinerError(
                        f"the aggregator's base model has a file that no model has, or over {max_bytes:,} "
                        "bytes. Tell the steward."
                    )

        self._call(download, progress=lambda: sum(sizes().values()))

    def _download(
        self, rpc: Callable[..., Any], request: Callable[..., Any], version: int, path: Path, max_bytes: int
    ) -> None:
        def download() -> None:
            call = rpc(request(version=version, offset=_size(path)), timeout=_TRANSFER_SECONDS)
            for number, response in enumerate(call):
                if _append(path, response.chunk, keeping=None if number else response.offset) > max_bytes:
                    call.cancel()
                    raise FinerError(
                        f"model {version} is over {max_bytes:,} bytes, more than the base model can explain. "
                        "Ask the aggregator's operator to check it."
                    )

        self._call(download, progress=lambda: _size(path))

    def _upload_offset(self, instruction_id: str) -> pb.GetUploadOffsetResponse:
        request = pb.GetUploadOffsetRequest(instruction_id=instruction_id)
        try:
            return self._stub.GetUploadOffset(request, timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise
        return pb.GetUploadOffsetResponse(offset=0, open=True)  # release 0.1.0 takes only whole streams

    def _call(self, call: Callable[[], T], *, progress: Callable[[], int] = lambda: 0) -> T:
        """Try `call` until it succeeds. The tries are counted anew whenever `progress` reaches a new high."""
        tries, allowed, furthest = 0, _TRIES, progress()
        while True:
            try:
                return call()
            except grpc.RpcError as error:
                if error.code() not in _PASSING:
                    raise AggregatorError(
                        f"the aggregator at {self._address} refused: {error.details()}"
                    ) from None
                if (reached := progress()) > furthest:
                    tries, allowed, furthest = 0, _TRANSFER_TRIES, reached
                elif (tries := tries + 1) >= allowed:
                    raise AggregatorUnreachable(
                        f"cannot reach the aggregator at {self._address}{self._through} ({error.details()}). "
                        "Check that it runs, that the route is open, and that its certificate holds this "
                        "host name."
                    ) from None
            time.sleep(min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _append(path: Path, chunk: bytes, *, keeping: int | None) -> int:
    """Add a piece to a file, after cutting that down to any `keeping` bytes, and return its size."""
    with path.open("ab") as file:
        if keeping is not None and keeping < file.tell():
            file.truncate(keeping)
        file.write(chunk)
    return _size(path)


def open_channel(address: str, tls: TlsMaterial, proxy: str = "") -> grpc.Channel:
    """Open a mutual-TLS channel, through `proxy` if given. The environment's proxy is ignored."""
    options = [*CLIENT_KEEPALIVE, *_route(proxy), ("grpc.max_reconnect_backoff_ms", 5000)]
    credentials = grpc.ssl_channel_credentials(tls.root_certificates, tls.private_key, tls.certificate)
    return grpc.secure_channel(address, credentials, options)


def _route(proxy: str) -> list[tuple[str, str | int]]:
    if not proxy:
        return [("grpc.enable_http_proxy", 0)]  # gRPC would otherwise follow https_proxy from the environment
    os.environ["no_grpc_proxy"] = ""  # noqa: SIM112  (or no_proxy would overrule the setting, silently)
    url = urlsplit(proxy)
    route: list[tuple[str, str | int]] = [("grpc.http_proxy", f"http://{url.netloc.rpartition('@')[2]}")]
    if url.username is not None:
        # Not in the URL, where gRPC cannot take a password with an @.
        login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
        route.append(("grpc.http_connect_headers", f"Proxy-Authorization:Basic {login}"))
    return route
