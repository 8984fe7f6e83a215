"""The secure sums that a site joined, and the updates that it sent."""

import json
import time
from collections.abc import Collection

from finer.runtime.database import Database
from finer_core.federation.published import ModelRef

_DAY = 86_400


class UpdateLog:
    """Follows each update from sent, through summed, to published or withdrawn."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def record_attempt(self, attempt: str, *, purpose: str) -> bool:
        """False if this site has seen the attempt before."""
        with self._database.write() as rows:
            query = "INSERT OR IGNORE INTO attempts VALUES (?, ?, ?)"
            return rows.execute(query, (attempt, purpose, time.time())).rowcount == 1

    def sums_today(self, purpose: str) -> int:
        """Within a day of now, either way, since the clock may have been set back."""
        with self._database.read() as rows:
            query = "SELECT count(*) FROM attempts WHERE purpose = ? AND abs(at - ?) < ?"
            return int(rows.execute(query, (purpose, time.time(), _DAY)).fetchone()[0])

    def rounds_sent(self, parent: ModelRef) -> set[int]:
        """The rounds in which an update trained from `parent` left this site, and led to no model."""
        with self._database.read() as rows:
            query = "SELECT round FROM updates WHERE parent = ? AND state IN ('sent', 'summed')"
            return {row[0] for row in rows.execute(query, (parent.digest,))}

    def has_sent(self, round: int) -> bool:
        with self._database.read() as rows:
            return rows.execute("SELECT 1 FROM updates WHERE round = ?", (round,)).fetchone() is not None

    def record_sent(
        self,
        parent: ModelRef,
        round: int,
        *,
        task: int,
        revision: int,
        unit: str | None,
        types: Collection[str] = (),
    ) -> None:
        with self._database.write() as rows:
            rows.execute(
                "INSERT INTO updates VALUES (?, ?, ?, ?, 'sent', ?, ?, ?)",
                (parent.digest, round, task, revision, parent.version + 1, unit, json.dumps(sorted(types))),
            )

    def record_summed(self, parent: ModelRef, round: int) -> None:
        self._advance(parent, round, "sent", "summed")

    def record_published(self, parent: ModelRef, round: int) -> None:
        self._advance(parent, round, "summed", "published")

    def record_withdrawn(self, stretches: Collection[tuple[int, int]]) -> None:
        """What the models in these ranges of versions learned is lost to later ones."""
        with self._database.write() as rows:
            query = (
                "UPDATE updates SET state = 'withdrawn' WHERE state = 'published' AND model BETWEEN ? AND ?"
            )
            rows.executemany(query, stretches)

    def learned_revision(self, *, before_task: int | None = None) -> int:
        """The newest revision of the examples that went into a published model."""
        with self._database.read() as rows:
            query = (
                "SELECT max(revision) FROM updates WHERE state = 'published' AND (?1 IS NULL OR task < ?1)"
            )
            return rows.execute(query, (before_task,)).fetchone()[0] or 0

    def learned_types(self, *, before_task: int) -> frozenset[str]:
        """The types of the model that this site last trained, with success, before a task."""
        with self._database.read() as rows:
            query = "SELECT types FROM updates WHERE state = 'published' AND task < ? ORDER BY rowid DESC"
            row = rows.execute(query, (before_task,)).fetchone()
        return frozenset(json.loads(row[0]) if row and row[0] else ())

    def learned_without_dp(self) -> int:
        """The newest revision whose every training note went into a published model."""
        with self._database.read() as rows:
            query = "SELECT max(revision) FROM updates WHERE state = 'published' AND unit IS NULL"
            return rows.execute(query).fetchone()[0] or 0

    def models_since(self, revision: int) -> tuple[set[int], set[int]]:
        """The models that updates from this revision on went into, and those that they may have gone into."""
        with self._database.read() as rows:
            query = (
                "SELECT model, state IN ('published', 'withdrawn') FROM updates "
                "WHERE revision >= ? AND model IS NOT NULL"
            )
            found = rows.execute(query, (revision,)).fetchall()
        return {model for model, seen in found if seen}, {model for model, seen in found if not seen}

    def count_by_unit(self) -> dict[str | None, int]:
        with self._database.read() as rows:
            return {
                row[0]: row[1] for row in rows.execute("SELECT unit, count(*) FROM updates GROUP BY unit")
            }

    def _advance(self, parent: ModelRef, round: int, old: str, new: str) -> None:
        with self._database.write() as rows:
            query = "UPDATE updates SET state = ? WHERE parent = ? AND round = ? AND state = ?"
            rows.execute(query, (new, parent.digest, round, old))
