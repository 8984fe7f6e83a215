"""Queues a round whenever the cron line falls due."""

from datetime import UTC, datetime

from finer.aggregator.settings import Schedule
from finer.aggregator.storage.round_store import RoundStore


class Scheduler:
    """Queues scheduled rounds. `due` is the next one's time, or None without a schedule.

    However many times fall due between two ticks, as during a long round, they queue one round.
    """

    def __init__(self, schedule: Schedule, rounds: RoundStore, *, now: datetime) -> None:
        self._schedule = schedule
        self._rounds = rounds
        handled = rounds.schedule_handled_until() if schedule.catch_up else None
        self._handle(now if handled is None else min(now, datetime.fromtimestamp(handled, UTC)))

    def tick(self, now: datetime) -> None:
        """Queue a round if one has fallen due by `now`."""
        # Timestamps, since datetimes in one zone compare by the wall clock, which repeats an hour in autumn.
        if self.due and self.due.timestamp() <= now.timestamp():
            self._rounds.request("schedule")
            self._handle(now)

    def _handle(self, until: datetime) -> None:
        self._rounds.set_schedule_handled_until(until.timestamp())
        self.due = self._schedule.next_after(until)
