"""The rules that every format's spans pass through on their way into a document."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

from finer_core import limits
from finer_core.corpus.offsets import align, inside_word
from finer_core.corpus.raw_documents import Mention, RawDocument
from finer_core.corpus.report import Finding, Report
from finer_core.errors import FinerError
from finer_core.text.spans import NO_DETAILS, Details, Document, Span

Relabel = Callable[[str], str | None]
"""From a file's label to a type, or to None for a label that is left out."""


def check(raw: RawDocument, report: Report, *, relabel: Relabel) -> Document | None:
    """Check and repair `raw` into a document that covers only what it declares. None if it has no text."""
    if len(raw.text) > limits.NOTE_CHARACTERS:
        raise FinerError(
            f"{raw.place}: a document of more than {limits.NOTE_CHARACTERS:,} characters. "
            "Split it into its notes."
        )
    try:
        f"{raw.text}{raw.id}{raw.patient}".encode()
    except UnicodeEncodeError:
        raise FinerError(
            f"{raw.place}: holds half of a character, as when an emoji is cut in two or a file's name is "
            "not UTF-8. Export it again."
        ) from None
    text, mentions = align(raw, report)
    for label in sorted(raw.labels or ()):
        _register(label, raw.place, report)
    places: dict[Span, str] = {}
    details: dict[Span, Details] = {}
    for mention in mentions:
        _register(mention.label, mention.place, report)
        report.marked[mention.label] += 1
        if raw.labels is not None and mention.label not in raw.labels:
            raise FinerError(
                f"{mention.place}: a span is marked {mention.label}, which is not among the types that the "
                "document declares. Add it to them."
            )
        if (name := relabel(mention.label)) is None:
            report.note(Finding.LEFT_OUT, mention.place)
            report.left_out[mention.label] += 1
            continue
        for span in _spans(text, mention, name, report):
            report.note(Finding.DUPLICATE, mention.place, span in places)
            places.setdefault(span, mention.place)
            if mention.details != NO_DETAILS:
                details.setdefault(span, mention.details)
    if not text.strip():
        report.note(Finding.BLANK_NOTE, raw.place)
        return None
    spans, dropped = flatten(places)
    for span, finding in dropped:
        report.note(finding, places[span])
    for span in spans:
        report.note(
            Finding.INSIDE_WORD, places[span], inside_word(text, span.start) or inside_word(text, span.end)
        )
    declared = frozenset(filter(None, map(relabel, raw.labels or ())))
    id = raw.id or hashlib.sha256(text.encode()).hexdigest()[:24]
    details = {span: details[span] for span in spans if span in details}
    return Document(id, text, spans, declared, raw.patient, details, raw.known)


def flatten(spans: Iterable[Span]) -> tuple[tuple[Span, ...], list[tuple[Span, Finding]]]:
    """Resolve overlaps: keep the longest span, then the earliest, then the first type by name.

    Returns those kept, in order, and each of the others with the reason.
    """
    ranked = sorted(spans, key=lambda span: (span.start - span.end, span.start, span.type))
    owners: dict[int, Span] = {}
    kept, dropped = [], []
    for span in ranked:
        # A span that is no shorter cannot overlap this one without holding one of its ends.
        winner = owners.get(span.start) or owners.get(span.end - 1)
        if winner is None:
            owners.update(dict.fromkeys(range(span.start, span.end), span))
            kept.append(span)
        elif (winner.start, winner.end) == (span.start, span.end):
            dropped.append((span, Finding.SAME_EXTENT))
        elif winner.start <= span.start and span.end <= winner.end:
            dropped.append((span, Finding.NESTED))
        else:
            dropped.append((span, Finding.CROSSING))
    return tuple(sorted(kept, key=lambda span: span.start)), dropped


def _register(label: str, place: str, report: Report) -> None:
    if label in report.labels:
        return
    if not 0 < len(label) <= limits.LABEL_CHARACTERS or not label.isprintable():
        raise FinerError(
            f"{place}: a label must have 1 to {limits.LABEL_CHARACTERS} printable characters. Rename it."
        )
    if len(report.labels) >= limits.LABELS:
        raise FinerError(
            f"{place}: more than {limits.LABELS:,} different labels. Check that the field holds entity types."
        )
    report.note(Finding.LOOKALIKE, place, label.casefold() in map(str.casefold, report.labels))
    report.labels[label] = place


def _spans(text: str, mention: Mention, name: str, report: Report) -> Iterator[Span]:
    """Yield a span for each piece. Pieces with only white space between them are one."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(mention.pieces):
        if joined and not text[joined[-1][1] : start].strip():
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    report.note(Finding.SPLIT, mention.place, len(joined) - 1)
    for start, end in joined:
        marked = text[start:end]
        if not (core := marked.strip()):
            report.note(Finding.BLANK_SPAN, mention.place)
            continue
        report.note(Finding.TRIMMED, mention.place, core != marked)
        start = end - len(marked.lstrip())
        yield Span(start, start + len(core), name)
