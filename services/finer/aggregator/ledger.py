"""The record of rounds. It is also the queue through which `finer aggregator round` asks for one."""

import json
import sqlite3
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from finer.runtime.database import Database

Trigger = Literal["schedule", "operator"]
Ending = Literal["published", "idle", "failed"]


@dataclass(frozen=True)
class Round:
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


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def request(self, trigger: Trigger) -> int:
        """Queue a round, and return its number. Requests made while one is queued share it."""
        with self._database.write() as rows:
            if queued := rows.execute("SELECT number FROM rounds WHERE state = 'requested'").fetchone():
                return int(queued["number"])
            insert = "INSERT INTO rounds (trigger, state, requested_at) VALUES (?, 'requested', ?)"
            return rows.execute(insert, (trigger, time.time())).lastrowid or 0

    def unfinished(self) -> Round | None:
        """The round to work on: one that a crash interrupted, or else the queued one."""
        with self._database.read() as rows:
            row = rows.execute(
                "SELECT * FROM rounds WHERE state IN ('running', 'requested') ORDER BY number"
            ).fetchone()
        return _round(row) if row else None

    def progress(
        self, number: int, step: str, *, waiting_for: Collection[str], dropped: Mapping[str, str]
    ) -> None:
        with self._database.write() as rows:
            rows.execute(
                "UPDATE rounds SET state = 'running', step = ?, waiting_for = ?, dropped = ? "
                "WHERE number = ?",
                (step, json.dumps(sorted(waiting_for)), json.dumps(dict(dropped)), number),
            )

    def end(self, number: int, state: Ending, detail: str, *, model: int | None = None) -> None:
        with self._database.write() as rows:
            rows.execute(
                "UPDATE rounds SET state = ?, detail = ?, model = ?, ended_at = ?, waiting_for = '[]' "
                "WHERE number = ?",
                (state, detail, model, time.time(), number),
            )

    def get(self, number: int) -> Round:
        with self._database.read() as rows:
            return _round(rows.execute("SELECT * FROM rounds WHERE number = ?", (number,)).fetchone())

    def recent(self, count: int) -> list[Round]:
        with self._database.read() as rows:
            return list(
                map(_round, rows.execute("SELECT * FROM rounds ORDER BY number DESC LIMIT ?", (count,)))
            )

    def schedule_handled_until(self) -> float | None:
        with self._database.read() as rows:
            row = rows.execute("SELECT handled_until FROM schedule").fetchone()
        return row[0] if row else None

    def set_schedule_handled_until(self, moment: float) -> None:
        with self._database.write() as rows:
            rows.execute("INSERT OR REPLACE INTO schedule VALUES (1, ?)", (moment,))


def _round(row: sqlite3.Row) -> Round:
    return Round(**dict(row) | {name: json.loads(row[name]) for name in ("waiting_for", "dropped")})
