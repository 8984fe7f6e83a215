"""`finer` commands as child processes that cannot outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Sequence
from typing import IO

_LIFELINE = "FINER_LIFELINE"

Child = subprocess.Popen[bytes]


def finer_command(arguments: Sequence[object]) -> list[str]:
    """Return the command line that runs `finer` with `arguments` under this interpreter."""
    # -P keeps the working directory off the module path.
    return [sys.executable, "-P", "-m", "finer", *map(str, arguments)]


def start_child(arguments: Sequence[object], *, output: IO[bytes] | None = None) -> Child:
    """Start a `finer` command that stops when this process ends, however it ends.

    The child's standard input is a pipe that closes then. With no `output`, it shares this process's streams.
    """
    return subprocess.Popen(
        finer_command(arguments),
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env={**os.environ, _LIFELINE: "1"},
    )


def follow_parent() -> None:
    """Stop this process as if by SIGTERM once its parent is gone, if `start_child` made it."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(_LIFELINE, None):
        threading.Thread(target=watch, daemon=True).start()


def stop_children(children: Collection[Child], *, seconds: float) -> None:
    """Ask all to stop, and kill those that have not within `seconds`."""
    deadline = time.monotonic() + seconds
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
        if child.stdin:
            child.stdin.close()
