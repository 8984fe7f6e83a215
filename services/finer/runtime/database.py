"""SQLite, opened the same way everywhere: durable, shared between processes, and migrated on open."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from finer_core.errors import FinerError, StorageError

_WAIT_SECONDS = 120


class Database:
    """A SQLite file that any thread may use, since each transaction has a connection of its own.

    `migrations[n]` holds the statements that take `user_version` from n to n + 1. Released ones never change.
    """

    def __init__(self, path: Path, migrations: Sequence[Sequence[str]]) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        with self.connect() as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            if self._version(connection, len(migrations)) == len(migrations):
                return
        with self.write() as connection:
            for statements in migrations[self._version(connection, len(migrations)) :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(migrations)}")

    def connect(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open a connection outside any transaction, for pragmas and VACUUM."""
        return _connect(self.path)

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """Open a read transaction: one consistent view, which no writer blocks."""
        with self.connect() as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction that commits at the end of the block, or leaves no trace if it raises."""
        with self.connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def rows(self, query: str, *parameters: object) -> list[Any]:
        """Run one query, and return its rows."""
        with self.connect() as connection:
            return connection.execute(query, parameters).fetchall()

    def value(self, query: str, *parameters: object) -> Any:
        """Run one query, and return its first row's first column, or None if it has no row."""
        return next((row[0] for row in self.rows(query, *parameters)), None)

    def execute(self, statement: str, *parameters: object) -> int:
        """Run one statement in a transaction of its own, and return how many rows it changed."""
        with self.write() as connection:
            return connection.execute(statement, parameters).rowcount

    def scrub(self) -> None:
        """Rebuild the file and empty the WAL, so that no copy of a deleted row is left.

        `secure_delete` alone misses the stale copies that rows leave when they move between pages.
        """
        with self.connect() as connection:
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise FinerError(
                    f"{self.path}: the change is made, but another process is reading the store, so old "
                    "sealed copies remain in its log. Try again when that process ends."
                )

    def _version(self, connection: sqlite3.Connection, newest: int) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > newest:
            raise FinerError(
                f"{self.path}: has format {version}, and this release reads up to {newest}. Upgrade FINER."
            )
        return version


class TableStore:
    """The base of a class that owns some of a database's tables."""

    def __init__(self, database: Database) -> None:
        self._database = database


def copy_database(source: Path, target: Path) -> None:
    """Make a consistent, compact copy while others read and write. Deleted rows leave no trace in it."""
    with _connect(source) as connection:
        connection.execute("VACUUM INTO ?", (str(target),))


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            for pragma in ("synchronous = FULL", "secure_delete = ON", "foreign_keys = ON"):
                connection.execute(f"PRAGMA {pragma}")
            yield connection
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        for prefix, remedy in _REMEDIES.items():
            if name.startswith(prefix):
                raise StorageError(f"{path}: {remedy}") from None
        raise


_REMEDIES = {
    "SQLITE_FULL": "the disk is full. Free some space and try again; nothing was changed.",
    "SQLITE_BUSY": f"another process has been writing for {_WAIT_SECONDS} seconds. Try again when it ends.",
    "SQLITE_CORRUPT": "the database is damaged. Restore it from a backup.",
    "SQLITE_NOTADB": "not a database. Restore it from a backup.",
    "SQLITE_READONLY": "cannot be written. Run FINER as the user who owns this folder.",
    "SQLITE_CANTOPEN": "cannot be opened. Run FINER as the user who owns this folder.",
    "SQLITE_IOERR": "the disk reported an error. Check its health and free space.",
}
