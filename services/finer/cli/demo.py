"""`finer demo`: run a small federation on loopback."""

from pathlib import Path
from typing import Annotated

import typer

from finer.cli.options import Encoding
from finer_core.errors import FinerError

app = typer.Typer()


@app.command()
def demo(
    train: Annotated[Path | None, typer.Option(help="A corpus to learn, instead of synthetic notes.")] = None,
    test: Annotated[Path | None, typer.Option(help="The corpus to score on; needed with --train.")] = None,
    folder: Annotated[
        Path, typer.Option("--dir", help="Where its files go. An earlier demo's files there are replaced.")
    ] = Path("finer-demo"),
    encoder: Annotated[
        str, typer.Option(help="The base model: a hub name or a folder.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    keep: Annotated[bool, typer.Option("--keep", help="Leave the federation up until Ctrl-C.")] = False,
    encoding: Encoding = None,
) -> None:
    """Run a real federation on loopback: hospitals learn two tasks together, and serve the model."""
    from finer.demo.run import run_demo
    from finer.demo.scenario import corpus_scenario, synthetic_scenario
    from finer.runtime.extras import require_node_packages

    if (train is None) != (test is None):
        raise FinerError("--train and --test go together. Give both, or neither for synthetic notes.")
    require_node_packages()
    scenario = corpus_scenario(train, test, encoding) if train and test else synthetic_scenario()
    run_demo(scenario, folder, encoder=encoder, keep=keep)
