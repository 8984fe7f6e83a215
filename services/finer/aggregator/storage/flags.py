"""The aggregator's flags: states that last across restarts, until something lifts them."""

from typing import Literal

from finer.runtime.database import Database

# tasks_paused: no task opens, from a rollback until the operator resumes.
# restored: the sites have not yet said what was published after the backup.
Flag = Literal["tasks_paused", "restored"]


class Flags:
    """The set of flags that are raised, stored in the database and tested with `in`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __contains__(self, flag: Flag) -> bool:
        with self._database.read() as rows:
            return rows.execute("SELECT 1 FROM flags WHERE name = ?", (flag,)).fetchone() is not None

    def add(self, flag: Flag) -> None:
        """Raise a flag, unless it is raised already."""
        with self._database.write() as rows:
            rows.execute("INSERT OR IGNORE INTO flags VALUES (?)", (flag,))

    def discard(self, flag: Flag) -> None:
        """Lift a flag, if it is raised."""
        with self._database.write() as rows:
            rows.execute("DELETE FROM flags WHERE name = ?", (flag,))
