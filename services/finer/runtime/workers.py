"""Worker processes that hold objects for an event loop and run their methods, past the interpreter's lock.

Each talks over a socket pair of its own, ends when that closes, and has no other input or output.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from finer.runtime.failures import describe
from finer_core.errors import FinerError

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

_RESTART_SECONDS = 1
_HEADER = 8  # bytes that give a message's length


class WorkerError(FinerError):
    """A worker died, or what it ran raised. The message holds no note text."""


class _Worker:
    """One process. It answers calls in order."""

    def __init__(self, on_lost: Callable[["_Worker", int], None], patience: int) -> None:
        self.load, self.alive = 0, True
        self._loop, self._on_lost = asyncio.get_running_loop(), on_lost
        self._keys, self._shared = count(), weakref.WeakKeyDictionary[Any, int]()
        self._outbox: list[tuple[Any, ...]] = []
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._silent_seconds, self._patience = 0, patience

    async def start(self) -> None:
        ours, theirs = socket.socketpair()
        self._reader, self._writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 24)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a library's last words could quote a note
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
        self._listening = asyncio.create_task(self._listen())
        self._watch()

    def stop(self) -> int:
        """End the process, fail the calls that wait for it, and return its exit status."""
        self.alive = False
        self._listening.cancel()
        self._process.kill()
        self._writer.close()
        for answer in self._waiting:
            if not answer.done():
                answer.set_exception(_lost())
        return self._process.wait()

    def make(self, factory: Callable[..., Any], shared: Sequence[object], arguments: tuple[Any, ...]) -> int:
        for each in shared:
            if each not in self._shared:
                self._shared[each] = key = next(self._keys)
                self._send("keep", key, each)
                weakref.finalize(each, self._drop_from_any_thread, key).atexit = False
        key = next(self._keys)
        self._send("make", key, factory, [self._shared[each] for each in shared], arguments)
        return key

    def call(
        self, key: int | None, function: Callable[..., R], arguments: tuple[Any, ...]
    ) -> asyncio.Future[R]:
        if not self.alive:
            raise _lost()
        self._waiting.append(self._loop.create_future())
        self._send("call", key, function, arguments)
        return self._waiting[-1]

    def drop(self, key: int) -> None:
        self._send("drop", key)

    def _drop_from_any_thread(self, key: int) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.drop, key)

    def _send(self, *order: Any) -> None:
        if not self._outbox:  # all of one turn of the loop goes in one write
            self._loop.call_soon(self._flush)
        self._outbox.append(order)

    def _flush(self) -> None:
        orders, self._outbox = self._outbox, []
        if self.alive:
            self._writer.write(_framed(orders))

    async def _listen(self) -> None:
        with suppress(Exception):
            while True:
                size = int.from_bytes(await self._reader.readexactly(_HEADER))
                self._settle(*pickle.loads(await self._reader.readexactly(size)))  # noqa: S301 (our child's)
        self._on_lost(self, self.stop())

    def _settle(self, result: object, problem: str) -> None:
        self._silent_seconds, answer = 0, self._waiting.popleft()
        if answer.done():  # its caller has left
            return
        if problem:
            answer.set_exception(WorkerError(problem))
        else:
            answer.set_result(result)

    def _watch(self) -> None:
        # Counted in ticks, so that time in which the whole host stood still is not held against it.
        self._silent_seconds += bool(self._waiting)
        if self._silent_seconds > self._patience:
            self._process.kill()
        elif self.alive:
            self._loop.call_later(1, self._watch)


class Hosted(Generic[T]):
    """An object that lives in a worker until `close`."""

    def __init__(self, worker: _Worker, key: int, load: int) -> None:
        self._worker, self._key, self._load = worker, key, load
        worker.load += load

    def call(
        self, method: Callable[Concatenate[T, P], R], *arguments: P.args, **_: P.kwargs
    ) -> asyncio.Future[R]:
        """Run one of its class's methods, with positional arguments. Raises WorkerError."""
        return self._worker.call(self._key, method, arguments)

    def close(self) -> None:
        """Have the worker forget it."""
        self._worker.load -= self._load
        self._worker.drop(self._key)


class Workers:
    """A number of worker processes. One that dies fails its calls, and is replaced.

    So is one that owes an answer for `patience` seconds. `on_lost` gets the exit status. Use it from one
    event loop, between `start` and `close`.
    """

    def __init__(
        self, size: int, on_lost: Callable[[int], None] = lambda status: None, *, patience: int = 120
    ) -> None:
        self._size, self._on_lost, self._patience = size, on_lost, patience
        self._ready: list[_Worker] = []
        self._replacing: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._ready)

    async def start(self) -> None:
        """Start them all, and wait until each has answered."""
        await asyncio.gather(*(self._add() for _ in range(self._size)))

    def close(self) -> None:
        """End them all."""
        for task in self._replacing:
            task.cancel()
        while self._ready:
            self._ready.pop().stop()

    def host(
        self, load: int, factory: Callable[..., T], shared: Sequence[object], *arguments: object
    ) -> Hosted[T]:
        """Make `factory(*shared, *arguments)` in the worker with the least load.

        Each of `shared` goes to each worker once, and stays there while it lives here.
        """
        if not self._ready:
            raise _lost()
        worker = min(self._ready, key=lambda each: each.load)
        return Hosted(worker, worker.make(factory, shared, arguments), load)

    async def _add(self) -> None:
        worker = _Worker(self._replace, self._patience)
        await worker.start()
        try:
            await worker.call(None, id, ())
        except BaseException:
            worker.stop()
            raise
        self._ready.append(worker)

    def _replace(self, worker: _Worker, status: int) -> None:
        self._on_lost(status)
        if worker in self._ready:
            self._ready.remove(worker)
            self._replacing.add(task := asyncio.create_task(self._add_again()))
            task.add_done_callback(self._replacing.discard)

    async def _add_again(self) -> None:
        while True:
            await asyncio.sleep(_RESTART_SECONDS)
            with suppress(OSError, WorkerError):
                return await self._add()


def _lost() -> WorkerError:
    return WorkerError("a worker process ended. Check the host's free memory, and try again.")


def _framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_HEADER) + data


def _obey(
    orders: list[tuple[Any, ...]], objects: dict[int | None, Any], reply: Callable[[bytes], None]
) -> None:
    for kind, key, *rest in orders:
        if kind == "keep":
            objects[key] = rest[0]
        elif kind == "make":  # put off until its first call, which can report a failure
            objects[key] = partial(rest[0], *map(objects.get, rest[1]), *rest[2])
        elif kind == "drop":
            del objects[key]
        else:
            try:
                if isinstance(objects[key], partial):
                    objects[key] = objects[key]()
                answer = _framed((rest[0](objects[key], *rest[1]), ""))
            except Exception as error:
                answer = _framed((None, describe(error)))
            reply(answer)


def _serve() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to a whole group, whose calls have yet to finish
        signal.signal(number, signal.SIG_IGN)
    objects: dict[int | None, Any] = {None: None}
    with socket.socket(fileno=0) as parent, parent.makefile("rb") as orders:
        while header := orders.read(_HEADER):
            size = int.from_bytes(header)
            _obey(pickle.loads(orders.read(size)), objects, parent.sendall)  # noqa: S301 (our parent's)


if __name__ == "__main__":
    _serve()
