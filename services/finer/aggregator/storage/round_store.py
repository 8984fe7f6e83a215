"""The record of rounds. It is also the queue through which `finer aggregator round` asks for one."""

import json
import sqlite3
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, cast

from finer.runtime.database import TableStore

# A round that a restore asked for goes no further than the check-in.
Trigger = Literal["schedule", "operator", "restore"]
Ending = Literal["published", "idle", "failed"]


@dataclass(frozen=True)
class Round:
    """One round's progress or outcome. Times are in seconds since 1970, and None until they come."""

    number: int
    trigger: Trigger
    state: Literal["requested", "running"] | Ending
    step: str | None
    waiting_for: list[str]
    dropped: dict[str, str]
    detail: str
    model: int | None
    requested_at: float
    ended_at: float | None
    started_at: float | None
    step_started_at: float | None
    step_deadline: float | None
    working: list[str]  # those of `waiting_for` that have fetched the step's instruction
    successor: int | None  # the round that takes this one's place


@dataclass(frozen=True)
class Step:
    """The step that a round is at, with its start and deadline in seconds since 1970."""

    name: str
    started_at: float
    deadline: float


class RoundStore(TableStore):
    """Stores the rounds, how far the schedule has got, and each site's last call and features."""

    def request(self, trigger: Trigger) -> int:
        """Queue a round, and return its number. Requests made while one is queued share it."""
        with self._database.write() as rows:
            return _queue(rows, trigger)

    def unfinished(self) -> Round | None:
        """Return the round to work on: one that has begun, or else the queued one, or else None."""
        return next(iter(self._rounds("WHERE ended_at IS NULL ORDER BY number")), None)

    def progress(
        self,
        number: int,
        step: Step,
        *,
        waiting_for: Collection[str],
        working: Collection[str],
        dropped: Mapping[str, str],
        last_seen: Mapping[str, float],
    ) -> None:
        """Mark a round as running at `step`, and record where each site stands."""
        sites = [json.dumps(value) for value in (sorted(waiting_for), sorted(working), dict(dropped))]
        with self._database.write() as rows:
            rows.execute(
                "UPDATE rounds SET state = 'running', started_at = coalesce(started_at, ?2), step = ?1, "
                "step_started_at = ?2, step_deadline = ?3, waiting_for = ?4, working = ?5, dropped = ?6 "
                "WHERE number = ?7",
                (step.name, step.started_at, step.deadline, *sites, number),
            )
            _record_calls(rows, last_seen)

    def end(
        self, number: int, state: Ending, detail: str, *, model: int | None = None, again: bool = False
    ) -> None:
        """Record a round's outcome. With `again`, queue a round in its place."""
        with self._database.write() as rows:
            trigger = rows.execute("SELECT trigger FROM rounds WHERE number = ?", (number,)).fetchone()[0]
            rows.execute(
                "UPDATE rounds SET state = ?, detail = ?, model = ?, ended_at = ?, waiting_for = '[]', "
                "working = '[]' WHERE number = ?",
                (state, detail, model, time.time(), number),
            )
            if again:
                _hand_on(rows, number, trigger)

    def skip_past(self, last: int, *, running: int) -> None:
        """Give no further round a number up to `last`, not even one that is queued behind `running`."""
        with self._database.write() as rows:
            rows.execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'rounds'", (last,))
            query = (
                "UPDATE rounds SET state = 'idle', detail = 'the sites have seen this number', ended_at = ? "
                "WHERE state = 'requested' AND number > ? AND number <= ? RETURNING number, trigger"
            )
            for number, trigger in rows.execute(query, (time.time(), running, last)).fetchall():
                _hand_on(rows, number, trigger)

    def get(self, number: int) -> Round:
        """Return the round with this number, which must exist."""
        return self._rounds("WHERE number = ?", number)[0]

    def recent(self, count: int) -> list[Round]:
        """Return the last `count` rounds, newest first, any queued one included."""
        return self._rounds("ORDER BY number DESC LIMIT ?", count)

    def failures_in_a_row(self) -> int:
        """Count the rounds that have failed since the last one that published or was idle."""
        last = "SELECT number FROM rounds WHERE state IN ('published', 'idle') ORDER BY 1 DESC LIMIT 1"
        query = f"SELECT count(*) FROM rounds WHERE state = 'failed' AND number > coalesce(({last}), 0)"
        return int(self._database.value(query))

    def replaces_a_failure(self, number: int) -> bool:
        """Return whether this round was queued in place of one that failed."""
        return bool(self._rounds("WHERE successor = ? AND state = 'failed'", number))

    def last_seen(self) -> dict[str, float]:
        """Return when each site last called, in seconds since 1970, as far as it has been recorded."""
        return dict(self._database.rows("SELECT site, last_seen FROM calls"))

    def record_calls(self, last_seen: Mapping[str, float]) -> None:
        """Store when these sites last called, and leave the other sites' times as they are."""
        with self._database.write() as rows:
            _record_calls(rows, last_seen)

    def features(self) -> dict[str, list[str]]:
        """Return the features that each site listed when it last took part."""
        return {site: json.loads(names) for site, names in self._database.rows("SELECT * FROM features")}

    def record_features(self, features: Mapping[str, Collection[str]]) -> None:
        """Store the features that sites listed at a check-in."""
        with self._database.write() as rows:
            listed = [(site, json.dumps(sorted(names))) for site, names in features.items()]
            rows.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", listed)

    def schedule_handled_until(self) -> float | None:
        """Return the Unix time up to which scheduled rounds were queued, or None before the first start."""
        return cast(float | None, self._database.value("SELECT handled_until FROM schedule"))

    def set_schedule_handled_until(self, moment: float) -> None:
        """Record that no scheduled round is owed up to the Unix time `moment`."""
        self._database.execute("INSERT OR REPLACE INTO schedule VALUES (1, ?)", moment)

    def _rounds(self, clause: str, *parameters: int) -> list[Round]:
        rows = self._database.rows(f"SELECT * FROM rounds {clause}", *parameters)
        lists = ("waiting_for", "working", "dropped")
        return [Round(**dict(row) | {name: json.loads(row[name]) for name in lists}) for row in rows]


def _record_calls(rows: sqlite3.Connection, last_seen: Mapping[str, float]) -> None:
    rows.executemany("INSERT OR REPLACE INTO calls VALUES (?, ?)", list(last_seen.items()))


def _queue(rows: sqlite3.Connection, trigger: Trigger) -> int:
    if queued := rows.execute("SELECT number FROM rounds WHERE state = 'requested'").fetchone():
        widen = "UPDATE rounds SET trigger = ? WHERE number = ? AND trigger = 'restore'"
        rows.execute(widen, (trigger, queued["number"]))
        return int(queued["number"])
    insert = "INSERT INTO rounds (trigger, state, requested_at) VALUES (?, 'requested', ?)"
    return rows.execute(insert, (trigger, time.time())).lastrowid or 0


def _hand_on(rows: sqlite3.Connection, number: int, trigger: Trigger) -> None:
    rows.execute("UPDATE rounds SET successor = ? WHERE number = ?", (_queue(rows, trigger), number))
