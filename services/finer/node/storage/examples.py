"""A site's annotated notes, sealed, and divided for good into training and hold-out.

A keyed hash of the patient, else of the note, holds out a tenth. The hold-out never takes a text that has
been in training: such a note, once its patient turns out to be held out, is set aside and serves neither.
A held-out note whose patient turns out to be in training moves there.

In the clear are only keyed hashes, sides, revisions and the names of covered types.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from finer.node.storage import tombstones
from finer.node.storage.example_schema import MIGRATIONS, STAGING
from finer.runtime.database import Database
from finer_core.corpus.merging import merge, note_identity
from finer_core.records import Record
from finer_core.text.spans import Document, Span
from finer_core.trust.sealing import Sealer, SealingError

# Indexes of hashes are written at random, so an import slows as they outgrow SQLite's default of 2,000 KiB.
_IMPORT_CACHE = {"main": 12_000, "temp": 6_000}
# Stored sides depend on this: it never changes.
_HELD_OUT_BELOW = (2**256 // 10).to_bytes(32)


class _Example(Record):
    format: Literal[1] = 1
    id: str
    text: str
    spans: tuple[tuple[int, int, str], ...]
    types: tuple[str, ...]
    patient: str | None


class NoteKeys(NamedTuple):
    """Keyed hashes of a note's text and patient."""

    content: bytes
    patient: bytes | None


@dataclass(frozen=True, slots=True)
class ExampleCounts:
    training: int
    holdout: int
    set_aside: int
    by_type: dict[str, int]
    """Training documents that cover each type."""


@dataclass(frozen=True, slots=True)
class AddResult:
    """What an import did, in notes. One given twice in the import counts once, and once as `repeated`."""

    new: int
    merged: int
    unchanged: int
    repeated: int
    overlaps: int
    """Spans lost because they overlap a span from another annotation of the same note."""
    revision: int


