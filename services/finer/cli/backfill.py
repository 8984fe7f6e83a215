"""`finer backfill`: tag an archive of notes without a server."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from finer.cli.options import (
    AsJson,
    Assertions,
    Concepts,
    Encoding,
    GivenSpans,
    Identifiers,
    Mask,
    MinScore,
    OnlyTypes,
    RulesFile,
    Surrogates,
)
from finer.cli.output import say
from finer_core.errors import FinerError
from finer_core.inference.options import DeviceChoice, EngineOptions, PrecisionChoice

app = typer.Typer()

_SOME_FAILED = 3  # apart from 1, so that a script can tell a finished backfill from one to run again


@app.command()
def backfill(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A JSONL, CSV or Parquet file, or a folder of those or of text."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder to write. Give it again to resume.")],
    model: Annotated[
        str | None, typer.Option(help="A release, a release store, or a Hugging Face token classifier.")
    ] = None,
    input_format: Annotated[
        Literal["jsonl", "csv", "parquet", "text"] | None,
        typer.Option("--format", help="What the files hold, if their names do not say."),
    ] = None,
    match: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="In a folder, read only files with such names.")
    ] = None,
    text_field: Annotated[str | None, typer.Option(help="The field or column with the note.")] = None,
    id_field: Annotated[str | None, typer.Option(help="The field or column with its id.")] = None,
    patient_field: Annotated[str | None, typer.Option(help="The field or column with its patient.")] = None,
    quoting: Annotated[
        Literal["double", "backslash", "single", "none"],
        typer.Option(help="How a CSV file quotes its cells."),
    ] = "double",
    encoding: Encoding = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Also write each note with a type in place of each entity.")
    ] = False,
    mask: Mask = False,
    surrogates: Surrogates = False,
    assertions: Assertions = False,
    concepts: Concepts = False,
    identifiers: Identifiers = False,
    given_spans: GivenSpans = False,
    rules: RulesFile = None,
    surrogate_key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="32 or more random bytes, which settle surrogates and date shifts."
        ),
    ] = None,
    form: Annotated[
        Literal["jsonl", "fhir", "omop"],
        typer.Option("--output", help="Write JSONL, FHIR R4 or OMOP's NOTE_NLP."),
    ] = "jsonl",
    snippets: Annotated[
        bool, typer.Option("--snippets", help="For OMOP: also write the text around each entity.")
    ] = False,
    first_id: Annotated[int, typer.Option(min=1, help="For OMOP: the first row's note_nlp_id.")] = 1,
    types: OnlyTypes = None,
    min_score: MinScore = 0,
    offset_unit: Annotated[
        Literal["code_points", "utf16", "utf8"], typer.Option(help="What offsets count.")
    ] = "code_points",
    shard_notes: Annotated[int, typer.Option(min=1, max=100_000, help="The most notes in a shard.")] = 1000,
    max_note_characters: Annotated[
        int, typer.Option(min=1, max=50_000_000, help="The longest note to tag; longer ones fail.")
    ] = 1_000_000,
    retag_changed: Annotated[
        bool, typer.Option("--retag-changed", help="Replace the shards whose notes have changed since.")
    ] = False,
    device: Annotated[DeviceChoice, typer.Option(help="Where to tag. cuda never falls back.")] = "auto",
    precision: Annotated[
        PrecisionChoice, typer.Option(help="Number format: fp16 is for a GPU, and int8 for a CPU.")
    ] = "auto",
    threads: Annotated[
        int,
        typer.Option(min=0, max=1024, help="CPU threads. 0 means every core, or one for each Ray worker."),
    ] = 0,
    text_workers: Annotated[
        int,
        typer.Option(
            min=0, max=64, help="Processes that split and decode notes, so that more cores feed a GPU."
        ),
    ] = 0,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Tag on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="The most Ray workers. By default, as many as fit now.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tag an archive of notes with one model version. Run it again to resume."""
    from finer.backfill import run
    from finer.backfill.archive import InputOptions
    from finer.backfill.lines import Work
    from finer.backfill.output import Output
    from finer.backfill.runners import LocalRunner
    from finer_core.clinical.rules import Site
    from finer_core.inference.pipeline import TagOptions

    if workers and not ray:
        raise FinerError("--workers is for a Ray cluster. On one machine, set --threads.")
    if not (model or given_spans):
        raise typer.BadParameter("name a model with --model.")
    if given_spans and ray:
        raise FinerError("--given-spans runs no model, and so not on Ray. Leave --ray out.")
    coded = form != "jsonl"
    if coded and (redact or mask or surrogates or offset_unit != "code_points"):
        raise FinerError(
            f"--output {form} points into the notes as they are, in code points. Redact in another run."
        )
    if form != "omop" and (snippets or first_id != 1):
        raise FinerError("--snippets and --first-id are for --output omop.")
    wanted = TagOptions(
        types=tuple(sorted(set(types or ()))),
        min_score=min_score,
        offset_unit=offset_unit,
        redaction="mask" if mask else "placeholder" if redact else None,
        assertions=assertions or coded,
        concepts=concepts or coded,
        identifiers=identifiers,
        surrogates=surrogates,
    )
    if (rules or patient_field) and not wanted.clinical:
        raise FinerError(
            "--rules and --patient-field go with --assertions, --concepts, --identifiers or --surrogates."
        )
    output = Output(out, form)
    job = partial(
        run.backfill,
        source,
        output,
        model=model or "",
        reading=InputOptions(
            input_format=input_format,
            match=match,
            text_field=text_field,
            id_field=id_field,
            encoding=encoding,
            shard_notes=shard_notes,
            max_note_characters=max_note_characters,
            quoting=quoting,
            patient_field=patient_field,
            given_spans=given_spans,
            clinical=wanted.clinical,
            numbered=form == "omop",
        ),
        work=Work(wanted, form, snippets),
        site=Site.load(rules, surrogate_key),
        first_id=first_id,
        options=EngineOptions(device=device, precision=precision, threads=threads),
        retag_changed=retag_changed,
    )
    if ray:
        from finer.backfill.ray_runner import RayRunner, connected

        with connected(ray):
            summary = job(start=partial(RayRunner, workers=workers, text_workers=text_workers))
    else:
        summary = job(start=partial(LocalRunner, text_workers=text_workers))
    if as_json:
        print(summary.encode().decode())
    else:
        place = output.table if form == "omop" else output.shards
        say(f"Notes tagged: {summary.tagged:,}, with {summary.entities:,} entities, in {place}.")
        if summary.failed:
            say(f"Notes not tagged: {summary.failed:,}. {output.failures} says which and why.")
    if summary.failed:
        raise typer.Exit(_SOME_FAILED)
