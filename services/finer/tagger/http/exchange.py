"""One HTTP call: reading its body within the server's bounds, and sending its answer."""

import asyncio
import json
import time
from dataclasses import dataclass

from aiohttp import web

from finer.runtime import logs
from finer.runtime.address import join_address
from finer.tagger.errors import RequestError, overloaded
from finer.tagger.request import invalid
from finer.tagger.service import Caller
from finer.tagger.tls import peer_names

JSON = "application/json"
STATUSES = {
    "INVALID_ARGUMENT": 400,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "UNIMPLEMENTED": 405,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Server": "FINER",
}
_SHORT_BYTES = 1 << 16  # a body up to this size always finds room
_GRACE_SECONDS, _BYTES_A_SECOND = 30, 1 << 16  # the slowest upload that is waited for
_WRITE_BYTES = 1 << 18


@dataclass
class Receiving:
    """The bytes of long bodies in hand, the most for one, and the most for all."""

    each: int
    all: int
    held: int = 0


class Exchange:
    """A call's two directions. It is the `Sender` of the call's place in the queue."""

    def __init__(self, request: web.Request, receiving: Receiving) -> None:
        self._request, self._receiving = request, receiving
        self._held, self._sending_since = 0, 0.0
        host, port, *_ = request.get_extra_info("peername") or ("", 0)
        self.caller = Caller(
            peer_names(request.get_extra_info("peercert")), join_address(host, port), lambda: None
        )

    @property
    def sending_seconds(self) -> float:
        """How long the answer being sent has waited for the caller; 0 with none."""
        return time.monotonic() - self._sending_since if self._sending_since else 0

    def hang_up(self) -> None:
        """Close the connection."""
        if transport := self._request.transport:
            logs.warning("hung up", cause="it does not read its answers", peer=self.caller.peer)
            transport.abort()

    async def body(self) -> bytearray:
        """Read the body, which counts until `forget_body`. Raises RequestError if there is no room for it."""
        request, receiving, body = self._request, self._receiving, bytearray()
        too_long = invalid(f"the body is over {receiving.each:,} bytes. Send fewer notes at a time.")
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise invalid("the body is compressed. Send it without a Content-Encoding.")
        if (request.content_length or 0) > receiving.each:
            raise too_long
        began = asyncio.get_running_loop().time() + _GRACE_SECONDS
        try:
            async with asyncio.timeout_at(began) as limit:
                async for chunk in request.content.iter_any():
                    body += chunk
                    limit.reschedule(began + len(body) / _BYTES_A_SECOND)
                    if len(body) > receiving.each:
                        raise too_long
                    self._hold(len(body) if len(body) > _SHORT_BYTES else 0)
        except TimeoutError:
            raise RequestError("UNAVAILABLE", "the body came too slowly. Send it again.") from None
        except web.RequestPayloadError:
            raise invalid("the body is not valid HTTP. Check its length or its chunks.") from None
        return body

    def forget_body(self) -> None:
        """Stop counting the body."""
        self._hold(0)

    async def send(self, answer: bytes, content_type: str) -> web.StreamResponse:
        """Send an answer, and return once the caller has made room for all of it."""
        response = web.StreamResponse(headers=HEADERS | {"Content-Type": content_type})
        response.content_length, self._sending_since = len(answer), time.monotonic()
        try:
            await response.prepare(self._request)
            for start in range(0, len(answer), _WRITE_BYTES):
                await response.write(answer[start : start + _WRITE_BYTES])
        except ConnectionError:
            raise asyncio.CancelledError from None
        return response

    def _hold(self, size: int) -> None:
        self._receiving.held += size - self._held
        grew, self._held = size > self._held, size
        if grew and self._receiving.held > self._receiving.all:
            raise overloaded("too many long requests arrived at once")


def refusal(code: str, message: str) -> web.Response:
    """Make the response for a call that fails as a whole. `code` is gRPC's name for the failure."""
    again = {"Retry-After": "1"} if code in ("RESOURCE_EXHAUSTED", "UNAVAILABLE") else {}
    body = json.dumps({"code": code, "message": message}).encode()
    return web.Response(body=body, status=STATUSES[code], content_type=JSON, headers=HEADERS | again)
