"""What a corpus holds, and what reading it repaired or dropped. It names files and lines, never text."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from finer_core.decoding import Guesses


class Finding(Enum):
    """A kind of thing that reading meets: what is done about it, and to what."""

    WINDOWS_1252 = "repaired", "files not in UTF-8, read as Windows-1252"
    OFFSETS = "repaired", "documents whose offsets counted line ends or characters in another way"
    BROWSER_OFFSETS = "repaired", "documents whose spans meet the edges of words only as a browser counts"
    END_SHORT = "repaired", "spans that stop one character short of their own text, extended"
    TRIMMED = "repaired", "spans with white space at an edge, trimmed"
    SPLIT = "repaired", "further pieces of discontinuous spans, each kept as a mention"
    STRAY_INSIDE = "repaired", "I- or E- tags that continue nothing and so start a mention, as in IOB1"
    DUPLICATE = "dropped", "spans marked twice"
    SAME_EXTENT = "dropped", "spans on the same text as one of another type (the first type by name is kept)"
    NESTED = "dropped", "spans inside a longer one"
    CROSSING = "dropped", "spans that cross a longer or earlier one"
    BLANK_SPAN = "dropped", "spans over nothing but white space"
    LEFT_OUT = "dropped", "spans of labels that the map or the coverage leaves out"
    UNLABELLED = "dropped", "spans that were given no label"
    REJECTED_SPAN = "dropped", "spans that an annotator marked as wrong or irrelevant"
    PREDICTED = "dropped", "predictions that no annotator confirmed"
    UNREVIEWED = (
        "dropped",
        'documents that hold a model\'s suggestions (after review, remove each "suggested_by" field or '
        "FinerSuggested line, or pass --reviewed if all were reviewed)",
    )
    REJECTED = "dropped", "annotations that were rejected, skipped or cancelled"
    PARTIAL = "dropped", "answers that judge one span or the whole note, and do not mark every mention"
    PARTLY_TAGGED = "dropped", "spaCy paragraphs in which a token's tag is unknown"
    UNSUBMITTED = "dropped", "documents for which nobody has submitted an annotation"
    UNTOUCHED = "dropped", "documents with no mention, which nobody may have read (--keep-empty keeps them)"
    OTHER_VERSION = "dropped", "further versions of a note (the curated, preferred or last one is kept)"
    BLANK_NOTE = "dropped", "documents without text"
    UNCOVERED = "dropped", "documents that cover none of the types being imported"
    UNREAD_FILE = "dropped", "files that hold no annotations in a format being read"
    UNTAGGED_FILE = "dropped", "CoNLL-U files in which no column or attribute holds tags (see --tag-column)"
    JOINED_BLOCKS = (
        "kept",
        "files in which one -DOCSTART- joins many blocks (warning: remove it if each block is a note)",
    )
    INSIDE_WORD = "kept", "spans that begin or end inside a word"
    NO_MENTION = "kept", "documents with no mention, taken to have none of the types they cover"
    LOOKALIKE = "kept", "labels that differ from an earlier one only in letter case"
    UNKNOWN_FIELD = "kept", "documents with fields other than id, text, spans, types and patient"

    def __init__(self, action: Literal["repaired", "dropped", "kept"], description: str) -> None:
        self.action = action
        self.description = description


@dataclass(slots=True)
class Report:
    """Counts what a corpus holds, and what reading it repaired or dropped."""

    formats: Counter[str] = field(default_factory=Counter)
    """Files read, by format."""
    documents: int = 0
    with_patient: int = 0
    declared: Counter[frozenset[str]] = field(default_factory=Counter)
    """Documents that declare their coverage, by that coverage."""
    labels: dict[str, str] = field(default_factory=dict)
    """Each label as the files spell it, with the place where it first occurs."""
    marked: Counter[str] = field(default_factory=Counter)
    """Mentions in the files, by label."""
    mentions: Counter[str] = field(default_factory=Counter)
    """Mentions kept, by type."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Mentions that the map or the coverage leaves out, by label."""
    layers: set[str] = field(default_factory=set)
    """The WebAnno or UIMA layers and features that could be chosen."""
    findings: Counter[Finding] = field(default_factory=Counter)
    first_place: dict[Finding, str] = field(default_factory=dict)
    guesses: Guesses = field(default_factory=Guesses)

    def note(self, finding: Finding, place: str, count: int = 1) -> None:
        """Count a finding `count` times, and remember where it was first met."""
        if count:
            self.findings[finding] += count
            self.first_place.setdefault(finding, place)
