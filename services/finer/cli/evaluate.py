"""`finer evaluate`: score models on an annotated corpus, or on a node's hold-out."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from finer.cli.options import AsJson, Encoding, OnlyTypes, open_node
from finer.cli.output import show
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
    encoding: Encoding = None,
) -> None:
    """Score one or two models on a corpus or a node's hold-out: precision, recall and F1 by type."""
    if path is None and folder is None and os.environ.get("FINER_DIR"):
        folder = Path(os.environ["FINER_DIR"])
    if (path is None) == (folder is None):
        raise typer.BadParameter("give either a corpus's PATH, or --dir for a node's hold-out.")
    if not (models or folder):
        raise typer.BadParameter("name a model with --model.")
    if len(models := models or []) > 2:
        raise FinerError("--model: give it once, or twice to compare.")
    chosen = {
        name: value for name, value in (("device", device), ("precision", precision)) if value != "auto"
    }
    with refusing("", ". See finer evaluate --help."):
        options = EngineOptions.model_validate(chosen)

    from finer.evaluation import evaluate_model, listed, missed_spans, node_holdout, score_lines, score_record
    from finer_core.corpus.reading import load_corpus

    if path:
        notes = load_corpus(path, encoding).documents
    elif folder:
        home = open_node(folder)
        notes, models = node_holdout(home, models, showing_text=show_missed)
        options = home.settings.tagger.model_copy(update=chosen)  # as the gate and the tagger run it
    covered = frozenset[str]().union(*(note.types for note in notes))
    if unknown := set(types or ()) - covered:
        raise FinerError(
            f"--type: {path or 'the hold-out'} has no type {min(unknown)!r}. It has {listed(covered)}."
        )
    wanted = frozenset(types or covered)
    documents = [note.annotated_for(wanted) for note in notes]
    evaluations = [evaluate_model(model, documents, wanted, options) for model in models]
    if as_json:
        records = [score_record(evaluation, show_missed=show_missed) for evaluation in evaluations]
        print(json.dumps({"models": records}, indent=1))
        return
    lines = score_lines(evaluations)
    for evaluation in evaluations if show_missed else ():
        lines += ["", f"Missed by {evaluation.version} (position in the corpus, id, offsets, type, text):"]
        lines += [
            f"{m['position']}  {m['id']}  {m['start']}-{m['end']}  {m['type']}  {m['text']}"
            for m in missed_spans(evaluation)
        ]
    show(lines)
