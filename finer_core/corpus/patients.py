"""Gives documents their patients, from a CSV file. Messages name files and lines, never an id."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path

from finer_core.corpus.tables import Pair, read_pairs
from finer_core.decoding import read_text
from finer_core.errors import FinerError
from finer_core.text.spans import Document

_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)


class PatientList:
    """Assigns documents to patients by a CSV file of document,patient rows."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._path = path
        self._rows: dict[str, Pair] = {}
        self._claims: dict[int, int] = {}
        keys = "document|doc(ument)?id|doc|note(id)?|file(name)?|id"
        values = "patient|patientid|mrn|subject(id)?|person(id)?"
        for pair in read_pairs(read_text(path, encoding), place=path, keys=keys, values=values):
            _check_whole(pair.key, f"{path} line {pair.line}")
            check_patient(pair.value, f"{path} line {pair.line}")
            first = self._rows.setdefault(_key(pair.key), pair)
            if first.value != pair.value:
                raise FinerError(
                    f"{path} lines {first.line} and {pair.line}: one document has two patients. Keep one row."
                )

    def assign(self, document: Document, *, place: str) -> Document:
        """Return `document` with its patient. A row with a blank patient says that there is none to give."""
        key = _key(document.id)
        # A spreadsheet drops a number's leading zeros.
        row = self._rows.get(key) or (self._rows.get(key.lstrip("0") or "0") if key.isdecimal() else None)
        if row is None:
            if document.patient is None:
                raise FinerError(
                    f"{place}: {self._path} has no row for this document's id. Add one, with the patient "
                    "left blank if unknown. `finer data convert` shows the ids."
                )
            return document
        if self._claims.setdefault(row.line, hash(document.text)) != hash(document.text):
            raise FinerError(
                f"{place}: {self._path} line {row.line} matches this document and another with a different "
                "text. Give them different ids, or add them separately."
            )
        if row.value and document.patient not in (None, row.value):
            raise FinerError(
                f"{place}: names another patient than {self._path} line {row.line}. Correct one of them."
            )
        return replace(document, patient=row.value or document.patient)


def check_patient(patient: str, place: str) -> None:
    """Refuse a patient's id that a spreadsheet or a stray quote has spoilt, since `forget` would miss it."""
    _check_whole(patient, place)
    if not patient.replace("\xa0", " ").isprintable():
        raise FinerError(
            f"{place}: the patient holds a line break or an invisible character. "
            "Type it again, or look for a quote that is never closed."
        )


def _check_whole(id: str, place: str) -> None:
    if _ROUNDED.fullmatch(id):
        raise FinerError(
            f"{place}: a spreadsheet has rounded an id to scientific notation. "
            "Export the list again with its columns formatted as text."
        )


def _key(document_id: str) -> str:
    return re.sub(r"\.(txt|ann)$", "", unicodedata.normalize("NFC", document_id).casefold())
