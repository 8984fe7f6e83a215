"""Read a corpus in any format from a file, a folder or an archive."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from finer_core.corpus import decoding
from finer_core.corpus.checking import Relabel, check
from finer_core.corpus.drafts import Draft, Format
from finer_core.corpus.formats import brat, conll, jsonl
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Listing, Source, open_sources, plain_source
from finer_core.errors import FinerError
from finer_core.text.spans import Document

# In the order of detection: CoNLL's test is the loosest.
FORMATS = {format.name: format for format in (brat.FORMAT, jsonl.FORMAT, conll.FORMAT)}
# Other tools export these. Passing over one in a folder would lose its annotations.
_EXPORT_SUFFIXES = (".xml", ".xmi", ".pubtator")


@dataclass(frozen=True, slots=True)
class Corpus:
    documents: tuple[Document, ...]
    types: frozenset[str]
    report: Report


@dataclass(frozen=True, slots=True)
class Entry:
    document: Document
    place: str
    declared: bool
    """Whether the document declares its coverage."""

    def covering(self, types: frozenset[str]) -> Document:
        """The document, with `types` as its coverage unless it declares its own."""
        return self.document if self.declared else replace(self.document, types=types)


def read_corpus(path: Path | str, *, format: str | None = None) -> Corpus:
    """Read `path` into memory. A document that declares no coverage covers every type of the corpus."""
    report = Report()
    entries = list(stream_corpus(Path(path), report, format=format))
    types = frozenset(report.labels)
    return Corpus(tuple(entry.covering(types) for entry in entries), types, report)


def survey_corpus(
    path: Path, *, format: str | None = None, on_document: Callable[[], None] = lambda: None
) -> Report:
    """Check all of `path`, keeping no document. The report's `labels` are the corpus's types."""
    report = Report()
    for _ in stream_corpus(path, report, format=format):
        on_document()
    return report


def stream_corpus(
    path: Path, report: Report, *, format: str | None = None, relabel: Relabel = lambda label: label
) -> Iterator[Entry]:
    """Yield one document at a time, and add to `report`.

    `relabel` applies before overlaps are resolved, so a span that is left out displaces no other.
    """
    before = report.documents
    for draft in _drafts(path, _named(format), report):
        document = check(draft, report, relabel=relabel)
        if document is None:
            continue
        report.documents += 1
        report.with_patient += document.patient is not None
        report.mentions.update(span.type for span in document.spans)
        report.note(Finding.NO_MENTION, draft.place, not document.spans)
        if draft.labels is not None:
            report.declared[document.types] += 1
        yield Entry(document, draft.place, draft.labels is not None)
    if report.documents == before:
        raise FinerError(
            f"{path}: holds no annotated document. FINER reads {', '.join(FORMATS)}; "
            "check the path and the format."
        )


def _named(name: str | None) -> Format | None:
    if name is not None and name.lower() not in FORMATS:
        raise FinerError(f"there is no format {name!r}. Choose from {', '.join(FORMATS)}.")
    return None if name is None else FORMATS[name.lower()]


def _drafts(path: Path, forced: Format | None, report: Report) -> Iterator[Draft]:
    with open_sources(path) as found:
        alone = len(found) == 1 and not path.is_dir()
        listing = _with_partners(path, found) if alone else found
        texts = {
            source.sibling_key(format.text_suffix)
            for format in FORMATS.values()
            if format.text_suffix
            for source in listing.values()
            if source.suffix in format.suffixes
        }
        for key, source in listing.items():
            if key not in texts:
                format = (alone and forced) or _detect(source, forced, required=alone)
                if format is None:
                    report.note(Finding.UNREAD_FILE, source.place)
                    continue
                report.formats[format.name] += 1
                yield from format.read(source, listing, report)
            report.note(Finding.WINDOWS_1252, source.place, source.encoding == decoding.WINDOWS)


def _with_partners(path: Path, listing: Listing) -> Listing:
    """One half of a stand-off pair stands for both."""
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
    """The format of `source`, or None for a file such as a README that merely lies among the annotations."""
    by_name = next((format for format in FORMATS.values() if source.suffix in format.suffixes), None)
    if only and by_name is only:
        return only
    try:
        format = next((format for format in FORMATS.values() if format.recognises(source)), None)
    except FinerError:
        if required or by_name or source.suffix == ".txt":
            raise
        return None
    if only:
        return only if format is only else None
    # Any table is saved as .tsv, and would pass for tokens with bare labels.
    format = format or (by_name if source.suffix != ".tsv" else None)
    if format is None and (required or by_name or source.suffix in _EXPORT_SUFFIXES):
        raise FinerError(
            f"{source.place}: empty, or not in a format that FINER recognises ({', '.join(FORMATS)}). Name "
            "the format with --format, or export the annotations as one of these."
        )
    return format
