"""The bound on bytes being received. Used from the event loop only.

gRPC takes in one small window of a message that nobody reads. Once a read has begun it takes in all, up to
the message limit, and gives no size until then. So calls take turns to read their first message.

A turn must not keep short messages waiting. A call reads without one when so little is unread on its
connection that its message cannot be long, or when the connection has lately brought only short ones. So does
a stream after its first message, since it may be idle for hours. If such reads do bring in too much together,
their calls are ended.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from finer.tagger import metrics
from finer.tagger.call import Call
from finer.tagger.connections import Connection
from finer.tagger.errors import overloaded
from finer.tagger.settings import TaggerSettings
from finer_core.inference.host import return_free_memory

T = TypeVar("T")
Kind = Literal["unary", "stream"]

_WINDOW = 1 << 16
# Left to itself, gRPC widens every call's window to several megabytes.
CHANNEL_OPTIONS = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", _WINDOW))

_POLL_SECONDS = 0.02
_TURNS: dict[Kind, int] = {"unary": 2, "stream": 1}
# How long a message may take to follow its call's headers. Until then a quiet connection proves nothing.
_PATIENCE: dict[Kind, float] = {"unary": _POLL_SECONDS / 2, "stream": 0.5}
_TURN_SECONDS, _TURN_BYTES = 1, 1 << 20  # a turn lasts while its connection brings this much in this time
_FRAMING = 512  # allowed for a message's headers and frames
_SHORT_RUN = 32  # short messages in a row, after which a connection's calls need no turn
_MAX_WAITING = 1024
_SHED_MESSAGES, _BRAKE_MESSAGES = 1.5, 2  # what reads without a turn may hold, in the largest messages


@dataclass(eq=False)
class _Read:
    call: Call
    kind: Kind | None
    since: float = field(default_factory=time.monotonic)
    waiter: asyncio.Future[None] | None = None
    arrived: int = 0  # on the connection, when its turn was last renewed
    received: bool = False


class Intake:
    """Reads the messages of all calls, so that only a few long ones are in memory at once."""

    def __init__(self, settings: TaggerSettings) -> None:
        self._settings = settings
        self._reads: dict[Connection, list[_Read]] = {}
        self._holders: dict[Kind, set[_Read]] = {kind: set() for kind in _TURNS}
        self._waiting: dict[Kind, dict[_Read, None]] = {kind: {} for kind in _TURNS}
        self._huge = settings.max_message_bytes // 4  # more than any request within the limits has
        self._polling, self._total, self._flooded = False, 0, float("-inf")
        self._trimming: asyncio.Future[None] | None = None

    async def read(
        self, call: Call, parse: Callable[[bytes], Awaitable[T]], *, first_of: Kind | None
    ) -> T | None:
        """Read and `parse` a call's next message, or return None if there is none.

        Raises RequestError if there is no room for it.
        """
        read, size = _Read(call, first_of), _WINDOW
        self._reads.setdefault(call.connection, []).append(read)
        self._poll_soon()
        try:
            if first_of == "stream" or (first_of and call.connection.short_run < _SHORT_RUN):
                await self._turn(read, first_of)
            size = self._settings.max_message_bytes  # all that is known of a read that is cut short
            message = await call.read()
            size, read.received = len(message or b""), True
            if size > self._huge:
                self._brake()
            return None if message is None else await parse(message)
        finally:
            self._finish(read, size)
            if size > self._huge or call.ended:
                self._trim_soon()

    async def _turn(self, read: _Read, kind: Kind) -> None:
        if len(self._holders[kind]) < _TURNS[kind]:
            self._holders[kind].add(read)
        elif len(self._waiting[kind]) >= _MAX_WAITING:
            raise overloaded("too many requests are being received")
        else:
            read.waiter = asyncio.get_running_loop().create_future()
            self._waiting[kind][read] = None
            await read.waiter

    def _start(self, read: _Read, kind: Kind) -> None:
        del self._waiting[kind][read]
        if read.waiter and not read.waiter.done():
            read.waiter.set_result(None)
        read.waiter, read.since = None, time.monotonic()

    def _pass_turn(self, read: _Read, kind: Kind) -> None:
        self._holders[kind].discard(read)
        if self._waiting[kind] and len(self._holders[kind]) < _TURNS[kind]:
            # The newest first, or a short call would wait for all the long ones on its connection.
            newest = next(reversed(self._waiting[kind]))
            self._start(newest, kind)
            self._holders[kind].add(newest)
            newest.arrived = newest.call.connection.arrived()

    def _finish(self, read: _Read, size: int) -> None:
        connection = read.call.connection
        (others := self._reads[connection]).remove(read)
        connection.settled += size + _FRAMING
        connection.short_run = connection.short_run + 1 if size < _WINDOW else 0
        if read.kind:
            self._waiting[read.kind].pop(read, None)
            self._pass_turn(read, read.kind)
        if not others:
            del self._reads[connection]
            if connection.settled - connection.exact > _WINDOW // 4:  # else not worth asking the kernel
                connection.settled = connection.exact = connection.arrived()
        elif any(self._waiting.values()) and any(other.waiter for other in others):
            self._start_short(others, connection.unread())

    def _start_short(self, reads: list[_Read], unread: int) -> None:
        """Start one of a connection's waiting reads, if none of them can be long."""
        if unread < _WINDOW // 2:
            now = time.monotonic()
            for read in reads:
                # In a flood, a caller may be slow to follow a stream's headers because it sends to others.
                since = max(read.since, self._flooded + 1) if read.kind == "stream" else read.since
                if read.waiter and read.kind and now - since >= _PATIENCE[read.kind]:
                    self._start(read, read.kind)
                    return

    def _poll_soon(self) -> None:
        if self._reads and not self._polling:
            self._polling = True
            asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._polling = False
        self._poll_soon()
        unread, now = self._unread(), time.monotonic()
        self._shed(unread)
        total, before = sum(unread.values()), self._total
        metrics.RECEIVING_BYTES.set(total)
        self._total = total
        if total > max(self._huge, before + _TURN_BYTES):
            self._flooded = now
        for kind, holders in self._holders.items():
            for read in [read for read in holders if now - read.since > _TURN_SECONDS and not read.received]:
                settled = read.call.connection.settled
                arrived = settled + unread[read.call.connection]
                if arrived - max(read.arrived, settled) < _TURN_BYTES:
                    self._pass_turn(read, kind)
                read.since, read.arrived = now, arrived
        for connection, reads in self._reads.items():
            if unread[connection] > _WINDOW * len(reads):
                connection.short_run = 0
            self._start_short(reads, unread[connection])

    def _unread(self) -> dict[Connection, int]:
        return {connection: connection.unread() for connection in self._reads}

    def _without_turns(self, unread: dict[Connection, int]) -> list[tuple[int, list[_Read]]]:
        """Return each connection's reads that go on without a turn, and what they hold, most first."""
        holders, found = set[_Read]().union(*self._holders.values()), []
        for connection, reads in self._reads.items():
            turns = len(holders.intersection(reads))
            held = unread[connection] - _WINDOW * len(reads) - self._settings.max_message_bytes * turns
            free = [read for read in reads if not (read in holders or read.waiter or read.received)]
            found.append((max(held, 0), free))
        return sorted(found, key=lambda each: -each[0])

    def _shed(self, unread: dict[Connection, int]) -> None:
        """End reads without a turn, where they hold most, until the rest fit."""
        free = self._without_turns(unread)
        excess = sum(held for held, _ in free) - _SHED_MESSAGES * self._settings.max_message_bytes
        for held, reads in free:
            for read in reads if excess > 0 else ():
                read.call.end(overloaded("too many long requests arrived at once"))
            excess -= held

    def _brake(self) -> None:
        """Hang up on all streams that read without a turn, if huge messages come faster than they are taken.

        The event loop stands still while gRPC copies one, so `_shed` and its statuses can come too late.
        """
        free = self._without_turns(self._unread())
        if sum(held for held, _ in free) > _BRAKE_MESSAGES * self._settings.max_message_bytes:
            for read in (read for _, reads in free for read in reads if read.kind != "unary"):
                read.call.connection.hang_up("streams sent too many huge messages at once")

    def _trim_soon(self) -> None:
        """Give freed memory back. gRPC reads on many threads, and each thread's heap would keep its peak."""
        if not self._trimming or self._trimming.done():
            self._trimming = asyncio.get_running_loop().run_in_executor(None, return_free_memory)
