"""An upload that is still arriving, which outlasts the connections that carry it."""

import secrets
import threading
from pathlib import Path

from finer.aggregator import metrics


class PartialUpload:
    """Spools one instruction's upload to a file, so that memory does not grow with the number of sites.

    Every try at an instruction sends the same bytes, so each stream just adds whatever it has beyond
    `received`. A stream whose connection is dead but not yet closed so neither blocks nor spoils the next.
    """

    def __init__(self, folder: Path, *, size: int) -> None:
        self.path = folder / secrets.token_hex(8)
        self.size = size
        self.received = 0
        self._lock = threading.Lock()
        self._discarded = False
        self.path.touch(exist_ok=False)

    def add(self, chunk: bytes, *, at: int) -> bool:
        """Store a piece that begins at byte `at`, no later than `received`. False once discarded."""
        with self._lock:
            if self._discarded:
                return False
            if new := chunk[self.received - at :]:
                with self.path.open("r+b") as file:
                    file.seek(self.received)
                    file.write(new)
                self.received += len(new)
                metrics.UPLOADED.inc(len(new))
            return True

    def discard(self) -> None:
        """Delete the file, and take no more pieces."""
        with self._lock:
            self._discarded = True
            self.path.unlink(missing_ok=True)
