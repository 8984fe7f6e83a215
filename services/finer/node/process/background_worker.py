"""Where the learner's heavy work runs: behind tagging for the CPU, and within the site's limits."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from finer.node.errors import Declined
from finer.node.rounds.availability import check_available
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer_core.inference.host import return_free_memory

T = TypeVar("T")

_CHECK_SECONDS = 0.2
_MEMORY = Path("/proc/self/statm")


class BackgroundWorker:
    """Runs training and the gate on one thread, at idle priority if `learner.yield_cpu` is on.

    It is a thread of its own, since one that has lowered its priority cannot raise it again.

    The steps of a secure sum, whose deadlines are short, stay on the caller's thread. Torch's and ONNX
    Runtime's threads inherit the priority of the one that starts them.
    """

    def __init__(self, home: NodeDirectory) -> None:
        self._home = home
        self._settings = home.settings.learner
        self._thread = ThreadPoolExecutor(1, "background", _run_last if self._settings.yield_cpu else None)
        self.interrupted = False
        if self._settings.memory_mb and not _MEMORY.exists():
            logs.warning("learner.memory_mb has no effect, since this host has no /proc")

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on the background thread, wait for its result, and return free memory to the system."""
        try:
            with _session_last() if self._settings.yield_cpu else nullcontext():
                return self._thread.submit(work).result()
        finally:
            return_free_memory()
            with suppress(RuntimeError):  # a broken GPU must not cost the answer
                torch.cuda.empty_cache()  # a tagger on the same GPU needs the room for its next swap

    def train(self, work: Callable[[], T]) -> T:
        """Run `work` like `run`, and stop it if the site pauses, or leaves its hours or memory cap.

        Declined is then raised inside `work`, before some layer of a network, and `interrupted` is set. Its
        networks are then unfit for use.
        """

        def watched() -> T:
            thread, due = threading.get_ident(), 0.0

            def check(*_: object) -> None:
                nonlocal due
                if threading.get_ident() == thread and time.monotonic() >= due:
                    self._check()
                    due = time.monotonic() + _CHECK_SECONDS

            with register_module_forward_pre_hook(check):
                return work()

        self.interrupted = False
        return self.run(watched)

    def close(self) -> None:
        """Let the thread end, without waiting for work in progress."""
        self._thread.shutdown(wait=False)

    def _check(self) -> None:
        try:
            check_available(self._home)
            if (cap := self._settings.memory_mb) and (held := _resident_mb()) > cap:
                raise Declined(
                    "memory_cap",
                    f"training stopped at {held:,} MiB of RAM. Raise learner.memory_mb from {cap:,}, or ask "
                    "the aggregator's operator for a smaller recipe.batch_size.",
                )
        except Exception:
            self.interrupted = True
            raise


def _resident_mb() -> int:
    try:
        return int(_MEMORY.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    except FileNotFoundError:
        return 0


def _run_last() -> None:
    """Put this thread under SCHED_IDLE.

    Unlike a nice thread, it is then put off its core the moment that another wakes.
    """
    try:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    except (AttributeError, OSError):
        logs.warning("learner.yield_cpu has no effect, since this host refuses SCHED_IDLE")


@contextmanager
def _session_last() -> Iterator[None]:
    """Lower this session's priority for the block, if this process leads the session.

    Linux's autogroups share the CPU between sessions first.
    """

    def set_nice(value: int) -> None:
        if os.getsid(0) == os.getpid():
            for _ in range(10):
                with suppress(BlockingIOError):  # the kernel takes one change in 0.1 seconds
                    with suppress(FileNotFoundError, PermissionError):
                        Path("/proc/self/autogroup").write_text(str(value))
                    return
                time.sleep(0.11)

    set_nice(19)
    try:
        yield
    finally:
        set_nice(0)
