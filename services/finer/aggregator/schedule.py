"""Queues a round whenever the cron line falls due, whatever the host's clock has done meanwhile."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from finer.aggregator import metrics
from finer.aggregator.settings import Schedule
from finer.aggregator.storage.round_store import RoundStore
from finer.runtime import logs

_JUMP_SECONDS = 30


class Scheduler:
    """Queues scheduled rounds. `due` is the next one's time, or None without a schedule.

    However many times fall due between two ticks, as during a long round, they queue one round. Time that the
    clock skips counts as downtime, and after a step back the schedule goes on from the new time.

    `steady` gives seconds on a clock that never jumps. Times are compared as timestamps, since datetimes in
    one zone compare by the wall clock, which repeats an hour in autumn.
    """

    def __init__(
        self,
        schedule: Schedule,
        rounds: RoundStore,
        *,
        now: datetime,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self._schedule = schedule
        self._rounds = rounds
        self._steady = steady
        self._offset = now.timestamp() - steady()
        self._skipped = False  # whether the last jump went past `due`
        self._may_catch_up = -math.inf  # by the steady clock
        self._last_on_time: float | None = None
        handled = rounds.schedule_handled_until() if schedule.catch_up else None
        self._handle(now if handled is None else min(now, datetime.fromtimestamp(handled, UTC)))

    def watch_clock(self, now: datetime) -> None:
        """Log and count any jump of the clock since the last call. It is cheap, and queues nothing."""
        offset = now.timestamp() - self._steady()
        jump, self._offset = offset - self._offset, offset
        if abs(jump) >= _JUMP_SECONDS:
            logs.warning("clock jumped", seconds=round(jump))
            metrics.CLOCK_JUMPS.labels("ahead" if jump > 0 else "back").inc()
            self._skipped = self.due is not None and 0 <= now.timestamp() - self.due.timestamp() < jump

    def tick(self, now: datetime) -> None:
        """Queue a round if one has fallen due by `now`."""
        self.watch_clock(now)
        if now.timestamp() < self._handled:
            self._handle(now)
        elif self.due and self.due.timestamp() <= now.timestamp():
            if not self._skipped:
                self._rounds.request("schedule")
                self._last_on_time = self.due.timestamp()
            elif self._schedule.catch_up and self._steady() >= self._may_catch_up:
                self._rounds.request("schedule")
                # Rounds spend the sites' budgets, so a clock that keeps jumping gets no more than the pace.
                following = self._schedule.next_after(self.due) or self.due
                self._may_catch_up = self._steady() + following.timestamp() - self.due.timestamp()
            self._handle(now)

    def _handle(self, until: datetime) -> None:
        self._rounds.set_schedule_handled_until(until.timestamp())
        self._handled, self._skipped = until.timestamp(), False
        self.due = self._schedule.next_after(until)
        if self.due and self.due.timestamp() == self._last_on_time:
            self.due = self._schedule.next_after(self.due)
        metrics.SCHEDULE_WAIT.set(self.due.timestamp() - self._handled if self.due else 0)
