"""What a learner must remember across restarts, beside its examples. None of it is note text in the clear."""

import json
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from finer.learner.controls import Controls
from finer.learner.scrubbing import scrub
from finer.runtime.database import Database
from finer_core.federation.gate import TypeCheck
from finer_core.federation.published import ModelCard, ModelRef
from finer_core.records import Record
from finer_core.text.scoring import Counts

GENERATOR_CONTEXT = b"review generator"

_DAY = 86_400
_MIGRATIONS = [
    [
        "CREATE TABLE attempts (id TEXT PRIMARY KEY) WITHOUT ROWID",
        """CREATE TABLE updates (
            parent TEXT NOT NULL,
            round INTEGER NOT NULL,
            task INTEGER NOT NULL,
            revision INTEGER NOT NULL,
            state TEXT NOT NULL,
            PRIMARY KEY (parent, round)
        )""",
        "CREATE TABLE verdicts (release TEXT PRIMARY KEY, report BLOB NOT NULL, at REAL NOT NULL)",
        """CREATE TABLE best (
            type TEXT PRIMARY KEY,
            release TEXT NOT NULL,
            revision INTEGER NOT NULL,
            correct INTEGER NOT NULL,
            predicted INTEGER NOT NULL,
            support INTEGER NOT NULL
        )""",
        "CREATE TABLE generators (revision INTEGER PRIMARY KEY, sealed BLOB NOT NULL)",
    ],
    [
        "ALTER TABLE updates ADD COLUMN model INTEGER",  # the version that the update was for
        "ALTER TABLE updates ADD COLUMN unit TEXT",  # of differential privacy, if any
    ],
    ["ALTER TABLE updates ADD COLUMN types TEXT"],
    [
        "ALTER TABLE attempts ADD COLUMN purpose TEXT",
        "ALTER TABLE attempts ADD COLUMN at REAL",
        "ALTER TABLE verdicts ADD COLUMN withdrawn INTEGER NOT NULL DEFAULT 0",  # by `node rollback`
        "ALTER TABLE verdicts ADD COLUMN overruled INTEGER NOT NULL DEFAULT 0",  # by `node promote --force`
        "CREATE TABLE controls (only INTEGER PRIMARY KEY CHECK (only = 1), controls BLOB NOT NULL)",
    ],
]


