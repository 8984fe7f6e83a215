"""Annotations that FINER can name but not read. Passing over them in a folder would lose them unnoticed."""

import re

from finer_core.corpus.formats.json_stream import outline
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_CONVERT = "Convert it to canonical JSONL or brat."
_FROM_INCEPTION = "Export it as WebAnno TSV 3."
_BIOC = "Export it as PubTator, or convert it to brat."

# What the start of the file holds, the format's name, and the remedy.
_XML = (
    (r"(?s)BioC\.dtd|<collection[\s>].*<(?:source|document)[\s>]", "BioC XML", _BIOC),
    (r"<xmi:XMI[\s>]", "UIMA XMI", _FROM_INCEPTION),
    (r"<GateDocument[\s>]", "GATE XML", _CONVERT),
    (r"<annotations\s+textSource", "Knowtator or eHOST XML", _CONVERT),
)
_JSON = (
    (r'"%(?:TYPES|HEADER|FEATURE_STRUCTURES)"|"_referenced_fss"|"_views"', "UIMA JSON", _FROM_INCEPTION),
    (r'"ner_tags"\s*:', "JSON with a tag for each token", "Write it as CoNLL, with the tags by name."),
)
_TEXT = (
    (r"(?m)^#text=.*\s+1-1\t(?![0-9]+-[0-9]+\t)", "WebAnno TSV 1 or 2", _FROM_INCEPTION),
    (r'\Ac=".*" [0-9]+:[0-9]+ [0-9]+:[0-9]+\|\|t=', "an i2b2 2010 concept list", _CONVERT),
    (r"\A(?=.*\bannotation_id\b).*\blead_time\b", "Label Studio's CSV", "Export the project as JSON."),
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
        record = outline(source)
        if "passages" in record or ("documents" in record and record.keys() & {"source", "key", "infons"}):
            return "BioC JSON", _BIOC
        signs = [] if "spans" in record else list(_JSON)
    else:
        signs = list(_TEXT)
    return next(((name, remedy) for sign, name, remedy in signs if re.search(sign, head)), None)
