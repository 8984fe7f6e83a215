"""Two annotations of one note, made into one."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from finer_core.corpus.checking import flatten
from finer_core.text.spans import Document, Span
from finer_core.text.type_names import fold


def note_identity(text: str) -> bytes:
    """Return what a note keeps through any export: its characters but for white space."""
    return "".join(text.split()).encode()


def merge(earlier: Document, later: Document) -> tuple[Document, int]:
    """Take the types that `later` covers from it and the rest from `earlier`, whose text and id stay.

    Both must have the same `note_identity`. Also returns how many spans were lost to overlaps.
    """
    others = [span for span in earlier.spans if span.type not in later.types]
    carried = _carried(later, earlier.text)
    again = {(s.start, s.end, fold(s.type)) for s in carried}  # as when MEDICATION is retired for Medication
    spans, lost = flatten([*(s for s in others if (s.start, s.end, fold(s.type)) not in again), *carried])
    types, patient = earlier.types | later.types, earlier.patient or later.patient
    return Document(earlier.id, earlier.text, spans, types, patient), len(lost)


def supplement(earlier: Document, later: Document) -> tuple[Document, int]:
    """Merge so that `earlier` keeps every span. Also returns how many of `later`'s are lost to overlaps."""
    offered = sorted(set(_carried(later, earlier.text)).difference(earlier.spans))
    added = [span for span in offered if _overlapped(earlier.spans, span) is None]
    merged, _ = merge(earlier, later)
    return replace(merged, spans=tuple(sorted([*earlier.spans, *added]))), len(offered) - len(added)


def span_changes(before: Sequence[Span], after: Sequence[Span]) -> Counter[tuple[str, str]]:
    """Count, by type, the spans "added", "changed" and "removed" between two annotations of one text.

    A span is changed if one with other edges or another type takes its place.
    """
    come, changes = sorted(set(after).difference(before)), Counter[tuple[str, str]]()
    successors: set[Span] = set()
    for span in sorted(set(before).difference(after)):
        if (successor := _overlapped(come, span)) and successor not in successors:
            successors.add(successor)
            changes[span.type, "changed"] += 1
        else:
            changes[span.type, "removed"] += 1
    return changes + Counter((span.type, "added") for span in come if span not in successors)


def _overlapped(spans: Sequence[Span], span: Span) -> Span | None:
    """Return the first of the sorted, disjoint `spans` that overlaps `span`."""
    at = bisect_left(spans, span.start + 1, key=lambda other: other.end)
    return spans[at] if at < len(spans) and spans[at].start < span.end else None


def _carried(document: Document, text: str) -> list[Span]:
    """Move the document's spans onto `text`, which is its own text but for white space."""
    if text == document.text:
        return list(document.spans)
    old, new = ([n for n, c in enumerate(each) if not c.isspace()] for each in (document.text, text))
    ranks = ((bisect_left(old, s.start), bisect_left(old, s.end), s.type) for s in document.spans)
    return [Span(new[first], new[stop - 1] + 1, name) for first, stop, name in ranks if first < stop]
