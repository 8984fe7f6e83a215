"""A site's annotated notes, sealed, and divided for good into training and hold-out.

`example_sides` chooses each note's side. A held-out note whose patient turns out to be in training moves
there, unless it is a gold note.

In the clear are only keyed hashes, sides, revisions and the names of covered types.
"""

import json
import random
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from finer.node.storage import example_ids, example_sides, tombstones
from finer.node.storage.example_amendments import Amendments
from finer.node.storage.example_codec import ExampleCodec, IdKind, NoteKeys, key_check
from finer.node.storage.example_import import ExampleImport
from finer.node.storage.example_payers import PayerCheck
from finer.node.storage.example_schema import MIGRATIONS, STAGING, UNANNOTATED
from finer.node.storage.example_tally import AddResult, ImportTally
from finer.runtime.database import Database
from finer_core.corpus.ids import Verdict
from finer_core.text.spans import Document
from finer_core.trust.sealing import Sealer, SealingError

# Indexes of hashes are written at random, so an import slows as they outgrow SQLite's default of 2,000 KiB.
_IMPORT_CACHE = {"main": 12_000, "temp": 6_000}


@dataclass(frozen=True, slots=True)
class ExampleCounts:
    """How many notes are on each side of the store."""

    training: int
    holdout: int
    set_aside: int
    by_type: dict[str, int]
    """Training documents that cover each type."""
    gold: int
    """Held-out notes that came as a gold set."""
    unannotated: int


@dataclass(frozen=True, slots=True)
class Corrections:
    """How an import treats the notes that are already stored."""

    add_only: bool = False
    """Whether every stored span stays, and those that overlap one are dropped."""
    amended: bool = False
    """Whether a document replaces the text of a stored note with its id and most of its words."""
    dry_run: bool = False
    """Whether the import only works out its result, and changes nothing."""


AS_USUAL = Corrections()


