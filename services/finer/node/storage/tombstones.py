"""What the example store keeps of a deleted note, so that `finer node forget` can still say where it went.

A tombstone, in the `traces` table, holds keyed hashes and revisions, never text. Each function works within
the caller's transaction.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from finer.node.storage.example_schema import UNANNOTATED

Kind = Literal["patient", "document", "content"]
_QUERIES: dict[Kind, str] = {
    "patient": "SELECT number FROM notes WHERE patient = ?1 UNION SELECT note FROM traces WHERE patient = ?1",
    "document": "SELECT note FROM names WHERE name = ?1 UNION SELECT note FROM traces WHERE name = ?1",
    "content": "SELECT number FROM notes WHERE content = ?1 UNION SELECT note FROM traces WHERE content = ?1",
}


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """The notes that a withdrawal found, by row number, and how many were on each side."""

    notes: tuple[int, ...]
    training: int
    holdout: int
    retired: int
    revisions: frozenset[tuple[int, int]]
    """For each note that has been in training, the revisions at which it got there and last changed."""
    not_found: tuple[int, ...]
    keys: frozenset[tuple[Kind, bytes]] = field(repr=False)
    """What finds these notes in an older copy of the store, where they may have had other ids."""
    look_alikes: int = 0
    """Notes, stored or retired, that stay under ids that look like those given."""
    undecided: tuple[int, ...] = ()
    """The positions, like `not_found`'s, of ids with such a look-alike that nobody has called distinct."""


def delete_notes(connection: sqlite3.Connection, where: str, parameters: Sequence[object]) -> int:
    """Delete and count the notes that match an SQL condition, leaving their tombstones."""
    connection.execute(
        "INSERT INTO traces SELECT number, name, content, patient, coalesce(unannotated_since, since), "
        f"revision FROM notes JOIN names ON note = number WHERE {where}",
        parameters,
    )
    if count := connection.execute(f"DELETE FROM notes WHERE {where}", parameters).rowcount:
        connection.execute("UPDATE state SET unscrubbed = unscrubbed + 1")
    return count


def find(connection: sqlite3.Connection, keys: Sequence[tuple[Kind, bytes]]) -> set[int]:
    """Return the numbers of the notes and tombstones that have any of these keyed hashes."""
    return {row[0] for kind, key in keys for row in connection.execute(_QUERIES[kind], (key,))}


def withdraw(connection: sqlite3.Connection, ids: Sequence[Sequence[tuple[Kind, bytes]]]) -> Withdrawn:
    """Delete the notes of these ids, each given as its keyed hashes, leaving their tombstones."""
    matches = [find(connection, keys) for keys in ids]
    notes = sorted({note for match in matches for note in match})
    sides: Counter[str] = Counter()
    revisions, finding = set(), {key for keys in ids for key in keys}
    for note in notes:
        query = f"SELECT iif({UNANNOTATED}, 'training', side) AS side FROM notes WHERE number = ?"
        stored = connection.execute(query, (note,)).fetchone()
        sides[stored["side"] if stored else "retired"] += 1
        delete_notes(connection, "number = ?", (note,))
        since, last, content = connection.execute(
            "SELECT since, revision, content FROM traces WHERE note = ?", (note,)
        ).fetchone()
        finding.add(("content", content))
        query = "SELECT content FROM former_texts WHERE note = ?"
        finding.update(("content", former) for (former,) in connection.execute(query, (note,)))
        if since is not None:
            revisions.add((since, last))
    if notes:
        connection.execute("UPDATE state SET revision = revision + 1, withdrawals = withdrawals + 1")
    return Withdrawn(
        notes=tuple(notes),
        training=sides["training"],
        holdout=sides["holdout"] + sides["aside"],
        retired=sides["retired"],
        revisions=frozenset(revisions),
        not_found=tuple(position for position, match in enumerate(matches, start=1) if not match),
        keys=frozenset(finding),
    )


def erase(connection: sqlite3.Connection, notes: Sequence[int]) -> None:
    """Delete these notes' tombstones, and the hashes of their texts and patients that no other note has."""
    for note in notes:
        for (content,) in {
            *connection.execute("DELETE FROM traces WHERE note = ? RETURNING content", (note,)),
            *connection.execute("DELETE FROM former_texts WHERE note = ? RETURNING content", (note,)),
        }:
            connection.execute(
                "DELETE FROM trained WHERE content = ?1 "
                "AND NOT EXISTS (SELECT 1 FROM notes WHERE content = ?1) "
                "AND NOT EXISTS (SELECT 1 FROM former_texts WHERE content = ?1) "
                "AND NOT EXISTS (SELECT 1 FROM traces WHERE content = ?1)",
                (content,),
            )
    if notes:
        connection.execute(
            "DELETE FROM reserved WHERE NOT EXISTS (SELECT 1 FROM notes WHERE content = key) "
            "AND NOT EXISTS (SELECT 1 FROM former_texts WHERE content = key) "
            "AND NOT EXISTS (SELECT 1 FROM notes WHERE patient = key)"
        )
        connection.execute("UPDATE state SET unscrubbed = unscrubbed + 1")
