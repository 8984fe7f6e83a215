"""Which windows run next. No threads and no clock: time is counted in tokens served."""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from finer_core.inference.batches import cost
from finer_core.inference.engine import Engine
from finer_core.text.windows import ModelInput

_HORIZON = 4  # batches: how far ahead to look for windows of one length, and a long job's wait between turns


@dataclass(eq=False, repr=False)
class Job:
    """A slice of one request's windows, and the engine that must run all of them."""

    engine: Engine
    windows: list[ModelInput]
    low: bool = False
    sizes: list[int] = field(init=False)  # of each window
    waiting: list[int] = field(init=False)  # indices into windows, longest last
    tokens: int = field(init=False)  # the cost of the waiting windows
    due: int = 0

    def __post_init__(self) -> None:
        self.sizes = [window.size for window in self.windows]
        self.waiting = sorted(range(len(self.sizes)), key=self.sizes.__getitem__)
        self.tokens = sum(map(cost, self.sizes))

    @property
    def horizon(self) -> int:
        """How many tokens the queue looks ahead, and the most by which this job's turn is put off."""
        return _HORIZON * self.engine.session.batch_tokens


class Queue:
    """Orders jobs by fair queueing: each is due when it would finish if it ran alone from its arrival.

    So a short note overtakes a long one, and is itself overtaken only for a while. A job longer than the
    horizon goes back in line after each of its batches. Low jobs run only while there is no other.
    """

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._served = 0

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def fills_lanes(self) -> bool:
        """Return whether the work at the first job's priority is enough to run batches side by side."""
        first = self._jobs[0]
        return first.engine.session.fills_lanes(sum(job.tokens for job in self._jobs if job.low == first.low))

    def add(self, job: Job) -> None:
        """Put a job in line, by its priority and when it is due."""
        job.due = self._served + min(job.tokens, job.horizon)
        insort(self._jobs, job, key=attrgetter("low", "due"))

    def drop(self, job: Job) -> int:
        """Forget a job, and say how many of its windows never ran."""
        if job not in self._jobs:
            return 0
        self._jobs.remove(job)
        return len(job.waiting)

    def take(self) -> list[tuple[Job, int]]:
        """Remove and return a batch: the first job's longest window, and those nearest below it in length."""
        first = self._jobs[0]
        room = first.engine.session.batch_tokens
        fellows = [job for job in self._jobs if job.engine is first.engine and job.low == first.low]
        if sum(job.tokens for job in fellows) <= room:
            taken = {job: set(job.waiting) for job in fellows}
        else:
            taken = _choose(fellows, room)
        for job, indices in taken.items():
            tokens = sum(cost(job.sizes[index]) for index in indices)
            job.tokens -= tokens
            self._served += tokens
        for job, indices in taken.items():
            self._settle(job, set(indices))
        return [(job, index) for job, indices in taken.items() for index in indices]

    def _settle(self, job: Job, taken: set[int]) -> None:
        skipped = []
        while taken:
            if (index := job.waiting.pop()) in taken:
                taken.remove(index)
            else:
                skipped.append(index)
        job.waiting += reversed(skipped)
        if not job.waiting or job.tokens > job.horizon:
            self._jobs.remove(job)
            if job.waiting:
                self.add(job)


def _choose(jobs: list[Job], room: int) -> dict[Job, set[int]]:
    longest, taken = jobs[0].sizes[jobs[0].waiting[-1]], dict[Job, set[int]]()
    # Only attention pays for padding, so longer windows still fill what room is left.
    for size, job, index in sorted(_candidates(jobs), key=lambda c: (c[0] > longest, abs(longest - c[0]))):
        if (room := room - cost(size)) < 0:
            break
        taken.setdefault(job, set()).add(index)
    return taken


def _candidates(jobs: list[Job]) -> Iterator[tuple[int, Job, int]]:
    room = jobs[0].horizon
    for job in jobs:
        for index in reversed(job.waiting):
            yield job.sizes[index], job, index
            if (room := room - cost(job.sizes[index])) <= 0:
                return