class ExampleStore:
    """Stores a site's sealed notes, in SQLite.

    Any thread or process may use a store while another imports: it sees all of an import or none.
    """

    def __init__(self, path: Path, sealer: Sealer) -> None:
        self._database = Database(path, MIGRATIONS)
        self._sealer = sealer
        self._codec = ExampleCodec(sealer, path)
        check = key_check(sealer)
        with self._database.connect() as connection:
            if connection.execute("SELECT 1 FROM state").fetchone() is None:
                connection.execute("INSERT OR IGNORE INTO state (only, key_check) VALUES (1, ?)", (check,))
            if _state(connection)["key_check"] != check:
                raise SealingError(
                    f"{path}: was not sealed with the key in {sealer.key_file}. Use the key file that "
                    "belongs to this node."
                )

    def revision(self) -> int:
        """Return a number that rises with every import that changed something, and every withdrawal."""
        return int(self._database.value("SELECT revision FROM state"))

    def training(self, *, after: int = 0, upto: int | None = None) -> list[Document]:
        """Return the training documents last changed at `after < revision <= upto`, in order of import."""
        return self._documents("training", after, upto)

    def holdout(self, *, after: int = 0, upto: int | None = None) -> list[Document]:
        """Return the held-out documents last changed at `after < revision <= upto`, in order of import."""
        return self._documents("holdout", after, upto)

    def unannotated(self, *, upto: int, seed: int) -> Iterator[Document]:
        """Yield the unannotated notes that may train, in a random order, unsealing one at a time."""
        with self._database.read() as connection:
            numbers = example_sides.unannotated_for_training(connection, upto=upto)
        random.Random(seed).shuffle(numbers)
        for number in numbers:
            query = f"SELECT content, sealed FROM notes WHERE number = ? AND {UNANNOTATED}"
            yield from map(self._codec.open, self._database.rows(query, number))

    def annotated_texts(self) -> Iterator[str]:
        """Yield the text of every annotated note, on any side, unsealing one at a time."""
        with self._database.read() as connection:
            for row in connection.execute(f"SELECT content, sealed FROM notes WHERE NOT {UNANNOTATED}"):
                yield self._codec.open(row).text

    def still_unannotated(self, notes: Iterable[Document]) -> list[Document]:
        """Return those of `notes` that `unannotated` would yield now."""
        with self._database.read() as connection:
            numbers = set(
                example_sides.unannotated_for_training(connection, upto=_state(connection)["revision"])
            )
            query = "SELECT number FROM notes WHERE content = ? AND patient IS ?"
            return [
                note
                for note in notes
                if any(number in numbers for (number,) in connection.execute(query, self.keys(note)))
            ]

    def covered_types(self) -> frozenset[str]:
        """Return the types that some training document covers."""
        return frozenset(self.counts().by_type)

    def declared(self) -> dict[str, int]:
        """Return each type that the operator declared for an import, with the last such revision."""
        return dict(self._database.rows("SELECT type, revision FROM declared"))

    def keys(self, document: Document) -> NoteKeys:
        """Return the keyed hashes by which the store and the privacy ledger know a document."""
        return self._codec.keys(document)

    def training_keys(self, *, upto: int | None = None) -> dict[NoteKeys, bool]:
        """Return the training notes' keys, and for each whether its coverage was declared."""
        query = "SELECT content, patient, declared FROM notes NOT INDEXED WHERE side = 'training'"
        rows = self._database.rows(f"{query} AND revision <= coalesce(?, revision)", upto)
        return {NoteKeys(content, patient): bool(declared) for content, patient, declared in rows}

    def trained_keys(self) -> list[NoteKeys]:
        """Return the keys of the notes that have been in training, also if set aside or retired since."""
        query = f"SELECT DISTINCT content, patient FROM ({example_sides.EVER_TRAINED})"
        return [NoteKeys(*row) for row in self._database.rows(query)]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep every import and deletion waiting until the block ends."""
        with self._database.write():
            yield

    def withdrawals(self) -> int:
        """Count the times that notes were forgotten. A rise voids whatever was made from notes before it."""
        return int(self._database.value("SELECT withdrawals FROM state"))

    def counts(self) -> ExampleCounts:
        """Count the notes on each side, without unsealing any."""
        sides, by_type = Counter[str](), Counter[str]()
        query = "SELECT side, coverage, count(*) FROM notes GROUP BY side, coverage"
        for side, coverage, count in self._database.rows(query):
            sides[side if json.loads(coverage) else "unannotated"] += count
            if side == "training":
                by_type.update(dict.fromkeys(json.loads(coverage), count))
        query = "SELECT count(*) FROM notes INDEXED BY gold_notes WHERE gold AND side = 'holdout'"
        gold = self._database.value(query)
        return ExampleCounts(
            sides["training"],
            sides["holdout"],
            sides["aside"],
            dict(sorted(by_type.items())),
            gold,
            sides["unannotated"],
        )

    def add(
        self,
        documents: Iterable[Document],
        *,
        declared: frozenset[str] = frozenset(),
        gold: bool = False,
        spent: Collection[bytes] = (),
        look_alikes: Verdict | None = None,
        payers: PayerCheck | None = None,
        corrections: Corrections = AS_USUAL,
        place: Callable[[], str] = lambda: "the import",
        on_stored: Callable[[], None] = lambda: None,
        before_commit: Callable[[AddResult], object] = lambda added: None,
    ) -> AddResult:
        """Import all of `documents`, or none if reading them or `before_commit` fails.

        Two documents are one note when their texts agree but for white space and they do not name different
        patients. The later one replaces the earlier one's spans of the types that it covers, unless
        `corrections` says otherwise.
        `declared` is the coverage that the operator stated for the whole import, if any. A `gold` set
        never trains, and declares nothing. `spent` is the keys of the privacy ledger's units.

        Patient ids that look alike are refused without a verdict in `look_alikes`. For that message, `place`
        says where the last document came from. `payers` refuses those who would get a second budget.
        """
        declared = frozenset() if gold else declared
        probe = self._sealer.seal(b"", context=b"probe")
        with self._database.connect() as connection:
            tally = ImportTally(connection, self._codec)
            run = ExampleImport(connection, self._codec, tally, gold=gold, add_only=corrections.add_only)
            amendments = Amendments(connection, self._codec, tally, gold=gold, spent=spent)
            patients = example_ids.PatientCheck(connection, self._codec, spent)
            for schema, kibibytes in _IMPORT_CACHE.items():
                connection.execute(f"PRAGMA {schema}.cache_size = -{kibibytes}")
            # Staging, in sealed form, keeps the store unlocked while files are read. It also settles repeats
            # within the import first, so that adding it again finds nothing to change.
            connection.execute("BEGIN")
            for statement in STAGING:
                connection.execute(statement)
            for document in documents:
                run.stage(document, place())
                if document.patient:
                    patients.stage(document.patient, place())
            connection.execute("COMMIT")

            connection.execute("BEGIN IMMEDIATE")
            if not self._sealer.is_current(probe):
                raise SealingError(
                    "the key was rotated during this import, so nothing was added. Add it again."
                )
            revision = _state(connection)["revision"]
            example_ids.fold_stored(connection, self._codec)
            tally.counts.update(patients.settle(look_alikes))
            amended = amendments.settle(revision + 1, apply=corrections.amended)
            connection.execute(
                "INSERT OR IGNORE INTO spellings (key, fold) SELECT name, fold FROM staged_names ORDER BY 1"
            )
            example_sides.reserve(connection, gold=gold, spent=spent)
            for staged in connection.execute("SELECT * FROM staged ORDER BY number"):
                run.store(staged, revision + 1, declared)
                on_stored()
            if payers:
                answered = payers.settle(
                    connection, revision + 1, patients.places, amended=amended, dry_run=corrections.dry_run
                )
                tally.counts.update(answered)
            if tally.counts["new"] or tally.counts["merged"] or amended:
                revision += 1
                connection.execute("UPDATE state SET revision = ?", (revision,))
            connection.executemany("REPLACE INTO declared VALUES (?, ?)", [(t, revision) for t in declared])
            added = tally.result(revision)
            if corrections.dry_run:
                connection.execute("ROLLBACK")
                return added
            before_commit(added)
            connection.execute("COMMIT")
        if amended:
            self._scrub()
        return added

    def drop_training(self, *, upto: int, within: frozenset[str], sparing: Collection[NoteKeys] = ()) -> int:
        """Delete the training documents up to a revision that cover only types `within`, and count them.

        Such documents that were set aside go as well. The hold-out, gold and unannotated notes stay.
        """
        deleted = 0
        with self._database.write() as connection:
            example_ids.fold_stored(connection, self._codec)
            connection.create_function("spared", 2, lambda *keys: NoteKeys(*keys) in sparing)
            for side, coverage in connection.execute(
                f"SELECT DISTINCT side, coverage FROM notes WHERE side != 'holdout' AND NOT {UNANNOTATED}"
            ).fetchall():
                if within.issuperset(json.loads(coverage)):
                    where = "side = ? AND coverage = ? AND revision <= ? "
                    where += "AND NOT (gold OR spared(content, patient))"
                    count = tombstones.delete_notes(connection, where, (side, coverage, upto))
                    deleted += count if side == "training" else 0
        self._scrub()
        return deleted

    def withdraw(
        self, *, patients: Sequence[str], documents: Sequence[str], look_alikes: Verdict | None = None
    ) -> tombstones.Withdrawn:
        """Delete the notes with these ids, and count those that stay under ids that look like them.

        Look-alikes go too if they were called the same, at an import or by `look_alikes`. Until `erase`, a
        repeat finds the notes again.
        """
        given: dict[IdKind, Sequence[str]] = {"patient": patients, "document": documents}
        ids = [(kind, id) for kind in given for id in given[kind]]
        with self._database.write() as connection:
            example_ids.fold_stored(connection, self._codec)
            found = example_ids.match(connection, self._codec, ids, look_alikes)
            matches = [(kind, match) for (kind, _), match in zip(ids, found, strict=True)]
            withdrawn = tombstones.withdraw(connection, [[(of, key) for key in m.same] for of, m in matches])

            def left(kind: IdKind, keys: Iterable[bytes]) -> set[int]:
                return tombstones.find(connection, [(kind, key) for key in keys]).difference(withdrawn.notes)

            return replace(
                withdrawn,
                look_alikes=len({note for of, m in matches for note in left(of, m.distinct | m.undecided)}),
                undecided=tuple(n for n, (of, m) in enumerate(matches, start=1) if left(of, m.undecided)),
            )

    def split_patients(self) -> int:
        """Count the patients who may be stored as two or more, under ids that look alike."""
        if self._database.value("SELECT unfolded FROM state"):
            with self._database.write() as connection:
                example_ids.fold_stored(connection, self._codec)
        with self._database.read() as connection:
            return example_ids.count_split_patients(connection)

    def withdraw_hashed(self, keys: Sequence[tuple[tombstones.Kind, bytes]]) -> tombstones.Withdrawn:
        """Delete the notes that these keyed hashes find. Until `erase`, a repeat finds them again."""
        with self._database.write() as connection:
            return tombstones.withdraw(connection, [[key] for key in keys])

    def skip_past(self, revision: int) -> None:
        """Raise the revision past this one, which a newer copy of the store has used."""
        self._database.execute("UPDATE state SET revision = ?1 + 1 WHERE revision < ?1", revision)

    def erase(self, withdrawn: tombstones.Withdrawn, *, spent: Container[bytes] = ()) -> None:
        """Delete the tombstones of withdrawn notes, and scrub the file of every copy.

        Patients in `spent`, the privacy ledger's keys, stay known to their look-alikes.
        """
        with self._database.write() as connection:
            tombstones.erase(connection, withdrawn.notes)
            example_ids.erase_unused(connection, spent)
        self._scrub()

    def reseal(self) -> int:
        """Seal every note under the newest key, and count them."""
        with self._database.write() as connection:
            numbers = connection.execute("SELECT number FROM notes").fetchall()
            for (number,) in numbers:
                row = connection.execute("SELECT * FROM notes WHERE number = ?", (number,)).fetchone()
                _, _, sealed = self._codec.columns(self._codec.open(row), row["content"])
                connection.execute("UPDATE notes SET sealed = ? WHERE number = ?", (sealed, number))
            connection.execute("UPDATE state SET unscrubbed = unscrubbed + 1")
        self._scrub()
        return len(numbers)

    def _scrub(self) -> None:
        """Scrub the file if a deletion awaits that, also one that a crash interrupted."""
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
            return [self._codec.open(row) for row in rows]


def _state(connection: sqlite3.Connection) -> sqlite3.Row:
    row: sqlite3.Row = connection.execute("SELECT * FROM state").fetchone()
    return row
