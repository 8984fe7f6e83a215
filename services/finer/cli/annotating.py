"""What `finer node suggest` and `finer data convert` share: reading plain notes, and writing for a tool."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli.output import show
from finer_core.corpus.writers.outgoing import Outgoing, OutputFormat
from finer_core.records import refusing
from finer_core.text.spans import Document

if TYPE_CHECKING:
    from finer_core.inference.engine import Engine

To = Annotated[OutputFormat, typer.Option("--to", help="The format to write.")]
OutFolder = Annotated[
    Path | None,
    typer.Option("--out", metavar="FOLDER", help="The folder to make. Without it, JSONL on standard output."),
]
SuggestingModel = Annotated[
    str | None,
    typer.Option(
        "--model",
        help="Read PATH as notes without labels, and write this model's spans as suggestions: a release, a "
        "release store or a Hugging Face token classifier.",
    ),
]
TextField = Annotated[str | None, typer.Option(help="The field or column with a note without labels.")]
IdField = Annotated[str | None, typer.Option(help="The field or column with its id.")]
PatientField = Annotated[str | None, typer.Option(help="The field or column with its patient.")]
Match = Annotated[str | None, typer.Option(metavar="PATTERN", help="The names of its files, in a folder.")]


@dataclass(frozen=True, slots=True)
class PlainNotes:
    """Notes without labels at `path`, with the options by which `finer backfill` reads them."""

    path: Path
    format: str | None = None
    text_field: str | None = None
    id_field: str | None = None
    patient_field: str | None = None
    match: str | None = None
    patients: Path | None = None
    encoding: str | None = None

    def __iter__(self) -> Iterator[Document]:
        from finer.backfill.archive import InputOptions
        from finer.backfill.documents import read_documents
        from finer_core.corpus.patients import PatientList

        given = {name: getattr(self, name) for name in ("match", "text_field", "id_field", "encoding")}
        with refusing("--format, for notes without labels: ", "."):
            reading = InputOptions.model_validate(given | {"input_format": self.format})
        patients = PatientList(self.patients, self.encoding) if self.patients else None
        for note, place in read_documents(self.path, reading, patient_field=self.patient_field):
            yield patients.assign(note, place=place) if patients else note


def load_model(model: str, types: Sequence[str]) -> tuple["Engine", frozenset[str]]:
    """Load a `--model`, and check the `--type`s against it. None means all of its types."""
    from finer_core.choosing.suggesting import wanted_types
    from finer_core.export.resolve import resolve_release
    from finer_core.inference.loading import load_engine
    from finer_core.inference.options import EngineOptions

    wanted = wanted_types(release := resolve_release(model), types)
    return load_engine(release, EngineOptions()), wanted


def pre_annotated(notes: PlainNotes, model: str, types: Sequence[str] | None) -> Iterator[Outgoing]:
    """Yield every note with the model's suggestions. A first reading finds any fault in the files."""
    from finer_core.choosing.suggesting import pre_annotate

    show(without_patient_lines(notes), err=True)
    engine, wanted = load_model(model, types or ())
    yield from pre_annotate(engine, notes, wanted)


def check_destination(to: OutputFormat, out: Path | None) -> None:
    """Refuse, before any note is read, a place where `write_out` could not write."""
    from finer_core.corpus.writers.folder import check_vacant

    if out:
        check_vacant(out)
    elif to != "jsonl":
        raise typer.BadParameter(f"--to {to} writes several files: name a folder with --out.")


def write_out(notes: Iterable[Outgoing], to: OutputFormat, out: Path | None) -> None:
    """Write notes into the new folder `out`, or without one as JSONL on standard output."""
    from finer_core.corpus.writers import jsonl
    from finer_core.corpus.writers.folder import write_notes

    if out:
        write_notes(out, to, notes)
    else:
        sys.stdout.buffer.writelines(map(jsonl.line, notes))
        sys.stdout.buffer.flush()


def without_patient_lines(notes: Iterable[Document]) -> list[str]:
    """Warn of the notes that name no patient, if there are any."""
    count = sum(note.patient is None for note in notes)
    warning = (
        f"{count:,} notes name no patient, so they may be a held-out patient's. Give patients with "
        "--patient-field or --patients."
    )
    return [warning] if count else []
