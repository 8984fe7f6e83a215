"""Which of the files behind a path hold annotations, and in what format."""

from collections.abc import Iterator
from pathlib import Path

from finer_core.corpus.formats import (
    bioc,
    brat,
    conll,
    doccano,
    huggingface,
    i2b2,
    jsonl,
    label_studio,
    medcattrainer,
    prodigy,
    pubtator,
    spacy,
    webanno,
    xmi,
)
from finer_core.corpus.formats.unsupported import why_unsupported
from finer_core.corpus.raw_documents import Format
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Listing, Source, plain_source
from finer_core.errors import FinerError

# In the order of detection. Among the JSON formats the canonical one has the loosest test; of all, CoNLL.
_MODULES = (
    *(brat, xmi, bioc, i2b2, webanno, pubtator),
    *(medcattrainer, label_studio, prodigy, huggingface, spacy, doccano, jsonl, conll),
)
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in _MODULES}
_NAMES = ", ".join(sorted(FORMATS))


def format_named(name: str | None) -> Format | None:
    """Return the format that `--format` names, however it is spelt."""
    if name is None:
        return None
    for format in FORMATS.values():
        if "".join(filter(str.isalnum, name.lower())) in (format.name.replace("-", ""), *format.aliases):
            return format
    raise FinerError(f"there is no format {name!r}. Choose from {_NAMES}.")


def annotation_files(
    listing: Listing, forced: Format | None, report: Report, *, alone: bool
) -> Iterator[tuple[Source, Format]]:
    """Yield each file that holds annotations, with its format. A file named `alone` must hold some."""
    texts = {
        source.sibling_key(format.text_suffix)
        for format in FORMATS.values()
        if format.text_suffix
        for source in listing.values()
        if source.suffix in format.suffixes
    }
    clutter = set() if alone else {key for format in FORMATS.values() for key in format.clutter(listing)}
    for key, source in listing.items():
        if key in texts:
            continue
        format = None if key in clutter else (alone and forced) or _detect(source, forced, required=alone)
        if format is None:
            report.note(Finding.UNREAD_FILE, source.place)
        else:
            report.formats[format.name] += 1
            yield source, format


def with_partners(path: Path, listing: Listing) -> Listing:
    """Add the other half of a stand-off pair to the listing of one file."""
    whole = dict(listing)
    for format in FORMATS.values():
        pair = (*format.suffixes, format.text_suffix or "")
        if format.text_suffix and path.suffix.lower() in pair:
            for suffix in pair:
                for partner in (path.with_suffix(suffix), path.with_suffix(suffix.upper())):
                    if partner.is_file():
                        whole.setdefault(str(path.with_suffix(suffix)), plain_source(partner))
    return whole


def _detect(source: Source, only: Format | None, *, required: bool) -> Format | None:
    """Return the format of `source`, or None for a file such as a README among the annotations."""
    by_name = next((format for format in FORMATS.values() if source.suffix in format.suffixes), None)
    try:
        unsupported = None if by_name and by_name.text_suffix else why_unsupported(source)
        format = None if unsupported else next((f for f in FORMATS.values() if f.recognises(source)), None)
    except FinerError:
        if required or source.suffix == ".txt" or (by_name and only in (None, by_name)):
            raise
        return None
    if unsupported:
        if only:
            return None
        raise unsupported
    if only:
        return only if (format or by_name) is only else None
    # Any table is saved as .tsv, and would pass for tokens with bare labels.
    format = format or (by_name if source.suffix != ".tsv" else None)
    if format is None and (required or by_name):
        raise FinerError(
            f"{source.place}: empty, or not in a format that FINER recognises ({_NAMES}). Name the format "
            "with --format, or export the annotations as one of these."
        )
    return format
