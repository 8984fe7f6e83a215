"""The options that settle how annotations are read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from finer_core.corpus.raw_documents import ReadOptions

TextColumn = Annotated[
    str | None,
    typer.Option(
        metavar="N|NAME", help="The CoNLL column, by number from 1 or heading, or JSON field with the tokens."
    ),
]
TagColumn = Annotated[
    str | None,
    typer.Option(
        metavar="N|NAME", help="The CoNLL column, CoNLL-U attribute, JSON field or BioC infon with the tags."
    ),
]
TagNames = Annotated[
    list[str] | None,
    typer.Option(metavar="TAGS", help="What tags that are numbers stand for, from 0: O,B-NAME,I-NAME."),
]
Reviewed = Annotated[
    bool,
    typer.Option("--reviewed", help="Take notes marked as a model's suggestions: a person has reviewed all."),
]


def listed(values: Iterable[str] | None) -> list[str]:
    """Return the names of an option that may be repeated, or hold several with commas between."""
    return [name.strip() for names in values or () for name in names.split(",") if name.strip()]


def read_options(
    format: str | None,
    annotators: list[str] | None,
    layers: list[str] | None,
    keep_empty: bool,
    encoding: str | None,
    text_column: str | None,
    tag_column: str | None,
    tag_names: list[str] | None,
    reviewed: bool,
) -> "ReadOptions":
    """Gather the options' values. The import is late, so that `--help` starts fast."""
    from finer_core.corpus.raw_documents import ReadOptions

    return ReadOptions(
        format=format,
        annotators=tuple(annotators or ()),
        layers=tuple(layers or ()),
        keep_empty=keep_empty,
        encoding=encoding,
        text_column=text_column,
        tag_column=tag_column,
        # A list may be pasted as Python or JSON prints it.
        tag_names=tuple(name.strip("[]'\" ") for name in listed(tag_names)),
        reviewed=reviewed,
    )
