"""Annotations that FINER can name but not read. Passing over them in a folder would lose them unnoticed."""

import re

from finer_core.corpus.formats.json_stream import outline
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_CONVERT = "Convert it to canonical JSONL or brat."
_FROM_INCEPTION = "Export it as WebAnno TSV 3 or UIMA XMI."

# What the start of the file holds, the format's name, and the remedy.
_XML = (
    (r"<GateDocument[\s>]", "GATE XML", _CONVERT),
    (r"<annotations\s+textSource", "Knowtator or eHOST XML", _CONVERT),
)
_JSON = (
    (r'"%(?:TYPES|HEADER|FEATURE_STRUCTURES)"|"_referenced_fss"|"_views"', "UIMA JSON", _FROM_INCEPTION),
)
_TEXT = (
    (r"(?m)^#text=.*\s+1-1\t(?![0-9]+-[0-9]+\t)", "WebAnno TSV 1 or 2", _FROM_INCEPTION),
    (r'\Ac=".*" [0-9]+:[0-9]+ [0-9]+:[0-9]+\|\|t=', "an i2b2 2010 concept list", _CONVERT),
    (r"\A(?=.*\bannotation_id\b).*\blead_time\b", "Label Studio's CSV", "Export the project as JSON."),
    (
        r"\A(?:\S+[|/](?:O|[BI]-[\w-]+) +){2}\S+[|/][OBI]",
        "sentences of word|tag pairs",
        "Put each token on a line of its own, with its tag.",
    ),
)


def why_unsupported(source: Source) -> FinerError | None:
    """Return the error for a file in a format that FINER can name but not read, or None."""
    if (found := _identify(source)) is None:
        return None
    return FinerError(
        f"{source.place}: {found[0]}, which FINER does not read. {found[1]} To read only the other files of "
        "a folder, name their format with --format."
    )


def _identify(source: Source) -> tuple[str, str] | None:
    if source.suffix == ".spacy":
        return "a spaCy DocBin", _CONVERT
    head = source.head()
    if head.startswith("<"):
        # What follows may be a note, which can hold anything.
        signs, head = list(_XML), head.partition("<TEXT")[0]
    elif head.startswith(("{", "[")):
        signs = [] if "spans" in outline(source) else list(_JSON)
    else:
        signs = list(_TEXT)
    return next(((name, remedy) for sign, name, remedy in signs if re.search(sign, head)), None)
