"""Finds the ids in the example store that look alike, so that one patient does not pass for two.

The `spellings` table has the keyed hash of each id, and of its `fold`. Once the operator has judged a set of
look-alikes, those of one `person` are the same and the others distinct. A note's own keys never change.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from finer.node.storage.example_codec import ExampleCodec, IdKind
from finer_core.corpus.ids import Verdict, respellings
from finer_core.errors import FinerError
from finer_core.trust.sealing import SealingError

_PLACES_SHOWN = 5
_TRACED = "SELECT patient FROM traces WHERE patient IS NOT NULL"
_PATIENTS = f"SELECT patient FROM notes WHERE patient IS NOT NULL UNION ALL {_TRACED}"
_IN_USE = f"{_PATIENTS} UNION ALL SELECT name FROM names UNION ALL SELECT name FROM traces"


@dataclass(frozen=True, slots=True)
class Match:
    """The keys that an id stands for, and those of its look-alikes that are distinct or yet to be judged."""

    same: frozenset[bytes]
    distinct: frozenset[bytes]
    undecided: frozenset[bytes]


def fold_stored(connection: sqlite3.Connection, codec: ExampleCodec) -> None:
    """List the ids of notes that release 0.1.0 stored, unless that is done. It unseals each note once."""
    if not connection.execute("SELECT unfolded FROM state").fetchone()[0]:
        return
    unread = 0
    for row in connection.execute("SELECT content, sealed FROM notes"):
        try:
            document = codec.open(row)
        except SealingError:  # a damaged note must not stop `forget`
            unread += 1
            continue
        _record(connection, *codec.spelling(document.id, "document"))
        if document.patient:
            _record(connection, *codec.spelling(document.patient, "patient"))
    connection.execute("UPDATE state SET unfolded = ?", (unread,))


def match(
    connection: sqlite3.Connection,
    codec: ExampleCodec,
    ids: Collection[tuple[IdKind, str]],
    verdict: Verdict | None,
) -> list[Match]:
    """Find each id's look-alikes. `verdict` holds for those that the operator has not judged before."""
    query = f"SELECT * FROM ({_IN_USE}) EXCEPT SELECT key FROM spellings"
    unlisted, matches = {key for (key,) in connection.execute(query)}, []
    for kind, id in ids:
        key, folded = codec.spelling(id, kind)
        _guess(connection, codec, id, kind, unlisted)
        group = _group(connection, folded)
        several = len(set(group.values()) - {None}) > 1
        own = group.pop(key, None)
        judged = {other for other, person in group.items() if own and person}
        same, undecided = {key, *(other for other in judged if group[other] == own)}, set(group) - judged
        if verdict == "same" and not several:
            same |= undecided
        if verdict == "distinct":
            undecided = set()
        matches.append(
            Match(frozenset(same), frozenset(set(group) - same - undecided), frozenset(undecided - same))
        )
    return matches


def count_split_patients(connection: sqlite3.Connection) -> int:
    """Count the sets of stored patients who look alike, and whom the operator has not called distinct."""
    query = (
        "SELECT count(*) FROM (SELECT 1 FROM spellings WHERE key IN (SELECT patient FROM notes) "
        "GROUP BY fold HAVING count(*) > max(1, count(DISTINCT person)))"
    )
    return int(connection.execute(query).fetchone()[0])


def erase_unused(connection: sqlite3.Connection, spent: Container[bytes]) -> None:
    """Delete the ids that no note or tombstone has, except those whose spent privacy budget must be found."""
    connection.create_function("spent", 1, lambda key: key in spent)
    connection.execute(
        "DELETE FROM spellings WHERE coalesce(person, key) NOT IN "
        f"(SELECT coalesce(person, key) FROM spellings WHERE key IN ({_IN_USE}) OR spent(key))"
    )


