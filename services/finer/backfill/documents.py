"""An archive's notes as documents that cover no type, for training."""

from collections.abc import Iterator
from pathlib import Path

from finer.backfill.archive import Archive, InputOptions
from finer_core.corpus.patients import check_patient
from finer_core.errors import FinerError
from finer_core.text.spans import Document


def read_documents(
    path: Path, reading: InputOptions, *, patient_field: str | None = None
) -> Iterator[tuple[Document, str]]:
    """Yield each note that has text, with its place. Raises FinerError if one is unreadable."""
    archive = Archive.open(
        path, reading.model_copy(update={"patient_field": patient_field, "clinical": True})
    )
    if archive.kind == "text" and patient_field:
        raise FinerError(f"{path}: text files have no --patient-field. Give --patients instead.")
    found = False
    for note in archive.notes():
        place = f"{path}: {note.source}"
        if note.error_code == "too_long":
            raise FinerError(f"{place}: has over {reading.max_note_characters:,} characters. Divide it.")
        if note.error_code not in (None, "no_text"):
            raise FinerError(f"{place}: {note.error} Mend that note, or take it out.")
        if not note.text.strip():
            continue
        if note.patient:
            check_patient(note.patient, place)
        elif patient_field:
            raise FinerError(f"{place}: its --patient-field is empty. Fill it in, or use --patients.")
        # As brat and i2b2 name a note, so that one id forgets both copies.
        name = Path(note.source.removesuffix(".gz")).stem if archive.kind == "text" else note.id or ""
        found = True
        yield Document(name, note.text, (), frozenset(), note.patient), place
    if not found:
        raise FinerError(f"{path}: holds no text. Check the export, and --text-field.")
