"""The journal: what a learner remembers across restarts, beside its examples.

None of it is note text in the clear.
"""

from pathlib import Path

from finer.node.storage.gate_history import GateHistory
from finer.node.storage.replay_models import ReplayModels
from finer.node.storage.serving_state import ServingStateStore
from finer.node.storage.update_log import UpdateLog
from finer.runtime.database import Database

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
    [
        "ALTER TABLE updates ADD COLUMN at REAL",
        # Whether the sum could end without this site's signature.
        "ALTER TABLE updates ADD COLUMN dispensable INTEGER NOT NULL DEFAULT 1",
    ],
    ["CREATE TABLE trainings (round INTEGER NOT NULL, layout TEXT NOT NULL, at REAL NOT NULL)"],
]


class Journal:
    """Opens journal.sqlite, and gives access to each of its tables."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _MIGRATIONS)
        self.updates = UpdateLog(self._database)
        self.gate = GateHistory(self._database)
        self.serving = ServingStateStore(self._database)
        self.replay = ReplayModels(self._database)

    def newest_revision(self) -> int:
        """Return the highest revision of the examples that anything here refers to."""
        tables = " UNION ALL ".join(f"SELECT revision FROM {t}" for t in ("updates", "best", "generators"))
        newest = self._database.value(f"SELECT max(revision) FROM ({tables})") or 0
        report = self.gate.last_report()
        return max(newest, report.revision if report else 0)

    def includes(self, other: "Journal") -> bool:
        """Return whether this journal knows the sums, trainings, releases and controls that `other` does."""
        return other._known() <= self._known()

    def _known(self) -> set[str]:
        query = "SELECT id FROM attempts UNION SELECT release FROM verdicts UNION SELECT only FROM controls"
        query += " UNION SELECT 'round ' || round FROM trainings"
        return {str(row[0]) for row in self._database.rows(query)}

    def scrub(self) -> None:
        """Rebuild the file, so that no copy of a deleted generator is left."""
        self._database.scrub()
