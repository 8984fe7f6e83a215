"""`finer steward public-start`: train the tagger that a federation goes on from."""

from pathlib import Path
from typing import Annotated

import typer

from finer.cli.options import DEFAULT_ENCODER, Encoding, LabelMap, RecipeSettings, recipe_values
from finer.cli.output import say
from finer_core.errors import FinerError
from finer_core.records import refusing
from finer_core.weights.recipe import Recipe, for_a_new_model

app = typer.Typer()

_MAX_CHARACTERS = 100_000_000


@app.command("public-start")
def public_start(
    corpora: Annotated[
        list[Path], typer.Argument(metavar="CORPUS...", help="Annotated text that anyone may read.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to make, for `finer steward init --encoder`.")],
    types: Annotated[list[str], typer.Option("--type", help="An entity type; repeat for each.")],
    encoder: Annotated[
        str, typer.Option(help="The model to train: a hub name or a folder.")
    ] = DEFAULT_ENCODER,
    label_map: LabelMap = None,
    settings: RecipeSettings = None,
    device: Annotated[str, typer.Option(help="Where to run: auto, cuda or cpu.")] = "auto",
    encoding: Encoding = None,
) -> None:
    """Train a tagger on public text, for a new federation to go on from. Epsilon does not cover that text."""
    from finer_core.corpus.catalogued import read_catalogued
    from finer_core.weights.classifier import check_vacant, write_classifier

    with refusing("--set: ", "."):
        recipe = Recipe(**recipe_values(settings or []))
    check_vacant(out)
    types = list(dict.fromkeys(types))
    documents = [
        document
        for corpus in corpora
        for document in read_catalogued(corpus, types, label_map, encoding, max_characters=_MAX_CHARACTERS)
    ]
    if unseen := set(types).difference(span.type for document in documents for span in document.spans):
        raise FinerError(
            f"--type {min(unseen)}: no corpus mentions it. Leave it out here; sites can teach it later."
        )

    from finer_core.learning.trainer import LocalTrainer
    from finer_core.weights.checkpoint import open_checkpoint
    from finer_core.weights.model import Model, initial_model, with_types

    base = open_checkpoint(encoder)
    recipe = for_a_new_model(recipe, width=base.hidden_size)
    model = with_types(initial_model(base, recipe), types)
    say(f"Training on {len(documents):,} documents.")
    tensors = LocalTrainer(base, device=device).train(
        documents, model=model, teacher=None, recipe=recipe, seed=0
    )
    write_classifier(out, base, Model(model.labels, tensors, windows=recipe.windows), public_start=True)
    say(
        f"Wrote {out}, which finds {', '.join(model.labels.types)}. `finer evaluate` scores it.",
        f"Next: `finer steward init --encoder {out}`, with these types among the charter's.",
    )
