"""Read a corpus in any format from a file, a folder or an archive."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from finer_core.corpus.adjudication import open_adjudicator
from finer_core.corpus.checking import Relabel, check
from finer_core.corpus.detection import FORMATS, annotation_files, format_named, with_partners
from finer_core.corpus.raw_documents import RawDocument, ReadContext, ReadOptions
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import open_sources
from finer_core.decoding import WINDOWS
from finer_core.errors import FinerError
from finer_core.text.spans import Document

DEFAULTS = ReadOptions()


@dataclass(frozen=True, slots=True)
class Corpus:
    """Annotated documents in memory, with their types and the report of reading them."""

    documents: tuple[Document, ...]
    types: frozenset[str]
    report: Report


@dataclass(frozen=True, slots=True)
class Entry:
    """A checked document, and the place that it came from."""

    document: Document
    place: str
    declared: bool
    """Whether the document declares its coverage."""

    def covering(self, types: frozenset[str]) -> Document:
        """Return the document, with `types` as its coverage unless it declares its own."""
        return self.document if self.declared else replace(self.document, types=types)


def read_corpus(path: Path | str, *, options: ReadOptions = DEFAULTS) -> Corpus:
    """Read `path` into memory. A document that declares no coverage covers every type of the corpus."""
    report = Report()
    entries = list(stream_corpus(Path(path), report, options=options))
    types = frozenset(report.labels)
    return Corpus(tuple(entry.covering(types) for entry in entries), types, report)


def load_corpus(path: Path, encoding: str | None) -> Corpus:
    """Read `path` into memory for a command that prints no report, and log any guessed encoding."""
    corpus = read_corpus(path, options=ReadOptions(encoding=encoding))
    corpus.report.guesses.warn()
    return corpus


def survey_corpus(
    path: Path, *, options: ReadOptions = DEFAULTS, on_document: Callable[[], None] = lambda: None
) -> Report:
    """Check all of `path`, keeping no document. The report's `labels` are the corpus's types."""
    report = Report()
    for _ in stream_corpus(path, report, options=options):
        on_document()
    return report


def stream_corpus(
    path: Path, report: Report, *, options: ReadOptions = DEFAULTS, relabel: Relabel = lambda label: label
) -> Iterator[Entry]:
    """Yield one document at a time, and add to `report`.

    `relabel` applies before overlaps are resolved, so a span that is left out displaces no other.
    """
    before, found_before = report.documents, report.findings.copy()
    for raw in _raw_documents(path, options, report):
        document = check(raw, report, relabel=relabel)
        if document is None:
            continue
        report.documents += 1
        report.with_patient += document.patient is not None
        report.mentions.update(span.type for span in document.spans)
        report.note(Finding.NO_MENTION, raw.place, not document.spans)
        if raw.labels is not None:
            report.declared[document.types] += 1
        yield Entry(document, raw.place, raw.labels is not None)
    if report.documents == before:
        dropped = [
            f"{count:,} {finding.description}"
            for finding, count in (report.findings - found_before).items()
            if finding.action == "dropped"
        ]
        raise FinerError(
            f"{path}: holds no annotated document. "
            + (f"Dropped: {'; '.join(dropped)}. " if dropped else "")
            + f"FINER reads {', '.join(sorted(FORMATS))}; check the path and the options."
        )


def _raw_documents(path: Path, options: ReadOptions, report: Report) -> Iterator[RawDocument]:
    """Yield the documents to learn from. Files that may hold several versions of a note are read twice."""
    forced = format_named(options.format)
    with open_sources(path) as found, open_adjudicator(options.annotators) as adjudicator:
        alone = len(found) == 1 and not path.is_dir()
        listing = with_partners(path, found) if alone else found
        for source in listing.values():
            source.assume(options.encoding)
        files = list(annotation_files(listing, forced, report, alone=alone))
        first_pass = ReadContext(listing, Report(), options)
        adjudicator.enter(
            (raw for source, format in files if format.versioned for raw in format.read(source, first_pass)),
            place=path,
        )
        _check_layers(path, options, first_pass.report.layers)
        for source, format in files:
            for raw in format.read(source, ReadContext(listing, report, options)):
                if format.versioned and not adjudicator.is_chosen(raw):
                    report.note(Finding.OTHER_VERSION, raw.place)
                elif raw.suggested and not options.reviewed:
                    report.note(Finding.UNREVIEWED, raw.place)
                elif raw.untouched and not options.keep_empty:
                    report.note(Finding.UNTOUCHED, raw.place)
                else:
                    yield raw
            for read in (source, listing.get(source.sibling_key(format.text_suffix or "/"))):
                if read:
                    report.guesses.add(read.guess, read.place)
                    report.note(Finding.WINDOWS_1252, read.place, read.guess == WINDOWS)


def _check_layers(path: Path, options: ReadOptions, found: set[str]) -> None:
    """Refuse a layer that no file uses, since a misspelt one would pass for notes without mentions."""
    for layer in options.layers:
        if found and layer.strip().casefold() not in map(str.casefold, found):
            raise FinerError(f"{path}: has no layer {layer}. Choose from {', '.join(sorted(found))}.")
