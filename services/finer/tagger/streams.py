"""The open TagStream calls: answers in order, and which stream gives way when there are too many."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

from finer.tagger import metrics
from finer.tagger.admission import Place
from finer.tagger.call import Call, abandon
from finer.tagger.errors import RequestError, overloaded
from finer.tagger.messages import ResponseWriter
from finer.tagger.request import Request
from finer.tagger.service import AccessRecord, TaggingService
from finer.tagger.settings import TaggerSettings

_DEPTH = 16  # requests of one stream in hand at once, so that they can share batches


class Stream:
    """Tags one stream's requests, several at once, and answers in their order.

    `read` gives the next request, and is told whether that is the first. `logged` wraps each request.
    """

    def __init__(
        self,
        call: Call,
        service: TaggingService,
        read: Callable[[bool], Awaitable[Request | None]],
        logged: Callable[[], AbstractContextManager[AccessRecord]],
    ) -> None:
        self.call, self._service, self._read, self._logged = call, service, read, logged
        self._replies: deque[tuple[Place, asyncio.Task[bytes]]] = deque()  # until each has been sent
        self._changed = asyncio.Event()
        self._credit = asyncio.Semaphore(_DEPTH)
        self._answered = time.monotonic()

    @property
    def stalled_seconds(self) -> float:
        """How long the stream has waited for its caller, to send a request or to read an answer."""
        return self.call.sending_seconds if self._replies else time.monotonic() - self._answered

    async def serve(self) -> None:
        """Answer every request. Raises the first RequestError, after the answers before it."""
        reader = asyncio.create_task(self._read_all())
        reader.add_done_callback(lambda _: self._changed.set())
        try:
            while self._replies or not reader.done():
                if self._replies:
                    await self._send_next()
                else:
                    self._changed.clear()
                    await self._changed.wait()
            await reader
        finally:
            abandon(reader)
            while self._replies:
                place, reply = self._replies.popleft()
                abandon(reply)
                self._service.admission.release(place)

    async def _send_next(self) -> None:
        await self.call.write(await self._replies[0][1])
        self._service.admission.release(self._replies.popleft()[0])
        self._answered = time.monotonic()
        self._credit.release()

    async def _read_all(self) -> None:
        """Start a reply for each request, and read on only once the last one has a place in the queue.

        gRPC's flow control then holds the caller back.
        """
        try:
            placed = await self._read_next(first=True)
            while placed:
                await placed.wait()
                placed = await self._read_next(first=False)
        except RequestError:
            if self.call.ended:  # no answer can be sent any more
                for _, reply in self._replies:
                    reply.cancel()
            with self._logged():
                raise

    async def _read_next(self, *, first: bool) -> asyncio.Event | None:
        await self._credit.acquire()
        if (request := await self._read(first)) is None:
            return None
        place, placed = Place(self.call), asyncio.Event()
        self._replies.append((place, asyncio.create_task(self._answer(request, place, placed))))
        self._changed.set()
        return placed

    async def _answer(self, request: Request, place: Place, placed: asyncio.Event) -> bytes:
        with self._logged() as record:
            # Reading ahead takes only spare room, or a few streams would crowd out every Tag call.
            await self._service.admission.wait_for_room(request, lambda: self._replies[0][0] is not place)
            placed.set()
            return await self._service.tag(request, record, place, ResponseWriter, spare=False)


class Streams:
    """Keeps the open streams within `max_streams`."""

    def __init__(self, settings: TaggerSettings) -> None:
        self._settings = settings
        self._open: set[Stream] = set()

    def add(self, stream: Stream) -> None:
        """Count a new stream, if need be in place of a stalled one. Raises RequestError if all are busy."""
        if len(self._open) >= self._settings.max_streams:
            stalled = [each for each in self._open if each.stalled_seconds >= self._settings.stall_seconds]
            if not stalled:
                raise overloaded("too many open streams")
            # One that is writing goes last, as it takes its whole connection with it.
            longest = min(stalled, key=lambda each: (each.call.sending_seconds > 0, -each.stalled_seconds))
            self._open.remove(longest)
            message = "this stream was idle, and another needed its place. Open a new one."
            longest.call.end(RequestError("RESOURCE_EXHAUSTED", message))
        self._open.add(stream)
        metrics.STREAMS.set(len(self._open))

    def discard(self, stream: Stream) -> None:
        """Stop counting a stream."""
        self._open.discard(stream)
        metrics.STREAMS.set(len(self._open))
