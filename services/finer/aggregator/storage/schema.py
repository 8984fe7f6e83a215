"""The aggregator's tables."""

from pathlib import Path

from finer.runtime.database import Database

_MIGRATIONS = [
    [
        """CREATE TABLE models (
            version INTEGER PRIMARY KEY,
            card BLOB NOT NULL,
            accepted INTEGER NOT NULL DEFAULT 0,
            published_at REAL NOT NULL
        )""",
        """CREATE TABLE rounds (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            trigger TEXT NOT NULL,
            state TEXT NOT NULL,
            step TEXT,
            waiting_for TEXT NOT NULL DEFAULT '[]',
            dropped TEXT NOT NULL DEFAULT '{}',
            detail TEXT NOT NULL DEFAULT '',
            model INTEGER REFERENCES models,
            requested_at REAL NOT NULL,
            ended_at REAL
        )""",
        "CREATE TABLE schedule (id INTEGER PRIMARY KEY CHECK (id = 1), handled_until REAL NOT NULL)",
    ],
    ["CREATE TABLE checkpoints (site TEXT PRIMARY KEY, content BLOB NOT NULL, signature BLOB NOT NULL)"],
    [
        "ALTER TABLE rounds ADD COLUMN started_at REAL",
        "ALTER TABLE rounds ADD COLUMN step_started_at REAL",
        "ALTER TABLE rounds ADD COLUMN step_deadline REAL",
        "ALTER TABLE rounds ADD COLUMN working TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE rounds ADD COLUMN successor INTEGER",
        "CREATE INDEX unfinished ON rounds (number) WHERE ended_at IS NULL",
        "CREATE TABLE flags (name TEXT PRIMARY KEY)",
        "CREATE TABLE calls (site TEXT PRIMARY KEY, last_seen REAL NOT NULL)",
    ],
    ["CREATE TABLE features (site TEXT PRIMARY KEY, features TEXT NOT NULL)"],
    [
        """CREATE TABLE polls (
            version INTEGER PRIMARY KEY,
            digest TEXT NOT NULL,
            restores INTEGER NOT NULL,
            standing TEXT NOT NULL,
            sites INTEGER NOT NULL,
            accepted INTEGER NOT NULL,
            rejected INTEGER NOT NULL,
            holdout TEXT NOT NULL
        )""",
        "CREATE TABLE check_set (digest TEXT PRIMARY KEY, content BLOB NOT NULL)",
        "CREATE TABLE check_spans (model TEXT PRIMARY KEY, check_set TEXT NOT NULL, found TEXT NOT NULL)",
    ],
]


def open_database(path: Path) -> Database:
    """Open the aggregator's database, and create or migrate its tables."""
    return Database(path, _MIGRATIONS)
