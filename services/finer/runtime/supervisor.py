"""Keeps `finer` commands running: one that ends is started again, without disturbing the others."""

import signal
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from finer.runtime import logs
from finer.runtime.children import Child, start_child, stop_children

_LONGEST_PAUSE = 60.0
_STOP_SECONDS = 15


@dataclass
class _Part:
    arguments: Sequence[object]
    child: Child | None = None
    start_at: float = 0.0
    pause: float = 0.5


def supervise(commands: Mapping[str, Sequence[object]]) -> None:
    """Run until SIGTERM or SIGINT. A part that keeps failing is started ever less often."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    parts = {name: _Part(arguments) for name, arguments in commands.items()}
    try:
        while not stop.wait(0.25):
            for name, part in parts.items():
                _tend(name, part, time.monotonic())
    finally:
        stop_children([part.child for part in parts.values() if part.child], seconds=_STOP_SECONDS)


def _tend(name: str, part: _Part, now: float) -> None:
    if part.child is None:
        if now >= part.start_at:
            part.child, part.start_at = start_child(part.arguments), now
            logs.info("part started", part=name, pid=part.child.pid)
    elif (status := part.child.poll()) is not None:
        stop_children([part.child], seconds=0)
        ran_well = now - part.start_at > _LONGEST_PAUSE
        part.pause = 1.0 if ran_well else min(2 * part.pause, _LONGEST_PAUSE)
        part.child, part.start_at = None, now + part.pause
        logs.warning("part ended", part=name, status=status, restart_in_seconds=part.pause)
