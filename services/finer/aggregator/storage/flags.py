"""The aggregator's flags: states that last across restarts, until something lifts them."""

from typing import Literal

from finer.runtime.database import TableStore

# tasks_paused: no task opens, from a rollback until the operator resumes.
# restored: the sites have not yet said what was published after the backup.
# too_light: the last update's sites weighed too little for a 16-bit sum.
Flag = Literal["tasks_paused", "restored", "too_light"]


class Flags(TableStore):
    """The set of flags that are raised, stored in the database and tested with `in`."""

    def __contains__(self, flag: Flag) -> bool:
        return bool(self._database.rows("SELECT 1 FROM flags WHERE name = ?", flag))

    def add(self, flag: Flag) -> None:
        """Raise a flag, unless it is raised already."""
        self._database.execute("INSERT OR IGNORE INTO flags VALUES (?)", flag)

    def discard(self, flag: Flag) -> None:
        """Lift a flag, if it is raised."""
        self._database.execute("DELETE FROM flags WHERE name = ?", flag)
