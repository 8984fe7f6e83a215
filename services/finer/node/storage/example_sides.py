"""Which side a note is on: training, the hold-out, or set aside.

A keyed hash of the patient, else of the note's first text, holds out a tenth. A gold set reserves its texts
and patients, which then never train. Whatever has been in training cannot be a fair test, and is set aside
instead. So is an unannotated note, until it is annotated. Each function works within an import's transaction.
"""

import sqlite3
from collections.abc import Container
from typing import Literal

from finer.node.storage.example_schema import UNANNOTATED

Side = Literal["training", "holdout", "aside"]

# Stored sides depend on this: it never changes.
_HELD_OUT_BELOW = (2**256 // 10).to_bytes(32)

EVER_TRAINED = """
    SELECT content, patient, since FROM notes WHERE since IS NOT NULL
    UNION ALL SELECT content, patient, since FROM traces WHERE since IS NOT NULL"""
# A note that trained without a patient counts for the one that this import gives it.
_TRAINED_PATIENTS = f"""
    SELECT patient FROM ({EVER_TRAINED}) WHERE patient IS NOT NULL
    UNION SELECT patient FROM staged
    WHERE patient IS NOT NULL AND content IN (SELECT content FROM ({EVER_TRAINED}) WHERE patient IS NULL)"""
_PATIENTS_OF_A_GOLD_IMPORT = """
    SELECT patient FROM staged
    UNION SELECT patient FROM notes WHERE content IN (SELECT content FROM staged WHERE patient IS NULL)"""
_PATIENTS_GIVEN_TO_GOLD_NOTES = """
    SELECT patient, min(number) FROM staged
    WHERE patient IS NOT NULL AND content IN (SELECT content FROM notes WHERE gold AND patient IS NULL)
    GROUP BY content"""


def reserve(connection: sqlite3.Connection, *, gold: bool, spent: Container[bytes]) -> None:
    """Reserve the gold notes' patients and texts that have never trained, before any staged note is placed.

    `spent` is the privacy ledger's keys, which have trained even if the store no longer knows them.
    """
    connection.create_function("spent", 1, lambda key: key in spent)
    patients = _PATIENTS_OF_A_GOLD_IMPORT if gold else _PATIENTS_GIVEN_TO_GOLD_NOTES
    connection.execute(
        f"INSERT OR IGNORE INTO reserved SELECT patient FROM ({patients}) "
        f"WHERE patient IS NOT NULL AND NOT spent(patient) AND patient NOT IN ({_TRAINED_PATIENTS})"
    )
    if gold:
        connection.execute(
            "INSERT OR IGNORE INTO reserved SELECT content FROM staged "
            "WHERE NOT spent(content) AND content NOT IN trained"
        )


def unannotated_for_training(connection: sqlite3.Connection, *, upto: int) -> list[int]:
    """Return the numbers of the unannotated notes whose patient and text belong to no hold-out."""
    query = f"""
        SELECT number FROM notes AS it WHERE side = 'aside' AND {UNANNOTATED} AND revision <= ?
        AND coalesce(patient, origin, content) >= ?
        AND NOT EXISTS (SELECT 1 FROM reserved WHERE key IN (it.content, it.patient))
        AND NOT EXISTS (SELECT 1 FROM notes INDEXED BY notes_by_content
                        WHERE content = it.content AND side = 'holdout')"""
    return [number for (number,) in connection.execute(query, (upto, _HELD_OUT_BELOW))]


def is_reserved(connection: sqlite3.Connection, key: bytes | None) -> bool:
    """Return whether a gold set keeps this text or patient out of training."""
    return connection.execute("SELECT 1 FROM reserved WHERE key = ?", (key,)).fetchone() is not None


def inherit(connection: sqlite3.Connection, former: bytes, content: bytes, spent: Container[bytes]) -> None:
    """Let an amended text count as trained on, or as reserved by a gold set, if its `former` text does."""
    if _has_trained(connection, former):
        _train_on(connection, content)
    elif is_reserved(connection, former) and not (content in spent or _has_trained(connection, content)):
        connection.execute("INSERT OR IGNORE INTO reserved VALUES (?)", (content,))


def place(
    connection: sqlite3.Connection,
    content: bytes,
    patient: bytes | None,
    *,
    gold: bool,
    origin: bytes | None = None,
) -> Side:
    """Choose a note's side. If that is training, its text leaves the hold-out for good.

    `origin` is the hash of an amended note's first text.
    """
    gold_text, gold_patient = is_reserved(connection, content), is_reserved(connection, patient)
    if gold:
        return "holdout" if gold_text and (gold_patient or not patient) else "aside"
    if gold_patient or (patient or origin or content) < _HELD_OUT_BELOW:
        if not _has_trained(connection, content):
            return "holdout"
        return "aside" if patient else "training"
    if gold_text:
        return "aside"
    _train_on(connection, content)
    return "training"


def _has_trained(connection: sqlite3.Connection, content: bytes) -> bool:
    return connection.execute("SELECT 1 FROM trained WHERE content = ?", (content,)).fetchone() is not None


def _train_on(connection: sqlite3.Connection, content: bytes) -> None:
    if connection.execute("INSERT OR IGNORE INTO trained VALUES (?)", (content,)).rowcount:
        connection.execute(
            "UPDATE notes INDEXED BY notes_by_content SET side = 'aside' WHERE content = ?", (content,)
        )
