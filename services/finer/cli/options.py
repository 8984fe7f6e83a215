"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

NodeDir = Annotated[Path, typer.Option("--dir", envvar="FINER_DIR", help="The node's folder.")]
AggregatorDir = Annotated[Path, typer.Option("--dir", envvar="FINER_DIR", help="The aggregator's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="TABLE.KEY=VALUE", help="A setting to write into the new file; repeatable."
    ),
]
