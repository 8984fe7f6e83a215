"""The privacy ledger: every private round, and the group of each unit that has trained. Nothing is refunded.

A unit is known here only by the example store's keyed hash of the patient, or of the note's text. So
that one who has paid cannot pass for new, the ledger also keeps which key made those hashes, which texts each
patient paid for, and whether it has lost the names of some who paid.
"""

import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from finer.node.storage.example_codec import NoteKeys
from finer.node.storage.tombstones import Kind
from finer.runtime.database import Database
from finer_core.errors import FinerError
from finer_core.privacy.attestation import Charge, PrivacyAttestation, lost_charges

_MIGRATIONS = [
    [
        "CREATE TABLE charges (number INTEGER PRIMARY KEY, charge BLOB NOT NULL)",
        "CREATE TABLE units (key BLOB PRIMARY KEY, first INTEGER NOT NULL REFERENCES charges) WITHOUT ROWID",
        # Privacy attestations that the aggregator echoed and that were ahead of this site.
        "CREATE TABLE echoes (checkpoint BLOB NOT NULL UNIQUE, reconciled INTEGER NOT NULL DEFAULT 0)",
    ],
    ["ALTER TABLE echoes ADD COLUMN signed INTEGER NOT NULL DEFAULT 0"],
    # Keyed hashes of what was forgotten while a backup may hold it, for a restore to forget again.
    ["CREATE TABLE forgotten (kind TEXT NOT NULL, key BLOB NOT NULL, request BLOB NOT NULL)"],
    [
        # The example store's check of the key that made the hashes here.
        "CREATE TABLE hashing (only INTEGER PRIMARY KEY CHECK (only = 1), key_check BLOB NOT NULL)",
        "CREATE TABLE texts (content BLOB, patient BLOB, PRIMARY KEY (content, patient)) WITHOUT ROWID",
        # A request that named one patient shows whose the forgotten texts were.
        """INSERT OR IGNORE INTO texts SELECT key, patient FROM forgotten JOIN (
            SELECT request, min(key) AS patient FROM forgotten WHERE kind = 'patient'
            GROUP BY request HAVING count(*) = 1) USING (request)
            WHERE kind = 'content' AND patient IN (SELECT key FROM units)""",
        # Texts that, by the operator's word, different patients have.
        "CREATE TABLE common (content BLOB PRIMARY KEY) WITHOUT ROWID",
        # Whether the unit's spend and texts have passed to another key.
        "ALTER TABLE units ADD COLUMN renamed INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE gaps (first INTEGER NOT NULL REFERENCES charges, enforced INTEGER NOT NULL)",
        "INSERT INTO gaps SELECT 1, 0 FROM charges WHERE number = 1 "
        "AND EXISTS (SELECT 1 FROM echoes WHERE reconciled)",
    ],
]


@dataclass(frozen=True, slots=True)
class Gap:
    """Rounds that were paid for by units which the ledger cannot name, and which may yet be added again.

    `first` is the group that pays for them all. A gap that release 0.1.0 left is not `enforced` at imports.
    """

    first: int
    enforced: bool


