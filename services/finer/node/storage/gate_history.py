"""The gate's verdict on each release, and the baselines that later models are held to."""

import time
from collections.abc import Collection, Mapping
from dataclasses import astuple
from typing import Literal

from finer.runtime.database import TableStore
from finer_core.federation.gate import Bar, Status, TypeCheck
from finer_core.federation.published import ModelCard, ModelRef
from finer_core.records import Record, added_field
from finer_core.text.scoring import Counts


class GateReport(Record):
    """The gate's checks of one release on the site's notes. Release 0.1.0 made no `overall` check."""

    format: Literal[1] = 1
    release: str
    card: ModelCard
    revision: int  # of the examples
    checks: tuple[TypeCheck, ...]
    overall: TypeCheck | None = added_field(None)
    finds_nothing: bool = added_field(False)

    @property
    def model(self) -> ModelRef:
        """The published model that the release was exported from."""
        return self.card.ref

    @property
    def task(self) -> int:
        """The number of that model's task."""
        return self.card.task.number

    @property
    def failed(self) -> list[str]:
        """The names of the checks that failed."""
        return [check.type for check in (*self.checks, self.overall) if check and check.status == "failed"]

    @property
    def accepted(self) -> bool:
        """Whether no check failed, so that the release may be served."""
        return not self.failed

    @property
    def status(self) -> Status:
        """The verdict as a whole: `unverified` if the site's notes could not tell."""
        if self.failed:
            return "failed"
        deciding = [self.overall] if self.overall else self.checks
        return "passed" if any(check.status == "passed" for check in deciding) else "unverified"

    @property
    def vote(self) -> Status:
        """The verdict for the poll, in which a site abstains from a refusal that may hold only here."""
        against = self.finds_nothing or any(c.speaks_against for c in (*self.checks, self.overall) if c)
        return "unverified" if self.failed and not against else self.status


class GateHistory(TableStore):
    """Stores the gate's reports, with what the operator has overruled or rolled back."""

    def report(self, release: str) -> GateReport | None:
        """Return a release's report, or None if the gate has not judged it."""
        return self._find("WHERE release = ?", release)

    def last_report(self) -> GateReport | None:
        """Return the newest report, or None if there is none."""
        return self._find("ORDER BY rowid DESC LIMIT 1")

    def reports(self, count: int) -> list[GateReport]:
        """Return the newest `count` reports, oldest first, those of pruned releases too."""
        found = self._database.rows("SELECT report FROM verdicts ORDER BY rowid DESC LIMIT ?", count)
        return [GateReport.decode(data, place=self._database.path) for (data,) in reversed(found)]

    def reports_in_force(self) -> list[GateReport]:
        """Return, oldest first, the reports that were accepted or overruled, and not rolled back."""
        query = "SELECT report, overruled FROM verdicts WHERE NOT withdrawn ORDER BY rowid"
        found, place = self._database.rows(query), self._database.path
        reports = [(GateReport.decode(data, place=place), overruled) for data, overruled in found]
        return [report for report, overruled in reports if overruled or report.accepted]

    def withdraw_reports(self, releases: Collection[str]) -> None:
        """Mark these releases as rolled back, so that they set no baseline."""
        with self._database.write() as rows:
            rows.executemany("UPDATE verdicts SET withdrawn = 1 WHERE release = ?", [(r,) for r in releases])

    def reinstate(self, release: str, *, overruled: bool) -> None:
        """Undo a release's rollback. `overruled` also puts it in force against the gate's verdict."""
        query = "UPDATE verdicts SET withdrawn = 0, overruled = overruled OR ? WHERE release = ?"
        self._database.execute(query, overruled, release)

    def record_report(self, report: GateReport, baselines: Mapping[str, Bar]) -> None:
        """Add a report and replace all the baselines, in one transaction."""
        best = [(name, bar.release, report.revision, *astuple(bar.counts)) for name, bar in baselines.items()]
        with self._database.write() as rows:
            insert = "INSERT INTO verdicts (release, report, at) VALUES (?, ?, ?)"
            rows.execute(insert, (report.release, report.encode(), time.time()))
            rows.execute("DELETE FROM best")
            rows.executemany("INSERT INTO best VALUES (?, ?, ?, ?, ?, ?)", best)

    def baselines(self) -> dict[str, Bar]:
        """Return each type's baseline, as recorded with the last report."""
        rows = self._database.rows("SELECT * FROM best")
        return {name: Bar(release, Counts(*counts)) for name, release, _, *counts in rows}

    def _find(self, clause: str, *parameters: str) -> GateReport | None:
        data = self._database.value(f"SELECT report FROM verdicts {clause}", *parameters)
        return None if data is None else GateReport.decode(data, place=self._database.path)
