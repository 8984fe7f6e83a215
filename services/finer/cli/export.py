"""`finer export`: write a model as a Hugging Face token classifier."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from finer.cli.options import open_node
from finer.cli.output import say
from finer_core.errors import FinerError

if TYPE_CHECKING:
    from finer.node.storage.directory import NodeDirectory
    from finer_core.weights.checkpoint import BaseCheckpoint
    from finer_core.weights.model import Model

app = typer.Typer()


@app.command()
def export(
    out: Annotated[Path, typer.Option(help="The folder to make.")],
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[STORE]", help="A store of `finer train`, or one of its releases."),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Export the model that this node serves instead.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(help="The store's base model, if that has moved.")] = None,
) -> None:
    """Write a model as a folder that transformers loads. A model can memorise notes, so guard it."""
    if (source is None) == (folder is None):
        raise typer.BadParameter("give either a STORE, or --dir for a node's model.")

    from finer.alone.trained import read_trained
    from finer_core.export.resolve import stored_release
    from finer_core.weights.classifier import check_vacant, write_classifier

    check_vacant(out)
    if folder:
        base, model = _served(open_node(folder))
    elif source and (release := stored_release(source)):
        trained = read_trained(release, encoder)
        base, model = trained.base, trained.model
    else:
        raise FinerError(f"{source}: is neither a release nor a release store. Check the path.")
    write_classifier(out, base, model)
    types = [name for name in model.labels.types if name not in model.folded]
    say(
        f"Wrote {out}, which finds {', '.join(types)}.",
        "WARNING: a model can memorise the notes that it was trained on, names included. Share it only with "
        "those who may read them, unless every one was trained on under a privacy budget.",
    )


def _served(home: "NodeDirectory") -> tuple["BaseCheckpoint", "Model"]:
    """Read the served model from the node's own copies, and audit that it leaves."""
    from finer.node.remote.base_model import local_base_model
    from finer.node.remote.model_cache import ModelCache

    def no_copy() -> NoReturn:
        raise FinerError(f"{home.folder}: has no whole copy of that model. Try again after the next round.")

    served = home.journal.serving.state().current
    if not served or not (report := home.journal.gate.report(served)):
        raise FinerError(f"{home.folder}: serves no model of the federation yet. Wait for a round.")
    base = local_base_model(home) or no_copy()
    model = ModelCache(home, base, no_copy).recover(report.card)
    home.audit().append("model_exported", release=served)
    return base, model