class PrivacyLedger:
    """Stores the charges, the attestations that were ahead of them, and the keys of forgotten notes.

    `trained` gives the keys of every note that the example store has had for training.
    """

    def __init__(self, path: Path, trained: Callable[[], Iterable[NoteKeys]] = tuple) -> None:
        self.path = path
        self._database = Database(path, _MIGRATIONS)
        self._trained = trained

    def charges(self) -> list[Charge]:
        """Return the charge of every private round, oldest first."""
        with self._database.read() as rows:
            return self._charges(rows)

    def groups(self) -> dict[bytes, int]:
        """Return, for each unit, the number of the first charge that it paid."""
        return dict(self._database.rows("SELECT key, first FROM units"))

    def charge(self, charge: Charge, *, number: int, units: Iterable[bytes]) -> bool:
        """Record a charge durably, and return False if this very charge was made before.

        Raises FinerError unless `number` is the next one, counting from 1.
        """
        notes = self._trained()
        with self._database.write() as rows:
            made = self._charges(rows)
            if charge in made:
                return False
            if number != len(made) + 1:
                raise FinerError("the privacy ledger changed during training, so the update was not sent.")
            _append(rows, [charge], units, first=number)
            _remember_texts(rows, notes)
        return True

    def note_ahead(self, attestation: PrivacyAttestation, *, signed: bool) -> bool:
        """Record an attestation that is ahead of this ledger, and return False if it was noted before.

        It holds the site back until `reconcile`.
        """
        query = "INSERT OR IGNORE INTO echoes (checkpoint, signed) VALUES (?, ?)"
        return self._database.execute(query, attestation.encode(), signed) == 1

    def is_behind(self) -> bool:
        """Return whether an attestation that was ahead of this ledger awaits `reconcile`."""
        return bool(self._database.rows("SELECT 1 FROM echoes WHERE NOT reconciled"))

    def has_unsigned_echo(self) -> bool:
        """Return whether such an attestation lacks a signature by this site's key."""
        return bool(self._database.rows("SELECT 1 FROM echoes WHERE NOT (reconciled OR signed)"))

    def reconcile(self, notes: Sequence[NoteKeys], *, unsigned: bool) -> int:
        """Add the lost rounds, and count them. The units of `notes` that are new here pay for them all.

        Others may have paid too, so this leaves a `gap`.
        """
        with self._database.write() as rows:
            before = len(self._charges(rows))
            query = "SELECT checkpoint FROM echoes WHERE NOT reconciled AND (signed OR ?)"
            for (data,) in rows.execute(query, (unsigned,)).fetchall():
                own, echo = self._charges(rows), PrivacyAttestation.decode(data, place=self._database.path)
                if lost := lost_charges(own, echo.charges):
                    _append(rows, lost, (), first=len(own) + 1)
                    self._open_gap(rows, len(own) + 1, notes)
            rows.execute("UPDATE echoes SET reconciled = 1")
            return len(self._charges(rows)) - before

    def key_check(self) -> bytes | None:
        """Return the check of the key that made this ledger's hashes, or None if that was never recorded."""
        check: bytes | None = self._database.value("SELECT key_check FROM hashing")
        return check

    def bind(self, key_check: bytes, notes: Sequence[NoteKeys], *, new_key: bool = False) -> None:
        """Record which key makes the hashes, and which of `notes` were paid for.

        Under a `new_key` no unit is known, so those of `notes` pay for every round, and a `gap` is left.
        """
        with self._database.write() as rows:
            rows.execute("REPLACE INTO hashing VALUES (1, ?)", (key_check,))
            if new_key and self._charges(rows):
                self._open_gap(rows, 1, notes)
            _remember_texts(rows, notes)

    def gap(self) -> Gap | None:
        """Return the rounds whose payers are not all known, or None if there are none."""
        ((first, enforced),) = self._database.rows("SELECT min(first), max(enforced) FROM gaps")
        return Gap(first, bool(enforced)) if first else None

    def charge_gap(self, notes: Sequence[NoteKeys]) -> None:
        """Have the units of `notes` that are new here pay for the rounds of the `gap`."""
        with self._database.write() as rows:
            self._charge_gap(rows, notes)

    def close_gap(self) -> bool:
        """Take every unit that is new from now on for one that never paid. Returns False if it was so."""
        return self._database.execute("DELETE FROM gaps") > 0

    def remember_texts(self) -> None:
        """Record the stored texts of the patients who have paid, before the store loses them."""
        notes = self._trained()
        with self._database.write() as rows:
            _remember_texts(rows, notes)

    def texts(self) -> Iterator[NoteKeys]:
        """Yield the keys of the notes of every patient who has paid, forgotten ones too."""
        with self._database.read() as rows:
            yield from (NoteKeys(*row) for row in rows.execute("SELECT content, patient FROM texts"))

    def common_texts(self) -> set[bytes]:
        """Return the texts that `call_common` was given."""
        return {content for (content,) in self._database.rows("SELECT content FROM common")}

    def call_common(self, contents: Iterable[bytes]) -> None:
        """Record that these texts belong to several patients, and so tell no patient from another."""
        with self._database.write() as rows:
            rows.executemany("INSERT OR IGNORE INTO common VALUES (?)", ((content,) for content in contents))

    def rename(self, patients: Mapping[bytes, bytes]) -> None:
        """Pass each former key's spend and texts on to the key that it maps to. The former stays spent."""
        with self._database.write() as rows:
            query = "INSERT OR IGNORE INTO units (key, first) SELECT ?2, first FROM units WHERE key = ?1"
            rows.executemany(query, patients.items())
            rows.executemany("UPDATE units SET renamed = 1 WHERE key = ?", ((key,) for key in patients))
            rows.create_function("now", 1, patients.get)
            rows.execute("UPDATE OR REPLACE texts SET patient = now(patient) WHERE now(patient) IS NOT NULL")

    def former_patients(self) -> set[bytes]:
        """Return the keys that `rename` has replaced."""
        return {key for (key,) in self._database.rows("SELECT key FROM units WHERE renamed")}

    def record_forgotten(self, keys: Iterable[tuple[Kind, bytes]]) -> None:
        """Record one request's keyed hashes, so that a restore can forget those notes again."""
        request = secrets.token_bytes(8)
        with self._database.write() as rows:
            rows.executemany("INSERT INTO forgotten VALUES (?, ?, ?)", [(*key, request) for key in keys])

    def forgotten(self) -> set[tuple[Kind, bytes, bytes]]:
        """Return the kind, keyed hash and request id of all that `record_forgotten` was given."""
        return {(kind, key, request) for kind, key, request in self._database.rows("SELECT * FROM forgotten")}

    def _open_gap(self, rows: sqlite3.Connection, first: int, notes: Sequence[NoteKeys]) -> None:
        rows.execute("INSERT INTO gaps VALUES (?, 1)", (first,))
        self._charge_gap(rows, notes, first)

    def _charge_gap(
        self, rows: sqlite3.Connection, notes: Sequence[NoteKeys], first: int | None = None
    ) -> None:
        if first := first or rows.execute("SELECT min(first) FROM gaps").fetchone()[0]:
            kinds = {charge.unit for charge in self._charges(rows)[first - 1 :]}
            units = (note.patient if kind == "patient" else note.content for kind in kinds for note in notes)
            _append(rows, (), filter(None, units), first=first)
            _remember_texts(rows, notes)

    def _charges(self, rows: sqlite3.Connection) -> list[Charge]:
        found = rows.execute("SELECT charge FROM charges ORDER BY number")
        return [Charge.decode(row[0], place=self._database.path) for row in found]


def _append(
    rows: sqlite3.Connection, charges: Sequence[Charge], units: Iterable[bytes], *, first: int
) -> None:
    rows.executemany("INSERT INTO charges VALUES (?, ?)", enumerate((c.encode() for c in charges), first))
    rows.executemany(
        "INSERT OR IGNORE INTO units (key, first) VALUES (?, ?)", ((key, first) for key in units)
    )


def _remember_texts(rows: sqlite3.Connection, notes: Iterable[NoteKeys]) -> None:
    rows.executemany("INSERT OR IGNORE INTO texts SELECT ?1, key FROM units WHERE key = ?2", notes)
