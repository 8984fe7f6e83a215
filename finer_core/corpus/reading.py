"""Read a corpus in any format from a file, a folder or an archive."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from finer_core.corpus.checking import Relabel, check
from finer_core.corpus.detection import FORMATS, annotation_files, format_named, with_partners
from finer_core.corpus.drafts import Choices, Draft, Reading
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import open_sources
from finer_core.corpus.versions import open_versions
from finer_core.errors import FinerError
from finer_core.text.spans import Document

DEFAULTS = Choices()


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


def read_corpus(path: Path | str, *, choices: Choices = DEFAULTS) -> Corpus:
    """Read `path` into memory. A document that declares no coverage covers every type of the corpus."""
    report = Report()
    entries = list(stream_corpus(Path(path), report, choices=choices))
    types = frozenset(report.labels)
    return Corpus(tuple(entry.covering(types) for entry in entries), types, report)


def survey_corpus(
    path: Path, *, choices: Choices = DEFAULTS, on_document: Callable[[], None] = lambda: None
) -> Report:
    """Check all of `path`, keeping no document. The report's `labels` are the corpus's types."""
    report = Report()
    for _ in stream_corpus(path, report, choices=choices):
        on_document()
    return report


def stream_corpus(
    path: Path, report: Report, *, choices: Choices = DEFAULTS, relabel: Relabel = lambda label: label
) -> Iterator[Entry]:
    """Yield one document at a time, and add to `report`.

    `relabel` applies before overlaps are resolved, so a span that is left out displaces no other.
    """
    before, found_before = report.documents, report.findings.copy()
    for draft in _drafts(path, choices, report):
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


def _drafts(path: Path, choices: Choices, report: Report) -> Iterator[Draft]:
    """The drafts to learn from. Files that may hold several versions of a note are read twice."""
    forced = format_named(choices.format)
    with open_sources(path) as found, open_versions(choices.annotators) as versions:
        alone = len(found) == 1 and not path.is_dir()
        listing = with_partners(path, found) if alone else found
        files = list(annotation_files(listing, forced, report, alone=alone))
        unheard = Reading(listing, Report(), choices)
        versions.enter(
            (draft for source, format in files if format.versioned for draft in format.read(source, unheard)),
            place=path,
        )
        _check_layers(path, choices, unheard.report.layers)
        for source, format in files:
            for draft in format.read(source, Reading(listing, report, choices)):
                if format.versioned and not versions.is_chosen(draft):
                    report.note(Finding.OTHER_VERSION, draft.place)
                elif draft.untouched and not choices.keep_empty:
                    report.note(Finding.UNTOUCHED, draft.place)
                else:
                    yield draft


def _check_layers(path: Path, choices: Choices, found: set[str]) -> None:
    """A file lists only the layers that it uses, so a misspelt one would pass for notes without mentions."""
    for layer in choices.layers:
        if found and layer.strip().casefold() not in map(str.casefold, found):
            raise FinerError(f"{path}: has no layer {layer}. Choose from {', '.join(sorted(found))}.")
