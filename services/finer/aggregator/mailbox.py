"""Passes instructions and answers between the round's thread and the sites, which only ever dial out."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from finer.aggregator.uploads import PartialUpload
from finer.v1 import federation_pb2 as pb

# A masked vector arrives as the file that it was spooled to, which then belongs to whoever receives it.
Answer = pb.ReplyRequest | Path

_WATCH_SECONDS = 0.5
_UPLOAD_STEPS = ("mask", "hand_back")


class MailboxClosed(Exception):
    """The aggregator is stopping."""


class InstructionMailbox:
    """Holds at most one open instruction for each site, and offers it until it is answered or withdrawn."""

    def __init__(self, loop: asyncio.AbstractEventLoop, last_seen: dict[str, float]) -> None:
        self._loop = loop
        self._lock = threading.Lock()
        self._open: dict[str, pb.Instruction] = {}
        self._uploads: dict[str, PartialUpload] = {}  # for open instructions, by site
        self._answers: SimpleQueue[tuple[str, Answer] | None] = SimpleQueue()
        self._news = asyncio.Event()
        self._delivered: set[str] = set()
        self.closed = threading.Event()
        self.last_seen = last_seen  # when each site last called

    def ask(
        self, instructions: Mapping[str, pb.Instruction], *, seconds: float, watch: Callable[[], None]
    ) -> Iterator[tuple[str, Answer]]:
        """Yield the sites' answers as they come, until all have answered or `seconds` have passed.

        `watch` is called every so often meanwhile, and may end the wait by raising.
        """
        deadline = time.monotonic() + seconds
        for instruction in instructions.values():
            instruction.id = secrets.token_hex(16)
        with self._lock:
            self._open, self._delivered = dict(instructions), set()
        self.announce()
        try:
            unanswered, watch_at = len(instructions), time.monotonic() + _WATCH_SECONDS
            while unanswered:
                if time.monotonic() >= watch_at:
                    watch()
                    watch_at = time.monotonic() + _WATCH_SECONDS
                try:
                    item = self._answers.get(timeout=max(min(deadline, watch_at) - time.monotonic(), 0))
                except Empty:
                    if time.monotonic() >= deadline:
                        return
                    continue
                if item is None:
                    raise MailboxClosed
                unanswered -= 1
                yield item
        finally:
            self._withdraw()

    def announce(self) -> None:
        """Make every waiting site look again. Any thread may call this."""
        if not self.closed.is_set():
            self._loop.call_soon_threadsafe(self._wake)

    def close(self) -> None:
        """Release every waiting site, and make `ask` raise MailboxClosed."""
        self.announce()
        self.closed.set()
        self._answers.put(None)

    def instruction_for(self, site: str) -> pb.Instruction | None:
        """Return the site's open instruction, if any, without marking it delivered."""
        with self._lock:
            return self._open.get(site)

    def deliver(self, site: str) -> pb.Instruction | None:
        """Return the site's open instruction, if any, and mark it delivered."""
        with self._lock:
            if site in self._open:
                self._delivered.add(site)
            return self._open.get(site)

    def delivered(self) -> set[str]:
        """Return the sites that have fetched their instruction for the current step."""
        with self._lock:
            return set(self._delivered)

    def upload_for(self, site: str, instruction_id: str, folder: Path) -> PartialUpload | None:
        """Return the upload for this instruction, begun in `folder` if need be, or None if none is wanted.

        Unless its file becomes the answer, it is deleted when the instruction closes.
        """
        with self._lock:
            asked = self._open.get(site)
            if not (asked and asked.id == instruction_id and asked.WhichOneof("step") in _UPLOAD_STEPS):
                return None
            if site not in self._uploads:
                self._uploads[site] = PartialUpload(folder, size=asked.upload_bytes)
            return self._uploads[site]

    def answer(self, site: str, instruction_id: str, answer: Answer) -> bool:
        """Pass an answer to `ask`, or return False if its instruction was already answered or withdrawn."""
        with self._lock:
            if site not in self._open or self._open[site].id != instruction_id:
                return False
            del self._open[site]
            if (upload := self._uploads.pop(site, None)) and upload.path != answer:
                upload.discard()
            self._answers.put((site, answer))
            return True

    async def wait_until(self, ready: Callable[[], bool], *, seconds: float) -> None:
        """Wait until `ready` is true at an announcement, the mailbox closes or `seconds` have passed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not ready() and not self.closed.is_set():
                    await self._news.wait()

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _withdraw(self) -> None:
        with self._lock:
            self._open = {}
            while self._uploads:
                self._uploads.popitem()[1].discard()
            while not self._answers.empty():
                item = self._answers.get()
                if item and isinstance(item[1], Path):
                    item[1].unlink()
        if self.closed.is_set():
            self._answers.put(None)
