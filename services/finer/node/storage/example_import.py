"""The two passes of an import: staging its notes, then merging them into the store on their side."""

import sqlite3
from collections import Counter
from typing import Literal

from finer.node.storage.example_codec import ExampleCodec
from finer_core.corpus.merging import merge
from finer_core.text.spans import Document

# Stored sides depend on this: it never changes.
_HELD_OUT_BELOW = (2**256 // 10).to_bytes(32)


class ExampleImport:
    """Writes one import's notes within the caller's transactions, and counts the outcomes in `tally`."""

    def __init__(self, connection: sqlite3.Connection, codec: ExampleCodec) -> None:
        self._connection = connection
        self._codec = codec
        self.tally: Counter[str] = Counter()

    def stage(self, document: Document) -> None:
        """Seal a document into the temporary tables, merged with any earlier copy in this import."""
        content, patient = self._codec.keys(document)
        name = self._codec.hash(document.id.encode(), "document")
        if earlier := _same_note(self._connection, "staged", content, patient):
            document, overlaps = merge(self._codec.open(earlier), document)
            self.tally.update(repeated=1, overlaps=overlaps)
        number = self._connection.execute(
            "INSERT OR REPLACE INTO staged VALUES (?, ?, ?, ?, ?)",
            (earlier["number"] if earlier else None, content, *self._codec.columns(document, content)),
        ).lastrowid
        self._connection.execute("INSERT OR IGNORE INTO staged_names VALUES (?, ?)", (number, name))

    def store(self, staged: sqlite3.Row, revision: int, declared: frozenset[str]) -> None:
        """Add a staged note to the store, or merge it into the stored one. A change gets `revision`."""
        connection, content = self._connection, staged["content"]
        if (earlier := _same_note(connection, "notes", content, staged["patient"])) is None:
            self.tally["new"] += 1
            side = _place(connection, content, staged["patient"])
            number = connection.execute(
                "INSERT INTO notes (side, revision, content, patient, coverage, sealed, declared, since) "
                "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, CASE ?1 WHEN 'training' THEN ?2 END)",
                (side, revision, content, *staged[2:], bool(declared)),
            ).lastrowid
        else:
            number, stored = earlier["number"], self._codec.open(earlier)
            document, overlaps = merge(stored, self._codec.open(staged))
            self.tally["unchanged" if document == stored else "merged"] += 1
            if document != stored:
                self.tally["overlaps"] += overlaps
                side = _place(connection, content, self._codec.patient(document))
                connection.execute(
                    "UPDATE notes SET side = ?1, revision = ?2, patient = ?3, coverage = ?4, sealed = ?5, "
                    "since = coalesce(since, CASE ?1 WHEN 'training' THEN ?2 END) WHERE number = ?6",
                    (side, revision, *self._codec.columns(document, content), number),
                )
            stated = bool(declared) and (bool(earlier["declared"]) or document.types <= declared)
            if stated != earlier["declared"]:
                connection.execute("UPDATE notes SET declared = ? WHERE number = ?", (stated, number))
        connection.execute(
            "INSERT OR IGNORE INTO names SELECT ?, name FROM staged_names WHERE note = ?",
            (number, staged["number"]),
        )


def _same_note(
    connection: sqlite3.Connection, table: Literal["notes", "staged"], content: bytes, patient: bytes | None
) -> sqlite3.Row | None:
    """Return the first row with this text and no other patient."""
    query = f"SELECT * FROM {table} WHERE content = ? {{}} ORDER BY number LIMIT 1"
    row: sqlite3.Row | None = (
        connection.execute(query.format("AND patient IS ?"), (content, patient)).fetchone()
        or connection.execute(query.format("AND patient IS NULL" if patient else ""), (content,)).fetchone()
    )
    return row


def _place(connection: sqlite3.Connection, content: bytes, patient: bytes | None) -> str:
    """Choose a note's side. If that is training, its text leaves the hold-out for good."""
    if (patient or content) < _HELD_OUT_BELOW:
        if connection.execute("SELECT 1 FROM trained WHERE content = ?", (content,)).fetchone() is None:
            return "holdout"
        return "aside" if patient else "training"
    if connection.execute("INSERT OR IGNORE INTO trained VALUES (?)", (content,)).rowcount:
        connection.execute(
            "UPDATE notes INDEXED BY notes_by_content SET side = 'aside' WHERE content = ?", (content,)
        )
    return "training"
