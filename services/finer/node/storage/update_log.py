"""The secure sums that a site joined, the trainings that it began, and the updates that it sent."""

import json
import time
from collections.abc import Collection

from finer.runtime.database import TableStore
from finer_core.federation.published import ModelRef

_DAY = 86_400


class UpdateLog(TableStore):
    """Follows each update from sent, through summed, to published or withdrawn."""

    def record_attempt(self, attempt: str, *, purpose: str) -> bool:
        """Record that this site joins a secure sum, and return False if it has seen the attempt before."""
        query = "INSERT OR IGNORE INTO attempts VALUES (?, ?, ?)"
        return self._database.execute(query, attempt, purpose, time.time()) == 1

    def sums_today(self, purpose: str) -> int:
        """Count the sums joined within a day of now, either way, since the clock may have been set back."""
        query = "SELECT count(*) FROM attempts WHERE purpose = ? AND abs(at - ?) < ?"
        return int(self._database.value(query, purpose, time.time(), _DAY))

    def record_training(self, round: int, *, layout: str) -> None:
        """Record that training for this round is about to begin, on a model with this layout."""
        self._database.execute("INSERT INTO trainings VALUES (?, ?, ?)", round, layout, time.time())

    def has_trained(self, round: int) -> bool:
        """Return whether training for this round has ever begun, however it ended."""
        return bool(self._database.rows("SELECT 1 FROM trainings WHERE round = ?", round))

    def trainings_today(self) -> int:
        """Count the trainings begun within a day of now, either way."""
        return int(
            self._database.value("SELECT count(*) FROM trainings WHERE abs(at - ?) < ?", time.time(), _DAY)
        )

    def last_layout(self) -> str | None:
        """Return the layout of the last update that left, or None. Release 0.1.0 recorded none."""
        query = "SELECT layout FROM trainings WHERE round IN (SELECT round FROM updates) ORDER BY rowid DESC"
        layout: str | None = self._database.value(f"{query} LIMIT 1")
        return layout

    def unpublished(self, parent: ModelRef) -> list[float]:
        """Return when each update from `parent` left that led to no model, yet may be in an unmasked total.

        A sum that needed every site's signature, and never got this one's, has no total. The time is 0 for
        an update that release 0.1.0 sent.
        """
        query = (
            "SELECT coalesce(at, 0) FROM updates WHERE parent = ? "
            "AND (state = 'summed' OR state = 'sent' AND dispensable) ORDER BY rowid"
        )
        return [at for (at,) in self._database.rows(query, parent.digest)]

    def has_sent(self, round: int) -> bool:
        """Return whether an update for this round has left the site, from any parent."""
        return bool(self._database.rows("SELECT 1 FROM updates WHERE round = ?", round))

    def record_sent(
        self,
        parent: ModelRef,
        round: int,
        *,
        task: int,
        revision: int,
        unit: str | None,
        types: Collection[str] = (),
        dispensable: bool = True,
    ) -> None:
        """Record an update that is about to leave.

        `unit` is None without differential privacy. If `dispensable`, the sum can end without this site.
        """
        values = (parent.digest, round, task, revision, parent.version + 1, unit, json.dumps(sorted(types)))
        query = "INSERT INTO updates VALUES (?, ?, ?, ?, 'sent', ?, ?, ?, ?, ?)"
        self._database.execute(query, *values, time.time(), dispensable)

    def record_summed(self, parent: ModelRef, round: int) -> None:
        """Mark a sent update as being in a total whose survivors this site has signed."""
        self._advance(parent, round, "sent", "summed")

    def record_published(self, parent: ModelRef, round: int) -> None:
        """Mark a summed update as having gone into a published model."""
        self._advance(parent, round, "summed", "published")

    def record_withdrawn(self, stretches: Collection[tuple[int, int]]) -> None:
        """Mark the updates in these ranges of model versions as lost to later models, by a rollback."""
        query = "UPDATE updates SET state = 'withdrawn' WHERE state = 'published' AND model BETWEEN ? AND ?"
        with self._database.write() as rows:
            rows.executemany(query, stretches)

    def learned_revision(self, *, before_task: int | None = None) -> int:
        """Return the newest revision of the examples that went into a published model, or 0."""
        query = "SELECT max(revision) FROM updates WHERE state = 'published' AND (?1 IS NULL OR task < ?1)"
        return self._database.value(query, before_task) or 0

    def learned_types(self, *, before_task: int) -> frozenset[str]:
        """Return the types of the model that this site last trained, with success, before a task."""
        query = "SELECT types FROM updates WHERE state = 'published' AND task < ? ORDER BY rowid DESC LIMIT 1"
        return frozenset(json.loads(self._database.value(query, before_task) or "[]"))

    def learned_without_dp(self) -> int:
        """Return the newest revision whose every training note went into a published model, or 0."""
        query = "SELECT max(revision) FROM updates WHERE state = 'published' AND unit IS NULL"
        return self._database.value(query) or 0

    def models_since(self, revision: int) -> tuple[set[int], set[int]]:
        """Return the models that updates from this revision on went into, and those that they may have."""
        query = "SELECT model, state IN ('published', 'withdrawn') FROM updates WHERE revision >= ?"
        found = self._database.rows(f"{query} AND model IS NOT NULL", revision)
        return {model for model, seen in found if seen}, {model for model, seen in found if not seen}

    def count_by_unit(self) -> dict[str | None, int]:
        """Count the updates sent under each unit of differential privacy. None is for those without it."""
        return dict(self._database.rows("SELECT unit, count(*) FROM updates GROUP BY unit"))

    def _advance(self, parent: ModelRef, round: int, old: str, new: str) -> None:
        query = "UPDATE updates SET state = ? WHERE parent = ? AND round = ? AND state = ?"
        self._database.execute(query, new, parent.digest, round, old)
