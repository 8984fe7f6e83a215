"""The input: which files it has, and their notes, cut into the same batches on every reading."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

from pydantic import Field

from finer.backfill.notes import Batch, Columns, Note, Quoting
from finer.backfill.omop import is_note_id
from finer.backfill.readers import delimited, jsonl, parquet, text
from finer_core.corpus.sources import streamed_source, walk
from finer_core.decoding import Guesses
from finer_core.errors import FinerError
from finer_core.records import Record, added_field

Kind = Literal["jsonl", "csv", "parquet", "text"]

_READERS = {"jsonl": jsonl.read, "csv": delimited.read, "parquet": parquet.read, "text": text.read}
_SUFFIXES: dict[str, Kind] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".txt": "text",
}
# Bounds the memory of one batch, and the work that a kill loses. A change would move stored shards' edges.
_SHARD_CHARACTERS = 2_000_000


class InputOptions(Record):
    """The options that decide which notes go into which shard."""

    input_format: Kind | None = None
    match: str | None = None
    text_field: str | None = None
    id_field: str | None = None
    shard_notes: int = Field(1000, ge=1, le=100_000)
    max_note_characters: int = Field(1_000_000, ge=1, le=50_000_000)
    encoding: str | None = added_field(None)
    quoting: Quoting = added_field("double")
    patient_field: str | None = added_field(None)
    given_spans: bool = added_field(False)
    clinical: bool = added_field(False)  # whether each note's patient is read
    numbered: bool = added_field(False)  # whether a note's id must be a whole number


@dataclass
class Survey:
    """The counts and digests from a first reading of the whole input."""

    digests: list[str] = field(default_factory=list)  # of each batch
    notes: int = 0
    unnamed: int = 0
    without_patient: int = 0
    characters: int = 0
    failures: int = 0
    first_failure: str = ""
    span_types: set[str] = field(default_factory=set)
    guesses: Guesses = field(default_factory=Guesses)


@dataclass(frozen=True)
class Archive:
    """A backfill's input, which gives the same batches of notes on every reading."""

    path: Path
    kind: Kind
    reading: InputOptions
    passed_over: int  # files of a folder that are not read

    @classmethod
    def open(cls, path: Path, reading: InputOptions) -> "Archive":
        """Find out what kind of files `path` holds, and refuse a mix or none."""
        if not path.exists():
            raise FinerError(f"{path}: no such file or folder. Check the path.")
        if not path.is_dir():
            if not path.is_file():
                raise FinerError(
                    f"{path}: a pipe or a device, which cannot be read twice. Save it to a file."
                )
            if kind := reading.input_format or _kind(path):
                return cls(path, kind, reading, 0)
            raise FinerError(
                f"{path}: its name does not say what it holds. Unpack it if it is a zip or tar archive, or "
                "give --format jsonl, csv, parquet or text."
            )
        counts = Counter(_kind_in_folder(file, reading) for file in walk(path))
        kinds = [kind for kind in counts if kind and reading.input_format in (None, kind)]
        if len(kinds) > 1:
            held = " and ".join(f"{counts[kind]:,} {kind}" for kind in sorted(kinds))
            raise FinerError(f"{path}: holds {held} files. Say which are the notes, with --format.")
        if not kinds:
            raise FinerError(
                f"{path}: none of its {counts.total():,} files is one to tag. For names that do not end in "
                f"{', '.join(_SUFFIXES)}, give both --format and --match, as in --format text --match '*'."
            )
        return cls(path, kinds[0], reading, counts.total() - counts[kinds[0]])

    def notes(self, guesses: Guesses | None = None) -> Iterator[Note]:
        """Yield every note in order, and count in `guesses` the files whose encoding was guessed."""
        given, limit = self.reading, self.reading.max_note_characters
        columns = Columns(
            given.text_field,
            given.id_field,
            given.patient_field,
            given.clinical,
            given.given_spans,
            given.quoting,
        )
        if self.kind != "jsonl" and given.given_spans:
            raise FinerError(
                f"{self.path}: --given-spans needs canonical JSONL, as `finer data convert` writes."
            )
        if self.kind == "text" and given.patient_field:
            raise FinerError(f"{self.path}: text files have no --patient-field. Export the notes as a table.")
        for file, name in self._files():
            source = streamed_source(file, self.reading.encoding)
            for note in _READERS[self.kind](source, _spelt(name), columns):
                if len(note.text) > limit:
                    yield note.failed("too_long", f"over {limit:,} characters. Raise --max-note-characters.")
                elif given.numbered and not note.error_code and not is_note_id(note.id):
                    yield note.failed(
                        "unreadable", "its id is not a whole number, as OMOP's note_id is. See --id-field."
                    )
                else:
                    yield note
            if guesses:  # a text file's name is its note's id, which no log may hold
                guesses.add(source.guess, f"a note in {self.path}" if self.kind == "text" else file)

    def batches(self, guesses: Guesses | None = None) -> Iterator[Batch]:
        """Group the notes into one batch for each shard."""
        notes: list[Note] = []
        number = characters = 0
        for note in self.notes(guesses):
            notes.append(note)
            characters += len(note.text)
            if len(notes) == self.reading.shard_notes or characters >= _SHARD_CHARACTERS:
                yield Batch(number=number, notes=tuple(notes))
                notes, number, characters = [], number + 1, 0
        if notes:
            yield Batch(number=number, notes=tuple(notes))

    def survey(self) -> Survey:
        """Read everything once, so that a broken file stops a backfill in its first minutes."""
        survey = Survey()
        for batch in self.batches(survey.guesses):
            failed = [note for note in batch.notes if note.error_code]
            survey.digests.append(batch.digest())
            survey.notes += len(batch.notes)
            survey.unnamed += sum(note.id is None and not note.error_code for note in batch.notes)
            survey.without_patient += sum(not (note.patient or note.error_code) for note in batch.notes)
            survey.characters += sum(len(note.text) for note in batch.notes)
            survey.span_types.update(type for note in batch.notes for _, _, type in note.spans)
            survey.failures += len(failed)
            if failed and not survey.first_failure:
                survey.first_failure = f"{failed[0].source}: {failed[0].error}"
        if not survey.notes:
            raise FinerError(f"{self.path}: holds no notes. Check the export.")
        if survey.failures == survey.notes:
            raise FinerError(
                f"{self.path}: none of its notes can be tagged. The first is {survey.first_failure}"
            )
        if not survey.characters:
            raise FinerError(f"{self.path}: all its notes are empty. Check the export, and --text-field.")
        return survey

    def _files(self) -> Iterator[tuple[Path, str]]:
        if not self.path.is_dir():
            yield self.path, self.path.name
            return
        for file in walk(self.path):
            if _kind_in_folder(file, self.reading) == self.kind:
                yield file, file.relative_to(self.path).as_posix()


def _kind(path: Path) -> Kind | None:
    return _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _kind_in_folder(path: Path, reading: InputOptions) -> Kind | None:
    if reading.match is None:
        return _kind(path)
    return (reading.input_format or _kind(path)) if fnmatch(path.name, reading.match) else None


def _spelt(name: str) -> str:
    """Spell out any bytes of a file's name that are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
