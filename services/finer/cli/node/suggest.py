"""`finer node suggest`: choose notes to annotate, and write them with a model's suggestions."""

import heapq
import json
import os
import random
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finer.cli.annotating import (
    IdField,
    Match,
    PatientField,
    PlainNotes,
    TextField,
    To,
    load_model,
    without_patient_lines,
)
from finer.cli.options import AsJson, Encoding, OnlyTypes, Patients, open_node
from finer.cli.output import progress_bars, show
from finer_core.choosing.request import Request, Strategy
from finer_core.corpus.writers.outgoing import OutputFormat

if TYPE_CHECKING:
    from finer_core.choosing.suggesting import Choice

app = typer.Typer()

_USUAL = Request()
_REVIEW: dict[OutputFormat, str] = {
    "label-studio": "Paste label-config.txt into a project's labelling interface, and import tasks.json. "
    "Export the submitted tasks as JSON.",
    "brat": "Delete a note's UNREVIEWED span once the note is corrected.",
    "jsonl": 'Delete a line\'s "suggested_by" once the note is corrected.',
}


@app.command()
def suggest(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to make.")],
    path: Annotated[
        Path | None,
        typer.Argument(help="Without a node: notes without labels, as `finer backfill` reads them."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir", help="Choose from this node's unannotated notes. With no PATH, FINER_DIR does too."
        ),
    ] = None,
    to: To = "label-studio",
    count: Annotated[int, typer.Option(min=1, help="How many notes to choose.")] = _USUAL.count,
    types: OnlyTypes = None,
    by: Annotated[Strategy, typer.Option(help="Choose by the model's doubt, or at random.")] = _USUAL.by,
    sample: Annotated[
        int,
        typer.Option(
            min=1, help="Choose among this many notes, drawn at random, or --count if that is more."
        ),
    ] = _USUAL.sample,
    seed: Annotated[int, typer.Option(help="Draws the sample.")] = _USUAL.seed,
    model: Annotated[
        str | None,
        typer.Option(
            help="A release, a store or a Hugging Face token classifier. By default the served one."
        ),
    ] = None,
    annotated: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Without a node: annotations, whose notes not to choose again."),
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="PATH's: jsonl, csv, parquet or text.")
    ] = None,
    text_field: TextField = None,
    id_field: IdField = None,
    patient_field: PatientField = None,
    match: Match = None,
    patients: Patients = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Choose notes to annotate, and write them, unsealed, with the model's spans for people to correct."""
    if path is None and folder is None and os.environ.get("FINER_DIR"):
        folder = Path(os.environ["FINER_DIR"])
    if folder and any(
        (path, annotated, format, text_field, id_field, patient_field, match, patients, encoding)
    ):
        raise typer.BadParameter(
            "a node chooses from its own store: leave out PATH and the options for reading it, and add the "
            "notes with `finer node add --unannotated`."
        )

    from finer_core.corpus.writers.folder import check_vacant, write_notes

    check_vacant(out)
    request = Request(count, tuple(types or ()), by, max(sample, count), seed)
    with progress_bars("notes", every=500) as progress:
        if folder:
            from finer.node.admin.suggest import suggest_from_store

            choice = suggest_from_store(open_node(folder), model, request, out, to, progress)
        elif path and model:
            notes = PlainNotes(path, format, text_field, id_field, patient_field, match, patients, encoding)
            choice = _choose_from_files(notes, model, annotated or (), request, progress)
            write_notes(out, to, choice.notes)
        else:
            raise typer.BadParameter("give --dir for a node's notes, or else a PATH of notes and --model.")
    record = _record(choice, out, to)
    if as_json:
        print(json.dumps(record))
    else:
        show(_lines(choice, record, out, to, folder))


def _choose_from_files(
    notes: PlainNotes,
    model: str,
    annotated: Sequence[Path],
    request: Request,
    progress: Callable[[str, int | None], None],
) -> "Choice":
    from finer_core.choosing.suggesting import choose
    from finer_core.corpus.raw_documents import ReadOptions
    from finer_core.corpus.reading import stream_corpus
    from finer_core.corpus.report import Report

    engine, types = load_model(model, request.types)
    draw, options = random.Random(request.seed), ReadOptions(encoding=notes.encoding)
    sample = heapq.nsmallest(request.sample, notes, key=lambda _: draw.random())
    known = (e.document.text for path in annotated for e in stream_corpus(path, Report(), options=options))
    return choose(engine, sample, known, types, request, lambda: progress("Reading", len(sample)))


def _record(choice: "Choice", out: Path, to: OutputFormat) -> dict[str, Any]:
    from finer_core.choosing.ranking import word_count

    documents = [note.document for note in choice.notes]
    return {
        "out": str(out),
        "format": to,
        "model_version": choice.model_version,
        "types": sorted(choice.types),
        "by": choice.by,
        "read": choice.read,
        "near_duplicates": choice.near_duplicates,
        "notes": len(documents),
        "words": sum(word_count(document.text) for document in documents),
        "spans": sum(len(document.spans) for document in documents),
        "without_patient": sum(document.patient is None for document in documents),
    }


def _lines(
    choice: "Choice", record: dict[str, Any], out: Path, to: OutputFormat, folder: Path | None
) -> list[str]:
    from finer_core.corpus.writers.brat import PATIENTS

    how = "by the model's doubt" if choice.by == "doubt" else "at random"
    command = [
        "finer",
        "node",
        "add",
        "EXPORT" if to == "label-studio" else str(out),
        "--dir",
        str(folder or "NODE"),
    ]
    command += [word for name in record["types"] for word in ("--covers", name)]
    command += ["--keep-empty"] * (to == "brat")
    command += ["--patients", str(out / PATIENTS)] * (out / PATIENTS).exists()
    return [
        f"Chose {record['notes']:,} of {choice.read:,} notes {how}, and passed over "
        f"{choice.near_duplicates:,} near-duplicates.",
        f"Wrote them to {out}: {record['words']:,} words, with {record['spans']:,} spans from "
        f"{choice.model_version}.",
        "These files are NOT sealed, and `finer node forget` misses them. Delete them after the import.",
        *without_patient_lines(note.document for note in choice.notes),
        "",
        _REVIEW[to],
        f"Then: {shlex.join(command)} --dry-run",
    ]
