"""The privacy ledger: every private round, and the group of each unit that has trained. Nothing is refunded.

A unit is known here only by the example store's keyed hash of the patient, or of the note's text.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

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
]


class PrivacyLedger:
    """Stores the charges, the attestations that were ahead of them, and the keys of forgotten notes."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _MIGRATIONS)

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
        with self._database.write() as rows:
            made = self._charges(rows)
            if charge in made:
                return False
            if number != len(made) + 1:
                raise FinerError("the privacy ledger changed during training, so the update was not sent.")
            _append(rows, [charge], units, first=number)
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

    def reconcile(self, *, patients: Sequence[bytes], documents: Sequence[bytes], unsigned: bool) -> int:
        """Add the lost rounds, and count them. Units that the ledger does not know pay for them all."""
        with self._database.write() as rows:
            before = len(self._charges(rows))
            query = "SELECT checkpoint FROM echoes WHERE NOT reconciled AND (signed OR ?)"
            for (data,) in rows.execute(query, (unsigned,)).fetchall():
                own, echo = self._charges(rows), PrivacyAttestation.decode(data, place=self._database.path)
                if lost := lost_charges(own, echo.charges):
                    keys = {"patient": patients, "document": documents}
                    units = [key for unit in {charge.unit for charge in lost} for key in keys[unit]]
                    _append(rows, lost, units, first=len(own) + 1)
            rows.execute("UPDATE echoes SET reconciled = 1")
            return len(self._charges(rows)) - before

    def record_forgotten(self, keys: Iterable[tuple[Kind, bytes]]) -> None:
        """Record one request's keyed hashes, so that a restore can forget those notes again."""
        request = secrets.token_bytes(8)
        with self._database.write() as rows:
            rows.executemany("INSERT INTO forgotten VALUES (?, ?, ?)", [(*key, request) for key in keys])

    def forgotten(self) -> set[tuple[Kind, bytes, bytes]]:
        """Return the kind, keyed hash and request id of all that `record_forgotten` was given."""
        return {(kind, key, request) for kind, key, request in self._database.rows("SELECT * FROM forgotten")}

    def _charges(self, rows: sqlite3.Connection) -> list[Charge]:
        found = rows.execute("SELECT charge FROM charges ORDER BY number")
        return [Charge.decode(row[0], place=self._database.path) for row in found]


def _append(
    rows: sqlite3.Connection, charges: Sequence[Charge], units: Iterable[bytes], *, first: int
) -> None:
    rows.executemany("INSERT INTO charges VALUES (?, ?)", enumerate((c.encode() for c in charges), first))
    rows.executemany("INSERT OR IGNORE INTO units VALUES (?, ?)", ((key, first) for key in units))
