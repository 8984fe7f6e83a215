"""One gRPC call, in bytes, which the server can end from outside its handler."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import grpc

from finer.tagger.connections import Connections
from finer.tagger.errors import RequestError

Context = grpc.aio.ServicerContext[Any, Any]

_PUSHBACK = (("grpc-retry-pushback-ms", "200"),)


class Call:
    """Reads and writes a call's messages, and turns a RequestError into its status."""

    def __init__(self, context: Context, connections: Connections) -> None:
        self.context, self.peer = context, context.peer()
        self.connection = connections.of(self.peer)
        self.sending_since: float | None = None
        self.ended: RequestError | None = None
        self._ending: asyncio.Task[None] | None = None
        self._raised: list[BaseException] = []
        self.when_over(self._forget)

    @property
    def sending_seconds(self) -> float:
        """How long the message being sent has waited for the caller; 0 with none."""
        return time.monotonic() - self.sending_since if self.sending_since else 0

    def hang_up(self) -> None:
        """Close the call's connection, which is the only way to take back a message that is being sent."""
        self.connection.hang_up("it does not read its answers")

    def when_over(self, act: Callable[[], None]) -> None:
        """Have `act` called once the call has failed, or gRPC has sent what its handler returned."""
        if handler := asyncio.current_task():
            handler.add_done_callback(lambda _: act())

    async def read(self) -> bytes | None:
        """Return the next message, or None if there are no more. Raises RequestError after `end`."""
        with suppress(grpc.aio.AbortError):
            message = await self.context.read()
            if not self.ended:
                return message if isinstance(message, bytes) else None
        raise self.ended or asyncio.CancelledError

    async def write(self, message: bytes) -> None:
        """Send a message, and return once the caller has made room for all of it."""
        if self.ended:
            raise self.ended
        self.sending_since = time.monotonic()
        try:
            await self.context.write(message)
        except grpc.aio.InternalError:  # the caller has left, and gRPC has yet to cancel the handler
            raise asyncio.CancelledError from None
        finally:
            self.sending_since = None

    def end(self, error: RequestError) -> None:
        """End the call at once, which is the only way to stop a read that has begun."""
        if not self.ended:
            self.ended = error
            self._raised.append(error)
            if self.sending_since:  # a status would wait behind the message
                self.hang_up()
            self._ending = asyncio.create_task(self._abort(error))
            self._ending.add_done_callback(abandon)

    @asynccontextmanager
    async def statuses(self) -> AsyncIterator[None]:
        """End the call with the status of a RequestError that leaves the block."""
        try:
            yield
        except RequestError as error:
            self._raised.append(error)
            await (self._ending or self._abort(error))

    async def _abort(self, error: RequestError) -> None:
        self.ended = error
        trailers = _PUSHBACK if error.kind == "RESOURCE_EXHAUSTED" else ()
        try:
            await self.context.abort(grpc.StatusCode[error.kind], str(error), trailers)
        except grpc.aio.AbortError as aborted:
            self._raised.append(aborted)
            raise
        except grpc.aio.InternalError:  # as in `write`
            raise asyncio.CancelledError from None

    def _forget(self) -> None:
        # gRPC keeps the error with the call, and its traceback keeps the call. That cycle would hold the
        # request's bytes until the next full garbage collection.
        for error in self._raised:
            error.__traceback__ = error.__context__ = None


def abandon(task: asyncio.Task[Any]) -> None:
    """Cancel a task, or mark its failure as seen, which asyncio would otherwise log."""
    if not task.cancel() and not task.cancelled():
        task.exception()
