"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finer_core.corpus.ids import Verdict
from finer_core.decoding import codec_named
from finer_core.errors import FinerError
from finer_core.weights.recipe import Recipe

if TYPE_CHECKING:
    from finer.node.storage.directory import NodeDirectory

DEFAULT_ENCODER = "google-bert/bert-base-cased"

NodeDir = Annotated[Path, typer.Option("--dir", envvar="FINER_DIR", help="The node's folder.")]
AggregatorDir = Annotated[Path, typer.Option("--dir", envvar="FINER_DIR", help="The aggregator's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", callback=codec_named, help="The encoding of text that is not UTF-8. Guessed if unset."
    ),
]
LabelMap = Annotated[
    Path | None, typer.Option("--map", metavar="FILE", help="Rows of label,type. The type - drops a label.")
]
Covers = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TYPE",
        help="A type that was annotated throughout; repeat for each. Other types are left out. "
        "Without it, the types found in each PATH.",
    ),
]
Patients = Annotated[Path | None, typer.Option(metavar="CSV", help="Rows of document,patient.")]
LookAlikes = Annotated[
    Verdict | None,
    typer.Option(help="Whether ids that differ only by case, spaces, leading zeros or .0 are one or two."),
]
OnlyTypes = Annotated[list[str] | None, typer.Option("--type", help="Only this type; may be repeated.")]
MinScore = Annotated[float, typer.Option(min=0, max=1, help="Only entities with this score or more.")]
Mask = Annotated[bool, typer.Option("--mask", help="Redact with asterisks of the same length.")]
Assertions = Annotated[
    bool, typer.Option("--assertions", help="Give each entity its certainty, time, subject and section.")
]
Concepts = Annotated[
    bool, typer.Option("--concepts", help="Give each entity codes from the site's vocabularies.")
]
Identifiers = Annotated[
    bool, typer.Option("--identifiers", help="Also find dates, numbers and addresses by built-in patterns.")
]
Surrogates = Annotated[
    bool,
    typer.Option(
        "--surrogates", help="Redact with realistic stand-ins and shifted dates. Implies --identifiers."
    ),
]
RulesFile = Annotated[Path | None, typer.Option("--rules", metavar="FILE", help="The site's rules, in TOML.")]
GivenSpans = Annotated[
    bool, typer.Option("--given-spans", help="Take each note's own spans for its entities, and run no model.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="TABLE.KEY=VALUE", help="A setting to write into the new file; repeatable."
    ),
]
RecipeSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A setting of the training recipe, such as epochs=3, lora_rank=8 or keep_head=true.",
    ),
]


def recipe_values(settings: list[str], *, also: Iterable[str] = ()) -> dict[str, Any]:
    """Parse each NAME=VALUE, where NAME is a setting of the recipe or one of `also`."""
    known = [*(name for name in Recipe.model_fields if name != "method"), *also]
    pairs = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or (name := name.strip().replace("-", "_")) not in known:
            raise FinerError(f"--set {setting}: give NAME=VALUE, where NAME is one of {', '.join(known)}.")
        pairs[name] = value.strip()
    return pairs


def open_node(folder: Path) -> "NodeDirectory":
    """Open a node's folder. The import is late, so that `--help` starts fast."""
    from finer.node.storage.directory import NodeDirectory

    return NodeDirectory(folder)
