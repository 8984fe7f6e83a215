"""`finer evaluate`: score models on an annotated corpus, or on a node's hold-out."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from finer.cli.data import Annotators, FormatOption, KeepEmpty, Layers
from finer.cli.options import AsJson, Covers, Encoding, GivenSpans, LabelMap, OnlyTypes, RulesFile, open_node
from finer.cli.output import show
from finer.cli.reading import Reviewed, TagColumn, TagNames, TextColumn, listed, read_options
from finer_core.errors import FinerError
from finer_core.inference.options import EngineOptions
from finer_core.records import refusing

app = typer.Typer()


@app.command()
def evaluate(
    path: Annotated[
        Path | None, typer.Argument(help="An annotated corpus: a file, a folder or an archive.")
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            help="A release, a release store or a Hugging Face token classifier. One or two. With --dir, "
            "also the name of a release that the node keeps; by default the one that it serves.",
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir", help="Score on this node's hold-out instead. With no PATH, FINER_DIR does too."
        ),
    ] = None,
    types: OnlyTypes = None,
    show_missed: Annotated[
        bool, typer.Option("--missed", help="List the spans that each model missed, with their text.")
    ] = False,
    as_json: AsJson = False,
    device: Annotated[str, typer.Option(help="Where to run: auto, cuda or cpu.")] = "auto",
    precision: Annotated[str, typer.Option(help="Number format: auto, fp32, fp16 or int8.")] = "auto",
    assertions: Annotated[
        bool, typer.Option("--assertions", help="Also score assertion, against the spans' attributes.")
    ] = False,
    concepts: Annotated[
        bool, typer.Option("--concepts", help="Also score the best concept, against the spans' codes.")
    ] = False,
    identifiers: Annotated[
        bool,
        typer.Option(
            "--identifiers",
            help="Also report the share of spans that redaction fully hides. With no model, by rules alone.",
        ),
    ] = False,
    given_spans: GivenSpans = False,
    rules: RulesFile = None,
    covers: Covers = None,
    label_map: LabelMap = None,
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
    """Score one or two models on a corpus or a node's hold-out: precision, recall and F1 by type."""
    if path is None and folder is None and os.environ.get("FINER_DIR"):
        folder = Path(os.environ["FINER_DIR"])
    if (path is None) == (folder is None):
        raise typer.BadParameter("give either a corpus's PATH, or --dir for a node's hold-out.")
    if folder and (covers or label_map or given_spans):
        raise typer.BadParameter("--covers, --map and --given-spans go with a corpus's PATH.")
    if given_spans and (models or identifiers or not (assertions or concepts)):
        raise typer.BadParameter(
            "--given-spans scores --assertions and --concepts, with no --model and no --identifiers."
        )
    if not (models or folder or given_spans or (identifiers and not (assertions or concepts))):
        raise typer.BadParameter("name a model with --model.")
    if rules and not (assertions or concepts or identifiers):
        raise typer.BadParameter("--rules goes with --assertions, --concepts or --identifiers.")
    if len(models := models or []) > 2:
        raise FinerError("--model: give it once, or twice to compare.")
    chosen = {
        name: value for name, value in (("device", device), ("precision", precision)) if value != "auto"
    }
    with refusing("", ". See finer evaluate --help."):
        options = EngineOptions.model_validate(chosen)

    from finer.evaluation.clinical import check_scorable
    from finer.evaluation.report import evaluate_all, report_lines, report_record
    from finer.evaluation.spans import listed as named
    from finer.evaluation.spans import node_holdout
    from finer_core.clinical.rules import Site
    from finer_core.corpus.selection import load_selected
    from finer_core.inference.pipeline import TagOptions

    types = types or []
    if path:
        reading = read_options(
            format, annotators, layers, keep_empty, encoding, text_column, tag_column, tag_names, reviewed
        )
        notes = load_selected(path, label_map=label_map, covers=listed(covers), options=reading).documents
    elif folder:
        home = open_node(folder)
        notes, models = node_holdout(home, models, showing_text=show_missed)
        options = home.settings.tagger.model_copy(update=chosen)  # as the gate and the tagger run it
        types = [home.type_names.keys_by_name().get(name, name) for name in types]
    covered = frozenset[str]().union(*(note.types for note in notes))
    if unknown := set(types) - covered:
        raise FinerError(
            f"--type: {path or 'the hold-out'} has no type {min(unknown)!r}. It has {named(covered)}."
        )
    wanted = frozenset(types or covered)
    documents = [note.annotated_for(wanted) for note in notes]
    asked = TagOptions(assertions=assertions, concepts=concepts, identifiers=identifiers)
    check_scorable(documents, asked, site := Site.load(rules, None))
    results = evaluate_all(models, documents, wanted, options, asked, site, given_spans=given_spans)
    if as_json:
        print(json.dumps(report_record(results, show_missed=show_missed), indent=1))
    else:
        show(report_lines(results, show_missed=show_missed))