class ExampleStore:
    """Any thread or process may use a store while another imports: it sees all of an import or none."""

    def __init__(self, path: Path, sealer: Sealer) -> None:
        self._database = Database(path, MIGRATIONS)
        self._sealer = sealer
        key_check = self._hash(b"", "key")
        with self._database.connect() as connection:
            if connection.execute("SELECT 1 FROM state").fetchone() is None:
                connection.execute(
                    "INSERT OR IGNORE INTO state (only, key_check) VALUES (1, ?)", (key_check,)
                )
            if _state(connection)["key_check"] != key_check:
                raise SealingError(
                    f"{path}: was not sealed with the key in {sealer.key_file}. Use the key file that "
                    "belongs to this node."
                )

    def revision(self) -> int:
        """Rises with every import that changed something, and whenever notes are withdrawn."""
        with self._database.read() as connection:
            return int(_state(connection)["revision"])

    def training(self, *, after: int = 0, upto: int | None = None) -> list[Document]:
        """In order of import, the training documents whose last change has `after < revision <= upto`."""
        return self._documents("training", after, upto)

    def holdout(self, *, after: int = 0, upto: int | None = None) -> list[Document]:
        return self._documents("holdout", after, upto)

    def covered_types(self) -> frozenset[str]:
        """The types that some training document covers."""
        return frozenset(self.counts().by_type)

    def declared(self) -> dict[str, int]:
        """Each type that the operator has declared for an import, and the last such import's revision."""
        with self._database.read() as connection:
            return dict(connection.execute("SELECT type, revision FROM declared").fetchall())

    def keys(self, document: Document) -> NoteKeys:
        return NoteKeys(self._hash(note_identity(document.text), "content"), self._patient(document))

    def training_keys(self, *, upto: int | None = None) -> dict[NoteKeys, bool]:
        """The training notes, and for each whether its coverage was declared."""
        with self._database.read() as connection:
            rows = connection.execute(
                "SELECT content, patient, declared FROM notes NOT INDEXED "
                "WHERE side = 'training' AND revision <= coalesce(?, revision)",
                (upto,),
            )
            return {NoteKeys(content, patient): bool(declared) for content, patient, declared in rows}

    def withdrawals(self) -> int:
        """Rises whenever notes are forgotten. Whatever was made from the notes before then is void."""
        with self._database.read() as connection:
            return int(_state(connection)["withdrawals"])

    def counts(self) -> ExampleCounts:
        sides: Counter[str] = Counter()
        by_type: Counter[str] = Counter()
        with self._database.read() as connection:
            for side, coverage, count in connection.execute(
                "SELECT side, coverage, count(*) FROM notes GROUP BY side, coverage"
            ):
                sides[side] += count
                if side == "training":
                    by_type.update(dict.fromkeys(json.loads(coverage), count))
        return ExampleCounts(
            sides["training"], sides["holdout"], sides["aside"], dict(sorted(by_type.items()))
        )

    def add(
        self,
        documents: Iterable[Document],
        *,
        declared: frozenset[str] = frozenset(),
        on_stored: Callable[[], None] = lambda: None,
        before_commit: Callable[[AddResult], object] = lambda added: None,
    ) -> AddResult:
        """Import all of `documents`, or none if reading them or `before_commit` fails.

        Two documents are one note when their texts agree but for white space and they do not name different
        patients. The later one replaces the earlier one's spans of the types that it covers.
        `declared` is the coverage that the operator stated for the whole import, if any.
        """
        tally: Counter[str] = Counter()
        probe = self._sealer.seal(b"", context=b"probe")
        with self._database.connect() as connection:
            for schema, kibibytes in _IMPORT_CACHE.items():
                connection.execute(f"PRAGMA {schema}.cache_size = -{kibibytes}")
            # Staging, in sealed form, keeps the store unlocked while files are read. It also settles repeats
            # within the import first, so that adding it again finds nothing to change.
            connection.execute("BEGIN")
            for statement in STAGING:
                connection.execute(statement)
            for document in documents:
                self._stage(connection, document, tally)
            connection.execute("COMMIT")

            connection.execute("BEGIN IMMEDIATE")
            if not self._sealer.is_current(probe):
                raise SealingError(
                    "the key was rotated during this import, so nothing was added. Add it again."
                )
            revision = _state(connection)["revision"]
            for staged in connection.execute("SELECT * FROM staged ORDER BY number"):
                self._store(connection, staged, revision + 1, declared, tally)
                on_stored()
            if tally["new"] or tally["merged"]:
                revision += 1
                connection.execute("UPDATE state SET revision = ?", (revision,))
            connection.executemany("REPLACE INTO declared VALUES (?, ?)", [(t, revision) for t in declared])
            names = ("new", "merged", "unchanged", "repeated", "overlaps")
            added = AddResult(**{name: tally[name] for name in names}, revision=revision)
            before_commit(added)
            connection.execute("COMMIT")
        return added

    def drop_training(self, *, upto: int, within: frozenset[str], sparing: Collection[NoteKeys] = ()) -> int:
        """Delete the training documents up to a revision that cover only types `within`, and count them.

        Such documents that were set aside go as well. The hold-out stays.
        """
        deleted = 0
        with self._database.write() as connection:
            connection.create_function("spared", 2, lambda *keys: NoteKeys(*keys) in sparing)
            for side, coverage in connection.execute(
                "SELECT DISTINCT side, coverage FROM notes WHERE side != 'holdout'"
            ).fetchall():
                if within.issuperset(json.loads(coverage)):
                    where = "side = ? AND coverage = ? AND revision <= ? AND NOT spared(content, patient)"
                    count = tombstones.delete_notes(connection, where, (side, coverage, upto))
                    deleted += count if side == "training" else 0
        self._scrub()
        return deleted

    def withdraw(self, *, patients: Sequence[str], documents: Sequence[str]) -> tombstones.Withdrawn:
        """Delete the notes with these ids. Until `erase`, a repeat finds them again."""
        ids: dict[tombstones.Kind, Sequence[str]] = {"patient": patients, "document": documents}
        return self.withdraw_hashed([(of, self._hash(id.encode(), of)) for of in ids for id in ids[of]])

    def withdraw_hashed(self, keys: Sequence[tuple[tombstones.Kind, bytes]]) -> tombstones.Withdrawn:
        with self._database.write() as connection:
            return tombstones.withdraw(connection, keys)

    def skip_past(self, revision: int) -> None:
        """Never use the revisions up to this one, which a newer copy of the store has used."""
        with self._database.write() as connection:
            connection.execute("UPDATE state SET revision = ?1 + 1 WHERE revision < ?1", (revision,))

    def erase(self, withdrawn: tombstones.Withdrawn) -> None:
        with self._database.write() as connection:
            tombstones.erase(connection, withdrawn.notes)
        self._scrub()

    def reseal(self) -> int:
        """Seal every note under the newest key, and count them."""
        with self._database.write() as connection:
            numbers = connection.execute("SELECT number FROM notes").fetchall()
            for (number,) in numbers:
                row = connection.execute("SELECT * FROM notes WHERE number = ?", (number,)).fetchone()
                _, _, sealed = self._columns(self._open(row), row["content"])
                connection.execute("UPDATE notes SET sealed = ? WHERE number = ?", (sealed, number))
            connection.execute("UPDATE state SET unscrubbed = unscrubbed + 1")
        self._scrub()
        return len(numbers)

    def _scrub(self) -> None:
        """After a deletion, also one that a crash interrupted."""
        with self._database.connect() as connection:
            if deletions := _state(connection)["unscrubbed"]:
                self._database.scrub()
                connection.execute("UPDATE state SET unscrubbed = 0 WHERE unscrubbed = ?", (deletions,))

    def _documents(self, side: str, after: int, upto: int | None) -> list[Document]:
        with self._database.read() as connection:
            rows = connection.execute(
                "SELECT content, sealed FROM notes NOT INDEXED WHERE side = ? AND revision > ? "
                "AND revision <= coalesce(?, revision) ORDER BY number",
                (side, after, upto),
            )
            return [self._open(row) for row in rows]

    def _stage(self, connection: sqlite3.Connection, document: Document, tally: Counter[str]) -> None:
        content = self._hash(note_identity(document.text), "content")
        name = self._hash(document.id.encode(), "document")
        if earlier := _same_note(connection, "staged", content, self._patient(document)):
            document, overlaps = merge(self._open(earlier), document)
            tally.update(repeated=1, overlaps=overlaps)
        number = connection.execute(
            "INSERT OR REPLACE INTO staged VALUES (?, ?, ?, ?, ?)",
            (earlier["number"] if earlier else None, content, *self._columns(document, content)),
        ).lastrowid
        connection.execute("INSERT OR IGNORE INTO staged_names VALUES (?, ?)", (number, name))

    def _store(
        self,
        connection: sqlite3.Connection,
        staged: sqlite3.Row,
        revision: int,
        declared: frozenset[str],
        tally: Counter[str],
    ) -> None:
        content = staged["content"]
        if (earlier := _same_note(connection, "notes", content, staged["patient"])) is None:
            tally["new"] += 1
            side = _place(connection, content, staged["patient"])
            number = connection.execute(
                "INSERT INTO notes (side, revision, content, patient, coverage, sealed, declared, since) "
                "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, CASE ?1 WHEN 'training' THEN ?2 END)",
                (side, revision, content, *staged[2:], bool(declared)),
            ).lastrowid
        else:
            number, stored = earlier["number"], self._open(earlier)
            document, overlaps = merge(stored, self._open(staged))
            tally["unchanged" if document == stored else "merged"] += 1
            if document != stored:
                tally["overlaps"] += overlaps
                side = _place(connection, content, self._patient(document))
                connection.execute(
                    "UPDATE notes SET side = ?1, revision = ?2, patient = ?3, coverage = ?4, sealed = ?5, "
                    "since = coalesce(since, CASE ?1 WHEN 'training' THEN ?2 END) WHERE number = ?6",
                    (side, revision, *self._columns(document, content), number),
                )
            stated = bool(declared) and (bool(earlier["declared"]) or document.types <= declared)
            if stated != earlier["declared"]:
                connection.execute("UPDATE notes SET declared = ? WHERE number = ?", (stated, number))
        connection.execute(
            "INSERT OR IGNORE INTO names SELECT ?, name FROM staged_names WHERE note = ?",
            (number, staged["number"]),
        )

    def _hash(self, data: bytes, of: str) -> bytes:
        return self._sealer.fingerprint(data, purpose=f"examples {of}")

    def _patient(self, document: Document) -> bytes | None:
        return self._hash(document.patient.encode(), "patient") if document.patient else None

    def _columns(self, document: Document, content: bytes) -> tuple[bytes | None, str, bytes]:
        """A row's patient, coverage and sealed form."""
        example = _Example(
            id=document.id,
            text=document.text,
            spans=tuple((span.start, span.end, span.type) for span in document.spans),
            types=tuple(sorted(document.types)),
            patient=document.patient,
        )
        sealed = self._sealer.seal(example.encode(), context=b"example " + content)
        return self._patient(document), json.dumps(example.types), sealed

    def _open(self, row: sqlite3.Row) -> Document:
        data = self._sealer.open(row["sealed"], context=b"example " + row["content"])
        example = _Example.decode(data, place=self._database.path)
        spans = tuple(Span(*span) for span in example.spans)
        return Document(example.id, example.text, spans, frozenset(example.types), example.patient)


def _state(connection: sqlite3.Connection) -> sqlite3.Row:
    row: sqlite3.Row = connection.execute("SELECT * FROM state").fetchone()
    return row


def _same_note(
    connection: sqlite3.Connection, table: Literal["notes", "staged"], content: bytes, patient: bytes | None
) -> sqlite3.Row | None:
    """The first row with this text and no other patient."""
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
