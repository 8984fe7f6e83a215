"""Admission control: the bound on requests and characters in hand. Used from the event loop only."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from finer.tagger import metrics
from finer.tagger.errors import RequestError


class Admission:
    """Admits requests while the queue has room.

    Work that can wait (`spare`) is admitted only into the first half, so live calls always find room.
    """

    def __init__(self, *, requests: int, characters: int) -> None:
        self._max_requests, self._max_characters = requests, characters
        self._requests = self._characters = 0
        self._freed = asyncio.Event()
        metrics.QUEUE_LIMIT_REQUESTS.set(requests)
        metrics.QUEUE_LIMIT_CHARACTERS.set(characters)

    def has_room(self, characters: int, *, spare: bool) -> bool:
        """Return whether a request of this size would be admitted now. An empty queue admits any."""
        share = 2 if spare else 1
        fits = self._characters + characters <= self._max_characters // share
        return not self._requests or (fits and self._requests < self._max_requests // share)

    async def freed(self) -> None:
        """Return once some request has left."""
        self._freed.clear()
        await self._freed.wait()

    @contextmanager
    def place(self, characters: int, *, spare: bool) -> Iterator[None]:
        """Hold a place in the queue for the block. Raises RequestError if there is no room."""
        if not self.has_room(characters, spare=spare):
            raise RequestError("RESOURCE_EXHAUSTED", "the tagger is overloaded. Try again shortly.")
        self._count(1, characters)
        try:
            yield
        finally:
            self._count(-1, -characters)
            self._freed.set()

    def _count(self, requests: int, characters: int) -> None:
        self._requests += requests
        self._characters += characters
        metrics.QUEUE_REQUESTS.set(self._requests)
        metrics.QUEUE_CHARACTERS.set(self._characters)