class PatientCheck:
    """Checks one import's patients against each other, the store, and `spent`, the privacy ledger's keys."""

    def __init__(self, connection: sqlite3.Connection, codec: ExampleCodec, spent: Collection[bytes]) -> None:
        self._connection = connection
        self._codec = codec
        self._spent = spent

    def stage(self, patient: str, place: str) -> None:
        """Note where a patient first occurs. The place is sealed too, since a file's name may be an id."""
        if self._staged(self._codec.hash(patient.encode(), "patient")) is None:
            sealed = self._codec.seal_staged(json.dumps([patient, place]))
            values = (*self._codec.spelling(patient, "patient"), sealed)
            self._connection.execute("INSERT INTO staged_ids VALUES (?, ?, ?)", values)

    def settle(self, verdict: Verdict | None) -> Counter[str]:
        """Apply `verdict` to look-alikes not judged before, and give one patient's new notes one spelling.

        Raises FinerError if there are such look-alikes and no verdict.
        """
        connection = self._connection
        listed = "SELECT 1 FROM spellings WHERE key = ?"
        unlisted = {key for key in self._past if not connection.execute(listed, (key,)).fetchone()}
        for row in connection.execute("SELECT * FROM staged_ids"):
            _record(connection, row["key"], row["fold"])
            if unlisted:
                _guess(connection, self._codec, self._open(row)[0], "patient", unlisted)
        tally, places = Counter[str](), []
        for row in connection.execute("SELECT * FROM staged_ids ORDER BY rowid"):
            if len(group := _group(connection, row["fold"])) == 1:
                continue
            if None in group.values():
                if verdict is None:
                    places.append(self._open(row)[1])
                    continue
                group = self._judge(row, group, verdict)
                tally["look_alikes_judged"] += 1
            if not self._has_history(row["key"]):
                same = [key for key, person in group.items() if person == group[row["key"]]]
                tally["respelled"] += self._respell(row, max(same, key=self._precedence))
        if places:
            raise _undecided(places)
        return tally

    def places(self, patients: Iterable[bytes]) -> str:
        """Say where in the import the patients with these keys first occur."""
        rows = sorted(filter(None, map(self._staged, patients)), key=lambda row: row["rowid"])
        return _listed([self._open(row)[1] for row in rows]) or "the import"

    @cached_property
    def _past(self) -> set[bytes]:
        """The keys that a tombstone or the privacy ledger has."""
        return {*self._spent, *(key for (key,) in self._connection.execute(_TRACED))}

    def _judge(
        self, row: sqlite3.Row, group: dict[bytes, bytes | None], verdict: Verdict
    ) -> dict[bytes, bytes | None]:
        persons = set(group.values()) - {None}
        if verdict == "same" and len(persons) > 1:
            raise FinerError(
                f"{self._open(row)[1]}: the patient's id looks like those of {len(persons)} patients who "
                "were called distinct. Nothing was added. Write it exactly as the right one's."
            )
        person = next(iter(persons), row["key"]) if verdict == "same" else None
        query = "UPDATE spellings SET person = coalesce(?, key) WHERE fold = ? AND person IS NULL"
        self._connection.execute(query, (person, row["fold"]))
        return _group(self._connection, row["fold"])

    def _has_history(self, key: bytes) -> bool:
        """Return whether a side or a budget already hangs on this very spelling, which must then stay."""
        return key in self._past or self._note(key) is not None

    def _precedence(self, key: bytes) -> tuple[bool, bool, bool, int]:
        """Rank a spelling for new notes: first one that has spent budget, last the import's earliest."""
        staged = self._staged(key)
        return key in self._spent, self._has_history(key), bool(staged), -staged["rowid"] if staged else 0

    def _respell(self, row: sqlite3.Row, key: bytes) -> int:
        """Give the staged notes of this row's patient to the one with `key`, and count them."""
        if key == row["key"]:
            return 0
        patient, place = self._open(row)
        spellings: set[str | None] = set(respellings(patient))
        if note := self._note(key):
            spellings = {self._codec.open(note).patient}
        elif staged := self._staged(key):
            spellings = {self._open(staged)[0]}
        spelling = next((s for s in spellings if s and self._codec.spelling(s, "patient")[0] == key), None)
        if spelling is None:
            raise FinerError(
                f"{place}: the patient's earlier notes are deleted, and their id was written in another way "
                "that cannot be worked out. Nothing was added. Write the id as it was first imported."
            )
        query = "SELECT number FROM staged WHERE patient = ?"
        numbers = self._connection.execute(query, (row["key"],)).fetchall()
        for (number,) in numbers:
            staged = self._connection.execute("SELECT * FROM staged WHERE number = ?", (number,)).fetchone()
            document = replace(self._codec.open(staged), patient=spelling)
            self._connection.execute(
                "UPDATE staged SET patient = ?, coverage = ?, sealed = ? WHERE number = ?",
                (*self._codec.columns(document, staged["content"]), number),
            )
        return len(numbers)

    def _note(self, key: bytes) -> sqlite3.Row | None:
        query = "SELECT content, sealed FROM notes WHERE patient = ? LIMIT 1"
        return next(iter(self._connection.execute(query, (key,)).fetchall()), None)

    def _staged(self, key: bytes) -> sqlite3.Row | None:
        query = "SELECT rowid, sealed FROM staged_ids WHERE key = ?"
        return next(iter(self._connection.execute(query, (key,)).fetchall()), None)

    def _open(self, row: sqlite3.Row) -> tuple[str, str]:
        patient, place = json.loads(self._codec.open_staged(row["sealed"]))
        return patient, place


def _record(connection: sqlite3.Connection, key: bytes, folded: bytes) -> None:
    connection.execute("INSERT OR IGNORE INTO spellings (key, fold) VALUES (?, ?)", (key, folded))


def _group(connection: sqlite3.Connection, folded: bytes) -> dict[bytes, bytes | None]:
    """Return the person, if judged, of each key with this fold."""
    return dict(connection.execute("SELECT key, person FROM spellings WHERE fold = ?", (folded,)).fetchall())


def _guess(
    connection: sqlite3.Connection, codec: ExampleCodec, id: str, kind: IdKind, unlisted: set[bytes]
) -> None:
    """List those of the `unlisted` keys, whose ids are lost, that are usual respellings of `id`."""
    for key in unlisted & {codec.hash(guess.encode(), kind) for guess in respellings(id)}:
        _record(connection, key, codec.spelling(id, kind)[1])


def _listed(places: Sequence[str]) -> str:
    more = f" and {len(places) - _PLACES_SHOWN:,} more" if len(places) > _PLACES_SHOWN else ""
    return "; ".join(places[:_PLACES_SHOWN]) + more


def _undecided(places: list[str]) -> FinerError:
    return FinerError(
        f"{_listed(places)}: the patient's id differs from another, in this import "
        "or an earlier one, only by case, spaces, leading zeros or a spreadsheet's .0. Nothing was added. "
        "Correct the ids, or pass --look-alikes same if each such pair is one patient, or --look-alikes "
        "distinct if each is two."
    )
