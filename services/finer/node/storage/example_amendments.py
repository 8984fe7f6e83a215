"""Replaces the text of stored notes that an import has amended, before its spans are merged as usual.

A note keeps its row, and so its ids and the revision since which it has trained. Its side goes on following
its first text, and `former_texts` lets `forget` find it in a backup from before.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Container, Iterator
from itertools import groupby

from finer.node.storage import example_sides
from finer.node.storage.example_codec import ExampleCodec
from finer.node.storage.example_import import same_note
from finer.node.storage.example_tally import ImportTally
from finer_core.corpus.amending import amended
from finer_core.corpus.merging import merge
from finer_core.text.spans import Document

_MOST_WITH_ONE_ID = 10
_NOT_IN_THE_IMPORT = "content NOT IN (SELECT content FROM staged)"
# An id that many notes have, like the blank one, tells none of them from another.
_NAMESAKES = f"""
    WITH held AS (SELECT note, name FROM names WHERE name != ? AND name IN (SELECT name FROM staged_names)),
    rare AS (SELECT name FROM held GROUP BY name HAVING count(*) <= {_MOST_WITH_ONE_ID})
    SELECT DISTINCT staged_names.note, held.note
    FROM rare JOIN held USING (name) JOIN staged_names USING (name)
    WHERE EXISTS (SELECT 1 FROM notes WHERE number = held.note AND {_NOT_IN_THE_IMPORT}) ORDER BY 1, 2"""
_SUPERSEDED = """
    SELECT DISTINCT staged.number, staged.content, staged.patient FROM former_texts
    JOIN staged USING (content) JOIN notes ON notes.number = former_texts.note
    WHERE coalesce(staged.patient = notes.patient, 1) ORDER BY 1"""


class Amendments:
    """Finds one import's amended notes, within its transaction. `spent` is the privacy ledger's keys."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        codec: ExampleCodec,
        tally: ImportTally,
        *,
        gold: bool,
        spent: Container[bytes],
    ) -> None:
        self._connection = connection
        self._codec = codec
        self._tally = tally
        self._gold = gold
        self._spent = spent

    def settle(self, revision: int, *, apply: bool) -> dict[bytes, bytes]:
        """Amend the stored notes at `revision`, or only count them. Returns each former text's new hash.

        Staged notes that must not be stored are taken out of the import.
        """
        replaced: dict[bytes, bytes] = {}
        pairs = self._connection.execute(_NAMESAKES, (self._codec.hash(b"", "document"),)).fetchall()
        for number, group in groupby(pairs, key=lambda pair: pair[0]):
            staged = self._connection.execute("SELECT * FROM staged WHERE number = ?", (number,)).fetchone()
            versions = list(self._earlier_versions(staged, [stored for _, stored in group]))
            if not versions:
                continue
            rows = [row for row, _ in versions]
            patient, *others = {row["patient"] for row in (staged, *rows)} - {None} or {None}
            if not apply:
                if not self._is_former(staged, rows):
                    self._tally.note(number, "beside")
            elif others or not self._may_amend(staged, rows, patient):
                self._pass_over(number, "not_amended")
            else:
                for row, document in versions:
                    self._amend(row, document, staged, patient, revision)
                    replaced[row["content"]] = staged["content"]
        for number, content, patient in self._connection.execute(_SUPERSEDED).fetchall():
            if same_note(self._connection, "notes", content, patient) is None:
                self._pass_over(number, "superseded")
        return replaced

    def _earlier_versions(
        self, staged: sqlite3.Row, numbers: list[int]
    ) -> Iterator[tuple[sqlite3.Row, Document]]:
        """Yield those of these notes that the staged one amends, each with what it would become."""
        query = "SELECT * FROM notes WHERE number = ? AND coalesce(patient = ?, 1) "
        query += "AND NOT EXISTS (SELECT 1 FROM staged WHERE staged.content = notes.content)"
        text = self._codec.open(staged).text
        for number in numbers:
            row = self._connection.execute(query, (number, staged["patient"])).fetchone()
            if row and (document := amended(self._codec.open(row), text)):
                yield row, document

    def _is_former(self, staged: sqlite3.Row, rows: list[sqlite3.Row]) -> bool:
        query = "SELECT note FROM former_texts WHERE content = ?"
        holders = {note for (note,) in self._connection.execute(query, (staged["content"],))}
        return any(row["number"] in holders for row in rows)

    def _may_amend(self, staged: sqlite3.Row, rows: list[sqlite3.Row], patient: bytes | None) -> bool:
        """Say whether this import could correct the spans of each of these notes."""
        if twin := same_note(self._connection, "notes", staged["content"], patient):
            rows = [*rows, twin]
        if not _annotated(staged):
            return not any(map(_annotated, rows))
        return not any(row["side"] == "training" if self._gold else row["gold"] for row in rows)

    def _amend(
        self, row: sqlite3.Row, document: Document, staged: sqlite3.Row, owner: bytes | None, revision: int
    ) -> None:
        """Give a stored note its new text. A note that has that text already is folded into it."""
        connection, content, number = self._connection, staged["content"], row["number"]
        lost = Counter((span.type, "removed") for span in self._codec.open(row).spans)
        lost -= Counter((span.type, "removed") for span in document.spans)
        self._tally.count_spans(staged["number"], lost)
        self._tally.note(staged["number"], "amended")

        rows = [row]
        if twin := same_note(connection, "notes", content, owner):
            document, overlaps = merge(document, self._codec.open(twin))
            self._tally.counts["overlaps"] += overlaps
            rows.insert(0, twin)
            for table in ("names", "former_texts"):
                query = f"UPDATE OR REPLACE {table} SET note = ? WHERE note = ?"
                connection.execute(query, (number, twin["number"]))
            connection.execute("DELETE FROM notes WHERE number = ?", (twin["number"],))
        connection.execute("INSERT OR IGNORE INTO former_texts VALUES (?, ?)", (row["content"], number))

        annotated = list(filter(_annotated, rows))
        leading, gold = (annotated or rows)[0], any(each["gold"] for each in rows)
        origin, patient = leading["origin"] or leading["content"], self._codec.patient(document)
        example_sides.inherit(connection, row["content"], content, self._spent)
        side = (
            example_sides.place(connection, content, patient, gold=gold, origin=origin)
            if annotated
            else "aside"
        )
        trained = [each["since"] for each in rows if each["since"]] + [revision] * (side == "training")
        read = [each["unannotated_since"] for each in rows if each["unannotated_since"]]
        connection.execute(
            "UPDATE notes SET patient = ?, coverage = ?, sealed = ?, content = ?, origin = ?, side = ?, "
            "revision = ?, gold = ?, declared = ?, since = ?, unannotated_since = ? WHERE number = ?",
            (
                *self._codec.columns(document, content),
                *(content, origin, side, revision, gold),
                bool(annotated) and all(each["declared"] for each in annotated),
                min(trained, default=None),
                min(read + trained) if read else None,
                number,
            ),
        )
        # An update that is being made from the former text must not leave: its payer is about to change.
        connection.execute(
            "UPDATE state SET unscrubbed = unscrubbed + 1, withdrawals = withdrawals + ?", (bool(trained),)
        )

    def _pass_over(self, staged: int, outcome: str) -> None:
        self._tally.note(staged, outcome)
        self._connection.execute("DELETE FROM staged WHERE number = ?", (staged,))
        self._connection.execute("DELETE FROM staged_names WHERE note = ?", (staged,))


def _annotated(row: sqlite3.Row) -> bool:
    return bool(json.loads(row["coverage"]))
