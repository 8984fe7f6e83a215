"""An archive's notes as documents that cover no type, for training."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

from finer.backfill.archive import Archive, InputOptions
from finer.backfill.notes import Note
from finer_core.corpus.patients import check_patient
from finer_core.errors import FinerError
from finer_core.text.spans import Document


def read_documents(
    path: Path, reading: InputOptions, *, patient_field: str | None = None
) -> Iterator[tuple[Document, str]]:
    """Yield each note that has text, with its place. Raises FinerError if one is unreadable."""
    archive = Archive.open(path, reading)
    owners = _patients(archive, patient_field) if patient_field else repeat(None)
    found = False
    for note, owner in zip(archive.notes(), owners, strict=False):
        place = f"{path}: {note.source}"
        if note.error_code == "too_long":
            raise FinerError(f"{place}: has over {reading.max_note_characters:,} characters. Divide it.")
        if note.error_code not in (None, "no_text"):
            raise FinerError(f"{place}: {note.error} Mend that note, or take it out.")
        if not note.text.strip():
            continue
        if owner:
            if not owner.id:
                raise FinerError(f"{place}: its --patient-field is empty. Fill it in, or use --patients.")
            check_patient(owner.id, place)
        elif note.patient:
            check_patient(note.patient, place)
        # As brat and i2b2 name a note, so that one id forgets both copies.
        name = Path(note.source.removesuffix(".gz")).stem if archive.kind == "text" else note.id or ""
        found = True
        yield Document(name, note.text, (), frozenset(), owner.id if owner else note.patient), place
    if not found:
        raise FinerError(f"{path}: holds no text. Check the export, and --text-field.")


def _patients(archive: Archive, field: str) -> Iterator[Note]:
    """Read the archive a second time, with each note's patient in place of its id."""
    if archive.kind == "text":
        raise FinerError(f"{archive.path}: text files have no --patient-field. Give --patients instead.")
    try:
        yield from Archive.open(archive.path, archive.reading.model_copy(update={"id_field": field})).notes()
    except FinerError as error:
        raise FinerError(str(error).replace("--id-field", "--patient-field")) from None
