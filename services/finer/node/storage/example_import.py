"""The two passes of an import: staging its notes, then merging them into the store on their side."""

import json
import sqlite3
from dataclasses import replace
from typing import Literal

from finer.node.storage import example_sides
from finer.node.storage.example_codec import ExampleCodec
from finer.node.storage.example_tally import ImportTally
from finer_core.corpus.merging import merge, span_changes, supplement
from finer_core.text.spans import Document


class ExampleImport:
    """Writes one import's notes within the caller's transactions, and counts the outcomes in `tally`."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        codec: ExampleCodec,
        tally: ImportTally,
        *,
        gold: bool,
        add_only: bool,
    ) -> None:
        self._connection = connection
        self._codec = codec
        self._gold = gold
        self._merged = supplement if add_only else merge
        self._tally = tally

    def stage(self, document: Document, place: str) -> None:
        """Seal a document into the temporary tables, merged with any earlier copy in this import."""
        content, patient = self._codec.keys(document)
        name = self._codec.spelling(document.id, "document")
        if earlier := same_note(self._connection, "staged", content, patient):
            document, overlaps = self._merged(self._codec.open(earlier), document)
            self._tally.counts.update(repeated=1, overlaps=overlaps)
        number = self._connection.execute(
            "INSERT OR REPLACE INTO staged VALUES (?, ?, ?, ?, ?)",
            (earlier["number"] if earlier else None, content, *self._codec.columns(document, content)),
        ).lastrowid
        named = (number, *name, self._codec.seal_staged(json.dumps(place)))  # a file's name may be an id
        self._connection.execute("INSERT OR IGNORE INTO staged_names VALUES (?, ?, ?, ?)", named)

    def store(self, staged: sqlite3.Row, revision: int, declared: frozenset[str]) -> None:
        """Add a staged note to the store, or merge it into the stored one. A change gets `revision`."""
        earlier = same_note(self._connection, "notes", staged["content"], staged["patient"])
        if earlier is None:
            number = self._insert(staged, revision, declared)
        elif self._gold and earlier["side"] == "training":
            number = earlier["number"]
            self._tally.counts["in_training"] += 1
        elif json.loads(earlier["coverage"]) and not json.loads(staged["coverage"]):
            number = earlier["number"]  # a new patient could move it out of the hold-out
            self._tally.counts.update(
                unchanged=1, left_without_patient=bool(staged["patient"] and not earlier["patient"])
            )
        else:
            number = earlier["number"]
            self._merge(earlier, staged, revision, declared)
        self._connection.execute(
            "INSERT OR IGNORE INTO names SELECT ?, name FROM staged_names WHERE note = ?",
            (number, staged["number"]),
        )

    def _insert(self, staged: sqlite3.Row, revision: int, declared: frozenset[str]) -> int | None:
        self._tally.counts["new"] += 1
        if not json.loads(staged["coverage"]):
            return self._connection.execute(
                "INSERT INTO notes (side, revision, unannotated_since, content, patient, coverage, sealed) "
                "VALUES ('aside', ?1, ?1, ?2, ?3, ?4, ?5)",
                (revision, *staged[1:]),
            ).lastrowid
        self._tally.count_spans(staged["number"], span_changes((), self._codec.open(staged).spans))
        side = example_sides.place(self._connection, staged["content"], staged["patient"], gold=self._gold)
        self._count_gold(staged["content"], staged["patient"], unfair=self._gold and side == "aside")
        return self._connection.execute(
            "INSERT INTO notes (side, revision, content, patient, coverage, sealed, declared, gold, since) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, CASE ?1 WHEN 'training' THEN ?2 END)",
            (side, revision, *staged[1:], bool(declared), self._gold),
        ).lastrowid

    def _merge(
        self, earlier: sqlite3.Row, staged: sqlite3.Row, revision: int, declared: frozenset[str]
    ) -> None:
        connection, content, number = self._connection, earlier["content"], earlier["number"]
        stored, gold, side = self._codec.open(earlier), self._gold or bool(earlier["gold"]), earlier["side"]
        document, overlaps = self._merged(stored, self._codec.open(staged))
        if gold and not self._gold:  # only a gold set corrects a gold note's spans
            document, overlaps = replace(stored, patient=document.patient), 0
        patient = self._codec.patient(document)
        just_amended = earlier["revision"] == revision
        if (document, gold) == (stored, earlier["gold"]) and not just_amended:
            self._tally.counts["unchanged"] += 1
        else:
            self._tally.counts.update(merged=1, overlaps=overlaps)
            self._tally.count_spans(staged["number"], span_changes(stored.spans, document.spans))
            if document.types:
                side = example_sides.place(connection, content, patient, gold=gold, origin=earlier["origin"])
            connection.execute(
                "UPDATE notes SET side = ?1, revision = ?2, patient = ?3, coverage = ?4, sealed = ?5, "
                "gold = ?6, since = coalesce(since, CASE ?1 WHEN 'training' THEN ?2 END) WHERE number = ?7",
                (side, revision, *self._codec.columns(document, content), gold, number),
            )
        if not document.types:
            return
        unfair = gold and side == "aside" and (self._gold or side != earlier["side"])
        self._count_gold(content, patient, unfair=unfair)
        stated = bool(declared) and (bool(earlier["declared"]) or document.types <= declared)
        if stated != earlier["declared"]:
            connection.execute("UPDATE notes SET declared = ? WHERE number = ?", (stated, number))

    def _count_gold(self, content: bytes, patient: bytes | None, *, unfair: bool) -> None:
        self._tally.counts["gold_set_aside"] += unfair
        if not self._gold:
            keys = (content, patient)
            self._tally.counts["kept_out"] += any(
                example_sides.is_reserved(self._connection, key) for key in keys
            )


def same_note(
    connection: sqlite3.Connection, table: Literal["notes", "staged"], content: bytes, patient: bytes | None
) -> sqlite3.Row | None:
    """Return the first row with this text and no other patient."""
    query = f"SELECT * FROM {table} WHERE content = ? {{}} ORDER BY number LIMIT 1"
    row: sqlite3.Row | None = (
        connection.execute(query.format("AND patient IS ?"), (content, patient)).fetchone()
        or connection.execute(query.format("AND patient IS NULL" if patient else ""), (content,)).fetchone()
    )
    return row
