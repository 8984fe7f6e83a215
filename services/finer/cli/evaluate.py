"""`finer evaluate`: score models on an annotated corpus."""

import json
from pathlib import Path
from typing import Annotated

import typer

from finer.cli.options import AsJson, Encoding, OnlyTypes
from finer.cli.output import show
from finer_core.errors import FinerError
from finer_core.inference.options import EngineOptions
from finer_core.records import refusing

app = typer.Typer()


@app.command()
def evaluate(
    path: Annotated[Path, typer.Argument(help="An annotated corpus: a file, a folder or an archive.")],
    models: Annotated[
        list[str],
        typer.Option(
            "--model", help="A release, a release store or a Hugging Face token classifier. One or two."
        ),
    ],
    types: OnlyTypes = None,
    show_missed: Annotated[
        bool, typer.Option("--missed", help="List the spans that each model missed, with their text.")
    ] = False,
    as_json: AsJson = False,
    device: Annotated[str, typer.Option(help="Where to run: auto, cuda or cpu.")] = "auto",
    precision: Annotated[str, typer.Option(help="Number format: auto, fp32, fp16 or int8.")] = "auto",
    encoding: Encoding = None,
) -> None:
    """Score one or two models on a corpus: precision, recall and F1 by type, on exact spans."""
    if len(models) > 2:
        raise FinerError("--model: give it once, or twice to compare.")
    with refusing("", ". See finer evaluate --help."):
        options = EngineOptions.model_validate({"device": device, "precision": precision})

    from finer.evaluation import evaluate_model, listed, missed_spans, score_lines, score_record
    from finer_core.corpus.reading import load_corpus

    corpus = load_corpus(path, encoding)
    if unknown := set(types or ()) - corpus.types:
        raise FinerError(f"--type: {path} has no type {min(unknown)!r}. It has {listed(corpus.types)}.")
    wanted = frozenset(types or corpus.types)
    documents = [document.annotated_for(wanted) for document in corpus.documents]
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
