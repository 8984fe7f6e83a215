"""`finer backfill`: tag an archive of notes without a server."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from finer.cli.options import AsJson, Encoding, Mask, MinScore, OnlyTypes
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
    model: Annotated[
        str, typer.Option(help="A release, a release store, or a Hugging Face token classifier.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to write. Give it again to resume.")],
    input_format: Annotated[
        Literal["jsonl", "csv", "parquet", "text"] | None,
        typer.Option("--format", help="What the files hold, if their names do not say."),
    ] = None,
    match: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="In a folder, read only files with such names.")
    ] = None,
    text_field: Annotated[str | None, typer.Option(help="The field or column with the note.")] = None,
    id_field: Annotated[str | None, typer.Option(help="The field or column with its id.")] = None,
    encoding: Encoding = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Also write each note with a type in place of each entity.")
    ] = False,
    mask: Mask = False,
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
    from finer.backfill.output import Output
    from finer.backfill.runners import LocalRunner
    from finer_core.inference.pipeline import TagOptions

    if workers and not ray:
        raise FinerError("--workers is for a Ray cluster. On one machine, set --threads.")
    output = Output(out)
    job = partial(
        run.backfill,
        source,
        output,
        model=model,
        reading=InputOptions(
            input_format=input_format,
            match=match,
            text_field=text_field,
            id_field=id_field,
            encoding=encoding,
            shard_notes=shard_notes,
            max_note_characters=max_note_characters,
        ),
        wanted=TagOptions(
            types=tuple(sorted(set(types or ()))),
            min_score=min_score,
            offset_unit=offset_unit,
            redaction="mask" if mask else "placeholder" if redact else None,
        ),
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
        say(f"Notes tagged: {summary.tagged:,}, with {summary.entities:,} entities, in {output.shards}.")
        if summary.failed:
            say(f"Notes not tagged: {summary.failed:,}. {output.failures} says which and why.")
    if summary.failed:
        raise typer.Exit(_SOME_FAILED)
