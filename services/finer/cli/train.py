"""`finer train`: train on one machine, with no federation."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli.data import Annotators, FormatOption, KeepEmpty, Layers, findings_lines
from finer.cli.options import (
    DEFAULT_ENCODER,
    Covers,
    Encoding,
    LabelMap,
    LookAlikes,
    Patients,
    RecipeSettings,
    open_node,
    recipe_values,
)
from finer.cli.output import progress_bars, say, show
from finer.cli.reading import Reviewed, TagColumn, TagNames, TextColumn, listed, read_options
from finer_core.errors import FinerError
from finer_core.inference.options import DeviceChoice, EngineOptions
from finer_core.records import refusing
from finer_core.weights.recipe import Recipe, for_a_new_model

if TYPE_CHECKING:
    from finer.alone.notes import Notes
    from finer.alone.trained import Trained
    from finer.node.storage.directory import NodeDirectory
    from finer_core.release.manifest import Release
    from finer_core.release.store import ReleaseStore
    from finer_core.text.spans import Document

app = typer.Typer()

_SHAPE = ("frozen_layers", "lora_rank", "keep_head")
_REFUSED = 3  # apart from 1, so that a script can tell a verdict from a failure


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="STORE", help="The release store. Give it again to go on.")],
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Annotation files, folders or archives.")
    ] = None,
    folder: Annotated[Path | None, typer.Option("--dir", help="Use this node's examples instead.")] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help=f"The base model: a hub name or a folder. The store's, the node's, or {DEFAULT_ENCODER}."
        ),
    ] = None,
    unannotated: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Notes without labels, as `finer backfill` reads them."),
    ] = None,
    text_field: Annotated[str | None, typer.Option(help="Their field or column with the note.")] = None,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Labels them: a release, a store or a Hugging Face token classifier."
        ),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Times to run the recipe's epochs.")] = 4,
    settings: RecipeSettings = None,
    device: Annotated[DeviceChoice, typer.Option(help="Where to train and to score.")] = "auto",
    covers: Covers = None,
    label_map: LabelMap = None,
    patients: Patients = None,
    look_alikes: LookAlikes = None,
    format: FormatOption = None,
    annotators: Annotators = None,
    layers: Layers = None,
    keep_empty: KeepEmpty = False,
    encoding: Encoding = None,
    text_column: TextColumn = None,
    tag_column: TagColumn = None,
    tag_names: TagNames = None,
    reviewed: Reviewed = False,
) -> None:
    """Train a tagger on this machine, into a store that `finer serve` follows. Run it again to add types."""
    if paths and folder:
        raise typer.BadParameter("give annotations, or --dir for a node's, and not both.")
    if not (paths or folder or unannotated):
        raise typer.BadParameter("give annotations, --dir, or --unannotated with --teacher.")
    if teacher and not unannotated:
        raise typer.BadParameter("--teacher needs notes to label: give --unannotated.")
    with refusing("--set: ", "."):
        recipe = Recipe(**recipe_values(settings or []))

    from finer.alone.notes import MAX_CHARACTERS, Notes, passing_store, read_unannotated
    from finer.alone.trained import add_release, lock_of
    from finer.backfill.archive import InputOptions
    from finer.node.annotations.importer import import_annotations
    from finer_core.corpus.catalogued import own_catalogue
    from finer_core.files import locked
    from finer_core.release.store import ReleaseStore

    home, store = open_node(folder) if folder else None, ReleaseStore(out)
    options = home.settings.tagger if home and device == "auto" else EngineOptions(device=device)
    covered = listed(covers)
    with locked(lock_of(out), busy=f"{out}: another run is training into it. Wait for that to end."):
        served = store.current()
        start = _start(served, encoder, recipe, home)
        recipe = _for_model(recipe, start)
        notes = Notes.of(home.examples) if home else Notes()
        if paths:
            reading = read_options(
                format, annotators, layers, keep_empty, encoding, text_column, tag_column, tag_names, reviewed
            )
            known = start.model.labels.types
            catalogue = own_catalogue(
                paths, known, label_map, reading, covered=covered, max_characters=MAX_CHARACTERS
            )
            with passing_store() as examples:
                imported, _ = import_annotations(
                    paths,
                    examples,
                    catalogue=catalogue,
                    covers=covered,
                    label_map=label_map,
                    patients=patients,
                    options=reading,
                    look_alikes=look_alikes,
                )
                notes = Notes.of(examples)
            show(findings_lines(imported.report))
            if imported.without_patient:
                say("Some notes name no patient, so scores may be too high. --patients prevents that.")
        annotated = bool(paths or home)
        if unannotated:
            if not (teacher or start.model.labels.types):
                raise FinerError("--unannotated: nothing can label them in a first run. Give --teacher.")
            more = read_unannotated(unannotated, InputOptions(text_field=text_field, encoding=encoding))
            notes = _with_unannotated(notes, more, teacher, covered, options, annotated=annotated)
        if not notes.types:
            raise FinerError(
                f"none of the {len(notes.training):,} training notes has a mention, and "
                f"{len(notes.holdout):,} are held out. Add more annotated notes."
            )
        sides = f"{len(notes.training):,} notes, with {len(notes.holdout):,} held out"
        say(f"Training on {sides}, for {', '.join(notes.types)}.")
        if home:
            home.audit().append("trained_alone", notes=len(notes.training))
        trained = _train(start, notes, recipe, rounds, device)
        release = add_release(store, trained, task=served.manifest.task + 1 if served else 1)
        passed = _judge(store, release, notes, options, measured=annotated)
        if home and (joint := home.releases.current()):
            both = f"--model {joint.version} --model {release.folder}"
            say(f"To compare it with the federation's: finer evaluate --dir {folder} {both}")
    say("This model can memorise notes, and no privacy budget or `forget` reaches it. Guard it like them.")
    if not passed:
        raise typer.Exit(_REFUSED)


def _start(
    served: "Release | None", encoder: str | None, recipe: Recipe, home: "NodeDirectory | None"
) -> "Trained":
    """Return the store's promoted model, or else a first one."""
    from finer.alone.trained import Trained, open_base, read_trained
    from finer.node.remote.base_model import local_base_model
    from finer_core.weights.model import initial_model

    if served:
        if fixed := recipe.model_fields_set.intersection(_SHAPE):
            say(f"The store's first run fixed {', '.join(sorted(fixed))}, so this run's value is not used.")
        return read_trained(served, encoder)
    if home and not encoder:
        local = local_base_model(home)
        encoder = str(local.folder) if local else home.charter.encoder.name
    name, base = open_base(encoder or DEFAULT_ENCODER)
    return Trained(name, base, initial_model(base, recipe))


