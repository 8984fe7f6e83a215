"""A note of an archive, and how a record's fields make one."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from finer_core.clinical.annotation import About
from finer_core.clinical.known import known_fault
from finer_core.corpus.formats import fields
from finer_core.corpus.tables import find_column
from finer_core.errors import FinerError
from finer_core.records import Record, added_field, canonical
from finer_core.text.spans import Known

ErrorCode = Literal["unreadable", "no_text", "too_long", "model_failed"]

# Each is tried in order, against names without case, spaces or punctuation.
_TEXT = "text|notetext|reporttext|documenttext|doctext"
_ID = "noteid|docid|documentid|reportid|id|rowid"
_PATIENT = "patient|patientid|personid|subjectid|patientnum"

Quoting = Literal["double", "backslash", "single", "none"]


class Note(Record):
    """A record of the input. One that cannot be tagged has `error_code` and `error` instead of a text."""

    source: str  # its file, relative to the input, and its line or row
    id: str | None = None
    text: str = ""
    error_code: ErrorCode | None = None
    error: str = ""
    patient: str | None = added_field(None)
    known: tuple[Known, ...] = added_field(())
    spans: tuple[tuple[int, int, str], ...] = added_field(())  # the record's own, in place of a model's

    @property
    def about(self) -> About:
        """Its patient and that patient's known values."""
        return About(self.patient, self.known)

    def failed(self, code: ErrorCode, error: str) -> "Note":
        """Return this note as one that could not be tagged, without its text."""
        return Note(source=self.source, id=self.id, error_code=code, error=error)

    def __repr_args__(self) -> list[tuple[str, str]]:
        return [("source", self.source)]


class Batch(Record):
    """The notes of one shard."""

    number: int
    notes: tuple[Note, ...]

    def digest(self) -> str:
        """Hash the notes, so that a resumed backfill can tell that they have changed."""
        hasher = hashlib.sha256()
        for note in self.notes:
            text = note.text.encode()
            hasher.update(canonical([note.source, note.id, note.error_code, len(text)]) + text)
            if note.patient or note.known or note.spans:
                hasher.update(canonical([note.patient, note.known, note.spans]))
        return hasher.hexdigest()


def unreadable(source: str, error: str) -> Note:
    """Make the failed note for a record that could not be read."""
    return Note(source=source, error_code="unreadable", error=error)


def make_note(source: str, name: object, text: object, *, patient: object = None) -> Note:
    """Make a note from an id and a text of any kind. Data frames write the id 12 as 12.0."""
    if isinstance(name, float) and fields.whole_number(name) is None and name == name:
        return unreadable(
            source, "its id is a fraction, or a number too large to be exact. Write it as text."
        )
    if isinstance(name, list | dict):
        return unreadable(source, "its id is a list or an object. Name another field with --id-field.")
    known = fields.name(name if name is None or isinstance(name, str | int | float) else str(name))
    if not _is_unicode(known or ""):
        return unreadable(source, "its id is not valid Unicode. Export it again as UTF-8.")
    note = Note(source=source, id=known)
    if not isinstance(text, str):
        return note.failed("no_text", "its text is missing, null or not a string.")
    if not _is_unicode(text):
        return note.failed("unreadable", "its text is not valid Unicode. Export it again as UTF-8.")
    if patient is None:
        return Note(source=source, id=known, text=text)
    if (owner := make_note(source, patient, "")).error_code:
        return note.failed(
            "unreadable", owner.error.replace("its id", "its patient").replace("--id", "--patient")
        )
    return Note(source=source, id=known, text=text, patient=owner.id)


def _with_known(note: Note, listed: object) -> Note:
    try:
        known = fields.known({"known": listed}, "")
        fault = known_fault(known) or (
            "" if _is_unicode("".join(map("".join, known))) else "a known value is not valid Unicode."
        )
    except FinerError as error:
        fault = str(error).removeprefix(": ")
    return note.failed("unreadable", fault) if fault else note.model_copy(update={"known": known})


@dataclass(frozen=True)
class Columns:
    """The names of a record's fields, where the user gave them, and which more are wanted."""

    text: str | None = None
    id: str | None = None
    patient: str | None = None
    clinical: bool = False  # whether the patient is read, and a malformed `known` fails its note
    spans: bool = False
    quoting: Quoting = "double"

    def find_patient(self, names: Sequence[str]) -> int | None:
        """Return the position of the patient among `names`, if that is wanted."""
        return _position(tuple(names), self.patient, _PATIENT) if self.clinical else None

    def find_known(self, names: Sequence[str]) -> int | None:
        """Return the position of the patient's known values among `names`."""
        return _position(tuple(names), None, "known")

    def with_known(self, note: Note, listed: object) -> Note:
        """Return a note with its record's known values, which a cell holds as JSON, or failed by bad ones.

        Unless the work is clinical, a field in which no item has a "text" is taken for another of that name.
        """
        if not listed or note.error_code:
            return note
        if isinstance(listed, str):
            with suppress(ValueError, RecursionError):
                listed = json.loads(listed)
        return _with_known(note, listed) if self.clinical or fields.lists_known(listed) else note

    def find(self, names: Sequence[str]) -> tuple[int | None, int | None]:
        """Return the positions of the text and the id among `names`."""
        names = tuple(names)
        return _position(names, self.text, _TEXT), _position(names, self.id, _ID)

    def require(self, names: Sequence[str], *, place: str) -> tuple[int, int | None]:
        """Find a table's columns, or refuse it. No message lists `names`, which may be a note."""
        text, name = self.find(names)
        if text is None:
            raise self.no_text(place)
        if self.id and name is None:
            raise self.no_id(place)
        if self.patient and self.find_patient(names) is None:
            raise self.no_patient(place)
        return text, name

    def no_text(self, place: str) -> FinerError:
        """Make the error for a file without the text's field."""
        wanted = self.text or "text, note_text or the like"
        return FinerError(f"{place}: has no field or column called {wanted}. Name it with --text-field.")

    def no_id(self, place: str) -> FinerError:
        """Make the error for a file without the id's field."""
        return FinerError(f"{place}: has no field or column called {self.id}. Check --id-field.")

    def no_patient(self, place: str) -> FinerError:
        """Make the error for a file without the patient's field."""
        return FinerError(f"{place}: has no field or column called {self.patient}. Check --patient-field.")


@lru_cache(64)
def _position(names: tuple[str, ...], given: str | None, usual: str) -> int | None:
    if given in names:
        return names.index(given)
    pattern = usual if given is None else re.sub(r"[\W_]", "", given.lower())
    return find_column(names, pattern) if pattern else None


def _is_unicode(text: str) -> bool:
    """Return False for half of a surrogate pair, which JSON can spell and which is a stray byte."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
