"""What INCEpTION's exports share: whose version of which note a file is, and which layers hold mentions."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

from finer_core.corpus.raw_documents import Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Listing
from finer_core.errors import FinerError

_BUILT_IN = ("de.tudarmstadt.ukp.", "org.dkpro.", "uima.")
_PROJECT_FILE = re.compile(r"(.*/|)exportedproject[0-9]*\.json")
_PROJECT_FOLDERS = ("annotation", "curation")
_SHOWN = 30


def read_version(
    place: str, parse: Callable[[], tuple[str, list[Mention]]], report: Report
) -> Iterator[RawDocument]:
    """Yield the text and the labelled mentions that `parse` gives, as the version that its path names."""
    path = PurePosixPath(place)
    # A project's export has annotation/NOTE/USER.tsv, or USER.zip with the file in it.
    if path.parent.suffix == ".zip" and _in_project(path.parent):
        path = path.parent
    # That is the note as it was uploaded.
    if path.stem == "INITIAL_CAS":
        report.note(Finding.UNSUBMITTED, place)
        return
    text, marked = parse()
    for mention in marked:
        report.note(Finding.UNLABELLED, mention.place, not mention.label)
    curated = path.stem == "CURATION_USER" or path.parent.parent.name == "curation"
    yield RawDocument(
        place,
        text,
        [mention for mention in marked if mention.label],
        id=path.parent.stem if _in_project(path) else path.stem,
        submitted=curated,
        annotator=path.stem if _in_project(path) else path.parent.name,
        curated=curated,
        exact=True,
    )


def is_default(layer: str, feature: str) -> bool:
    """Say whether a feature may hold labels unasked: a named entity's value, or any of the project's own."""
    return not layer.startswith(_BUILT_IN) or (layer.endswith(".NamedEntity") and feature == "value")


def choose_layers(
    offered: Sequence[str], defaults: Sequence[str], context: ReadContext, *, place: str
) -> set[str]:
    """Return those `offered`, as LAYER or LAYER.FEATURE, that the user chose, or else the sole default."""
    context.report.layers.update(offered)
    if wanted := {name.strip().casefold() for name in context.options.layers}:
        return {name for name in offered if name.casefold() in wanted}
    if len(defaults) > 1 and any("." in name for name in defaults):
        raise FinerError(
            f"{place}: the labels could be in any of {', '.join(defaults[:_SHOWN])}. "
            "Choose with --layer LAYER.FEATURE, or with --layer LAYER to label spans by their layer's name."
        )
    return set(defaults)


def project_files(listing: Listing) -> Iterator[str]:
    """Yield the keys of an export's files that are not annotations."""
    roots = tuple(match[1] for key in listing if (match := _PROJECT_FILE.fullmatch(key)))
    annotations = tuple(f"{root}{folder}/" for root in roots for folder in _PROJECT_FOLDERS)
    for key in listing:
        if (key.startswith(roots) and not key.startswith(annotations)) or key.lower().endswith(
            "typesystem.xml"
        ):
            yield key


def _in_project(path: PurePosixPath) -> bool:
    return path.parent.parent.name in _PROJECT_FOLDERS or path.parent.suffix == ".txt"