def _for_model(recipe: Recipe, start: "Trained") -> Recipe:
    """Fill in the windows and the rate. The store's first run fixed whether there are adapters."""
    from finer_core.weights.model import lora_rank

    recipe = recipe.model_copy(update={"lora_rank": lora_rank(start.model)})
    return for_a_new_model(recipe, width=start.base.hidden_size)


def _with_unannotated(
    notes: "Notes",
    more: Sequence["Document"],
    teacher: str | None,
    covered: Sequence[str],
    options: EngineOptions,
    *,
    annotated: bool,
) -> "Notes":
    """Add unannotated notes, labelled by `teacher` if there is one. With no others, a tenth are held out."""
    from finer.alone.notes import divided, labelled_by
    from finer_core.export.resolve import resolve_release
    from finer_core.inference.loading import load_engine

    if teacher:
        release = resolve_release(teacher)
        if not (types := [name for name in release.types if not covered or name in covered]):
            raise FinerError(f"--covers: {teacher} has none of those. It finds {', '.join(release.types)}.")
        say(f"{release.version} labels {len(more):,} notes.")
        more = labelled_by(load_engine(release, options), more, types)
    return notes.with_unannotated(more) if annotated else divided(more)


def _train(start: "Trained", notes: "Notes", recipe: Recipe, rounds: int, device: str) -> "Trained":
    from finer.alone import training

    def on_round(number: int, loss: float) -> None:
        say(f"Round {number} of {rounds}: loss {loss:.4f}")

    with progress_bars("steps", every=500) as on_step:
        return training.train(
            start, notes, recipe, rounds=rounds, device=device, on_step=on_step, on_round=on_round
        )


def _judge(
    store: "ReleaseStore", release: "Release", notes: "Notes", options: EngineOptions, *, measured: bool
) -> bool:
    """Print the gate's checks, and promote the release if it passes. `measured` scores are on annotations."""
    from finer.alone.gate import gate
    from finer.runtime.terminal import table

    judgement = gate(store, release, notes, options)
    grid: list[list[object]] = [["type", "spans", "prec.", "recall", "F1", "F1 before", "gate"]]
    for check in (*judgement.checks, judgement.overall):
        now, before = check.counts, check.best
        figures = (now.precision, now.recall, now.f1, before.f1 if before else None)
        cells = ("-" if figure is None or not now.support else f"{figure:.1f}" for figure in figures)
        grid.append([check.type, now.support, *cells, check.status])
    show(
        [
            "",
            "On the hold-out:" if measured else "Against the teacher, on the hold-out:",
            *table(grid, "<>>>>><"),
            "",
        ]
    )
    if measured:
        store.record_scores(release.version, {c.type: c.counts for c in judgement.checks if c.counts.support})
    if any(check.status == "failed" for check in (*judgement.checks, judgement.overall)):
        say(
            f"The gate REFUSED release {release.version}, so the store serves what it did before.",
            f"Try more notes or more --rounds. `finer serve --model {release.folder}` serves it anyway.",
        )
        return False
    store.promote(release.version)
    store.prune(keep=3)
    doubt = " UNVERIFIED, as too few mentions were there to tell" * (judgement.overall.status == "unverified")
    say(f"Release {release.version} is promoted{doubt}. Next: finer serve --model {store.folder}")
    return True
