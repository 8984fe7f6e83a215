"""The example store's tables, and the temporary ones in which an import is staged."""

UNANNOTATED = "coverage = '[]'"
"""The SQL condition for a note that covers no type."""

MIGRATIONS = (
    (
        """CREATE TABLE state (
            only INTEGER PRIMARY KEY CHECK (only = 1),
            key_check BLOB NOT NULL,
            revision INTEGER NOT NULL DEFAULT 0,
            unscrubbed INTEGER NOT NULL DEFAULT 0)""",
        """CREATE TABLE notes (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            content BLOB NOT NULL,
            patient BLOB,
            side TEXT NOT NULL CHECK (side IN ('training', 'holdout', 'aside')),
            revision INTEGER NOT NULL,
            coverage TEXT NOT NULL,
            sealed BLOB NOT NULL)""",
        "CREATE INDEX notes_by_content ON notes (content, patient)",
        "CREATE INDEX notes_by_patient ON notes (patient)",
        "CREATE INDEX notes_by_side ON notes (side, coverage)",
        # Every id under which a note was imported, so that it can be found by any of them.
        """CREATE TABLE names (
            note INTEGER NOT NULL REFERENCES notes ON DELETE CASCADE,
            name BLOB NOT NULL,
            PRIMARY KEY (note, name)) WITHOUT ROWID""",
        # Every text that has been in training, also after its note was deleted.
        "CREATE TABLE trained (content BLOB PRIMARY KEY) WITHOUT ROWID",
    ),
    (
        # The revision at which the note first came into training.
        "ALTER TABLE notes ADD COLUMN since INTEGER",
        "UPDATE notes SET since = 1 WHERE side != 'holdout'",
        # Whether the operator declared its coverage, which then owes nothing to other notes.
        "ALTER TABLE notes ADD COLUMN declared INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE state ADD COLUMN withdrawals INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE declared (type TEXT PRIMARY KEY, revision INTEGER NOT NULL) WITHOUT ROWID",
        """CREATE TABLE traces (
            note INTEGER NOT NULL,
            name BLOB NOT NULL,
            content BLOB NOT NULL,
            patient BLOB,
            since INTEGER,
            revision INTEGER NOT NULL,
            PRIMARY KEY (note, name)) WITHOUT ROWID""",
    ),
    (
        # Whether the note came with `--holdout`.
        "ALTER TABLE notes ADD COLUMN gold INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX gold_notes ON notes (content, patient, side) WHERE gold",
        # The texts and patients that a gold set keeps out of training.
        "CREATE TABLE reserved (key BLOB PRIMARY KEY) WITHOUT ROWID",
    ),
    (
        "CREATE TABLE spellings (key BLOB PRIMARY KEY, fold BLOB NOT NULL, person BLOB) WITHOUT ROWID",
        "CREATE INDEX spellings_by_fold ON spellings (fold)",
        # Whether some notes' ids are not listed there yet, which takes the key.
        "ALTER TABLE state ADD COLUMN unfolded INTEGER NOT NULL DEFAULT 0",
        "UPDATE state SET unfolded = 1",
    ),
    (
        # The revision at which the note came without annotations. Until it gets some, it is set aside.
        "ALTER TABLE notes ADD COLUMN unannotated_since INTEGER",
    ),
    (
        # The hash of an amended note's first text, which goes on choosing its side.
        "ALTER TABLE notes ADD COLUMN origin BLOB",
        # The texts that a note had before it was amended. They outlast it, as its tombstone does.
        """CREATE TABLE former_texts (
            content BLOB NOT NULL,
            note INTEGER NOT NULL,
            PRIMARY KEY (content, note)) WITHOUT ROWID""",
        "CREATE INDEX former_texts_by_note ON former_texts (note)",
    ),
)
STAGING = (
    "CREATE TEMP TABLE staged (number INTEGER PRIMARY KEY, content, patient, coverage, sealed)",
    "CREATE INDEX temp.staged_by_content ON staged (content, patient)",
    "CREATE INDEX temp.staged_by_patient ON staged (patient)",
    "CREATE TEMP TABLE staged_names (note, name, fold, place, PRIMARY KEY (note, name)) WITHOUT ROWID",
    "CREATE TEMP TABLE staged_ids (key UNIQUE, fold, sealed)",
)