class GateReport(Record):
    format: Literal[1] = 1
    release: str
    card: ModelCard
    revision: int  # of the examples
    checks: tuple[TypeCheck, ...]

    @property
    def model(self) -> ModelRef:
        return self.card.ref

    @property
    def task(self) -> int:
        return self.card.task.number

    @property
    def accepted(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


@dataclass(frozen=True)
class Best:
    """The accepted release with the highest F1 for a type, as scored at one revision of the examples."""

    release: str
    revision: int
    counts: Counts


class Journal:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _MIGRATIONS)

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

    def updates_by_unit(self) -> dict[str | None, int]:
        with self._database.read() as rows:
            return {
                row[0]: row[1] for row in rows.execute("SELECT unit, count(*) FROM updates GROUP BY unit")
            }

    def report(self, release: str) -> GateReport | None:
        reports = self._reports("WHERE release = ?", release)
        return reports[0] if reports else None

    def last_report(self) -> GateReport | None:
        reports = self._reports("ORDER BY rowid DESC LIMIT 1")
        return reports[0] if reports else None

    def standing_reports(self) -> list[GateReport]:
        """Oldest first, those that the gate or the operator accepted and the operator did not roll back."""
        with self._database.read() as rows:
            found = rows.execute("SELECT report, overruled FROM verdicts WHERE NOT withdrawn ORDER BY rowid")
            reports = [(GateReport.decode(row[0], place=self._database.path), row[1]) for row in found]
        return [report for report, overruled in reports if overruled or report.accepted]

    def withdraw_reports(self, releases: Collection[str]) -> None:
        with self._database.write() as rows:
            rows.executemany("UPDATE verdicts SET withdrawn = 1 WHERE release = ?", [(r,) for r in releases])

    def reinstate(self, release: str, *, overruled: bool) -> None:
        with self._database.write() as rows:
            query = "UPDATE verdicts SET withdrawn = 0, overruled = overruled OR ? WHERE release = ?"
            rows.execute(query, (overruled, release))

    def controls(self) -> Controls:
        with self._database.read() as rows:
            row = rows.execute("SELECT controls FROM controls").fetchone()
        return Controls.decode(row[0], place=self._database.path) if row else Controls()

    def record_controls(self, controls: Controls) -> None:
        with self._database.write() as rows:
            rows.execute("REPLACE INTO controls VALUES (1, ?)", (controls.encode(),))

    def record_report(self, report: GateReport, best: Mapping[str, Best]) -> None:
        with self._database.write() as rows:
            rows.execute(
                "INSERT INTO verdicts (release, report, at) VALUES (?, ?, ?)",
                (report.release, report.encode(), time.time()),
            )
            rows.execute("DELETE FROM best")
            rows.executemany(
                "INSERT INTO best VALUES (?, ?, ?, ?, ?, ?)",
                [
                    (name, entry.release, entry.revision, *astuple(entry.counts))
                    for name, entry in best.items()
                ],
            )

    def best(self) -> dict[str, Best]:
        with self._database.read() as rows:
            return {
                name: Best(release, revision, Counts(*counts))
                for name, release, revision, *counts in rows.execute("SELECT * FROM best")
            }

    def generators(self) -> dict[int, bytes]:
        """Sealed review generators, by the last revision of the examples that each was made from."""
        with self._database.read() as rows:
            return {row[0]: row[1] for row in rows.execute("SELECT * FROM generators ORDER BY revision")}

    def record_generator(self, revision: int, sealed: bytes) -> None:
        with self._database.write() as rows:
            rows.execute("INSERT INTO generators VALUES (?, ?)", (revision, sealed))

    def drop_generators(self, revisions: Collection[tuple[int, int]]) -> int:
        """Delete and count those made from any revision within one of these ranges."""
        with self._database.write() as rows:
            ends = [row[0] for row in rows.execute("SELECT revision FROM generators ORDER BY revision")]
            affected = [
                (end,)
                for start, end in pairwise([0, *ends])
                if any(first <= end and start < last for first, last in revisions)
            ]
            rows.executemany("DELETE FROM generators WHERE revision = ?", affected)
        return len(affected)

    def reseal_generators(self, reseal: Callable[[bytes], bytes]) -> int:
        with self._database.write() as rows:
            found = rows.execute("SELECT sealed, revision FROM generators").fetchall()
            rows.executemany(
                "UPDATE generators SET sealed = ? WHERE revision = ?", [(reseal(s), at) for s, at in found]
            )
        self.scrub()
        return len(found)

    def newest_revision(self) -> int:
        """The highest revision of the examples that anything here refers to."""
        with self._database.read() as rows:
            tables = " UNION ALL ".join(
                f"SELECT revision FROM {t}" for t in ("updates", "best", "generators")
            )
            newest = rows.execute(f"SELECT max(revision) FROM ({tables})").fetchone()[0] or 0
        report = self.last_report()
        return max(newest, report.revision if report else 0)

    def includes(self, other: "Journal") -> bool:
        """Whether this one knows every sum and release that `other` does, and what to serve."""
        return other._known() <= self._known()

    def _known(self) -> set[str]:
        with self._database.read() as rows:
            query = (
                "SELECT id FROM attempts UNION SELECT release FROM verdicts UNION SELECT only FROM controls"
            )
            return {str(row[0]) for row in rows.execute(query)}

    def scrub(self) -> None:
        scrub(self._database)

    def _advance(self, parent: ModelRef, round: int, old: str, new: str) -> None:
        with self._database.write() as rows:
            query = "UPDATE updates SET state = ? WHERE parent = ? AND round = ? AND state = ?"
            rows.execute(query, (new, parent.digest, round, old))

    def _reports(self, clause: str, *parameters: str) -> list[GateReport]:
        with self._database.read() as rows:
            found = rows.execute(f"SELECT report FROM verdicts {clause}", parameters).fetchall()
        return [GateReport.decode(row[0], place=self._database.path) for row in found]
