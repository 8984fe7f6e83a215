"""Leaves no copy of deleted rows in a database's files."""

from finer.runtime.database import Database
from finer_core.errors import FinerError


def scrub(database: Database) -> None:
    """Rebuild the file and empty the WAL.

    `secure_delete` alone misses the stale copies that rows leave when they move between pages.
    """
    with database.connect() as connection:
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise FinerError(
                f"{database.path}: the change is made, but another process is reading the store, so old "
                "sealed copies remain in its log. Try again when that process ends."
            )
