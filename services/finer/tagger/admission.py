"""Admission control: the bound on requests in hand and on unsent answers. Used from the event loop only."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from finer.tagger import metrics
from finer.tagger.errors import overloaded
from finer.tagger.request import Request
from finer.tagger.settings import TaggerSettings

_ANSWER_BYTES = 16  # of an unsent answer count as one character
_CALL_BYTES = 8192  # what gRPC keeps beside an unsent answer
_LEAST_UNSENT = 4 << 20  # unsent answers up to this size are nobody's fault, however short the queue
_WAITING_MESSAGES = 3  # requests that wait for room take at most as much memory as so many of the largest
_RESERVE_PARTS = 32  # a request may take one part of what is left of the reserve, so some always is


class Admission:
    """Admits requests while the queue has room, and counts each until its answer has been sent.

    Work that can wait (`spare`) is admitted only into the first half, so live calls find room. Short live
    calls also have a reserve, a quarter as large as the queue, which long ones cannot take.
    """

    def __init__(self, settings: TaggerSettings) -> None:
        self._settings = settings
        self._reserve = settings.queue_characters // 4
        self._tolerated = max(_LEAST_UNSENT, _ANSWER_BYTES * self._reserve)
        self.requests = self._characters = self._reserved = self._unsent = self._waiting = 0
        self._answered: set[Place] = set()
        self._freed = asyncio.Event()
        metrics.QUEUE_REQUESTS.set_function(lambda: self.requests)
        metrics.QUEUE_CHARACTERS.set_function(lambda: self._characters + self._reserved)
        metrics.UNSENT_BYTES.set_function(lambda: self._unsent)
        metrics.QUEUE_LIMIT_REQUESTS.set(settings.queue_requests)
        metrics.QUEUE_LIMIT_CHARACTERS.set(settings.queue_characters)

    async def wait_for_room(self, request: Request, ahead: Callable[[], bool]) -> None:
        """Return once a live request would be admitted. Raises RequestError if too much waits already.

        While it is `ahead` of an unsent answer on its stream, it waits for spare room and displaces nobody.
        """
        size = request.memory if request.characters * _RESERVE_PARTS > self._reserve else 0
        self._waiting += size
        try:
            while not self._admits(request.characters, spare=request.low or ahead()):
                if size and self._waiting > _WAITING_MESSAGES * self._settings.max_message_bytes:
                    raise overloaded("too many long requests are waiting")
                if not ahead():
                    self._drop_unread()
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):  # by then an answer may count as unread
                        await self._freed.wait()
        finally:
            self._waiting -= size

    def admit(self, place: "Place", characters: int, *, spare: bool) -> None:
        """Give a request its place. Raises RequestError if there is no room."""
        if not self._admits(characters, spare=spare):
            self._drop_unread()
            raise overloaded("the tagger is overloaded")
        place.reserved = not self._fits(characters, share=1)
        self._count(place, requests=1, characters=characters)

    def answer(self, place: "Place", size: int) -> None:
        """Count an answer of `size` bytes in place of its request."""
        self._answered.add(place)
        self._count(place, characters=(size + _CALL_BYTES) // _ANSWER_BYTES, unsent=size + _CALL_BYTES)

    def release(self, place: "Place") -> None:
        """Stop counting whatever `place` holds."""
        self._answered.discard(place)
        self._count(place)

    def _admits(self, characters: int, *, spare: bool) -> bool:
        share = 2 if spare else 1
        short = not spare and characters * _RESERVE_PARTS <= self._reserve - self._reserved
        return self.requests < self._settings.queue_requests // share and (
            short or self._fits(characters, share=share)
        )

    def _fits(self, characters: int, *, share: int) -> bool:
        empty = not self.requests and self._unsent <= self._tolerated
        return empty or self._characters + characters <= self._settings.queue_characters // share

    def _drop_unread(self) -> None:
        """Hang up on callers that have stopped reading, until few enough unsent answers are left."""
        if (unsent := self._unsent) <= self._tolerated:
            return
        for place in sorted(self._answered, key=lambda place: -place.unsent):
            if unsent > self._tolerated and place.sender.sending_seconds >= self._settings.stall_seconds:
                place.sender.hang_up()
                unsent -= place.unsent

    def _count(self, place: "Place", *, requests: int = 0, characters: int = 0, unsent: int = 0) -> None:
        self.requests += requests - place.requests
        self._unsent += unsent - place.unsent
        if place.reserved:
            self._reserved += characters - place.characters
        else:
            self._characters += characters - place.characters
        place.requests, place.characters, place.unsent = requests, characters, unsent
        if not requests:
            self._freed.set()


class Sender(Protocol):
    """The transport's side of a call."""

    @property
    def sending_seconds(self) -> float:
        """How long the answer being sent has waited for its caller; 0 with none."""

    def hang_up(self) -> None:
        """Give up sending, and end the call."""


@dataclass(eq=False)
class Place:
    """What one request holds of the queue: nothing, then its notes, then its answer until it is released."""

    sender: Sender
    requests: int = 0
    characters: int = 0
    unsent: int = 0
    reserved: bool = False
