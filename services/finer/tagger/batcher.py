"""The threads that run the model on batches drawn from every waiting request."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from finer.runtime import logs
from finer.tagger import metrics
from finer.tagger.errors import RequestError
from finer.tagger.queue import Job, Queue
from finer_core.inference.engine import Engine
from finer_core.text.decode import Logits


@dataclass
class _Answer:
    done: asyncio.Future[None]
    logits: dict[int, Logits | None]
    waiting_since: float | None


class Batcher:
    """Runs the windows of concurrent requests through the model in shared batches.

    It never waits for a batch to fill: whatever arrives during one run goes into the next.

    A backlog runs as one batch on each thread. Otherwise one batch has all the cores, and the next waits.
    `on_lost` is called on the event loop when the device fails for good, as CUDA does until a restart.
    """

    def __init__(self, lanes: int, on_lost: Callable[[], None]) -> None:
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._queue = Queue()
        self._answers: dict[Job, _Answer] = {}
        self._changed = threading.Condition()
        self._closed = self._waking = self.lost = False
        self._in_lanes = 0
        self._on_all_cores = False
        self._threads = [threading.Thread(target=self._work, name="batcher") for _ in range(lanes)]
        for thread in self._threads:
            thread.start()

    def add(self, job: Job, *, first: bool) -> None:
        """Put a job in line, until `drop`. The wait of a request's `first` job is measured."""
        answer = _Answer(self._loop.create_future(), {}, time.perf_counter() if first else None)
        with self._changed:
            self._answers[job] = answer
            if job.windows:
                self._queue.add(job)
        if not self._waking:  # once for all the requests that this turn of the loop brings
            self._waking = True
            self._loop.call_soon(self._wake)

    async def logits(self, job: Job) -> list[Logits | None]:
        """Wait for each window's logits, or None where the model failed."""
        answer = self._answers[job]
        if job.windows and not self.lost:
            await answer.done
        if len(answer.logits) < len(job.windows):
            raise RequestError("UNAVAILABLE", "the tagger's device failed. Try again once it has restarted.")
        return [answer.logits[index] for index in range(len(job.windows))]

    def drop(self, job: Job) -> None:
        """Forget a job, with whatever of it has not run."""
        with self._changed:
            del self._answers[job]
            if dropped := self._queue.drop(job):
                metrics.DROPPED_WINDOWS.inc(dropped)

    def close(self) -> None:
        """Stop the threads, and wait for the batches that are running."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _wake(self) -> None:
        self._waking = False
        with self._changed:
            self._changed.notify()

    def _work(self) -> None:
        try:
            while self._step():
                pass
        except Exception as error:
            logs.failure("the device failed for good", error)
            self._loop.call_soon_threadsafe(self._give_up)

    def _give_up(self) -> None:
        self.lost = True
        _finish(self._answers.values())
        self._on_lost()

    def _step(self) -> bool:
        """Run one batch. Its locals end with it, so an idle thread keeps no replaced model alive."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or (self._queue and not self._on_all_cores))
            if self._closed:
                return False
            lane = self._in_lanes > 0 or self._queue.fills_lanes()
            self._in_lanes += lane
            self._on_all_cores = not lane
            batch = self._queue.take()
            for job, _ in batch:
                if since := self._answers[job].waiting_since:
                    metrics.QUEUE_SECONDS.observe(time.perf_counter() - since)
                    self._answers[job].waiting_since = None
            if lane and self._queue:
                self._changed.notify()
        engine = batch[0][0].engine
        windows = [job.windows[index] for job, index in batch]
        started = time.perf_counter()
        try:
            found: list[Logits | None] = [*engine.session.run(windows, lane=lane)]
        except Exception as error:
            logs.failure("a batch failed", error, version=engine.release.version)
            _check_device(engine)
            found = [None] * len(batch)
        metrics.BATCH_SECONDS.observe(time.perf_counter() - started)
        metrics.BATCH_TOKENS.observe(sum(job.sizes[index] for job, index in batch))
        complete = []
        with self._changed:
            self._in_lanes -= lane
            self._on_all_cores = False
            for (job, index), logits in zip(batch, found, strict=True):
                if answer := self._answers.get(job):
                    answer.logits[index] = logits
                    if len(answer.logits) == len(job.windows):
                        complete.append(answer)
        if complete:
            self._loop.call_soon_threadsafe(_finish, complete)
        return True


def _check_device(engine: Engine) -> None:
    """Raise unless the smallest batch still runs. A lack of memory passes; a broken CUDA context stays."""
    engine.session.run(engine.windower.split("a"))


def _finish(answers: Iterable[_Answer]) -> None:
    for answer in answers:
        if not answer.done.done():
            answer.done.set_result(None)
