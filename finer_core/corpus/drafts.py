"""What a format's module provides: documents as its files state them, before any check."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from finer_core.corpus.report import Report
from finer_core.corpus.sources import Listing, Source


@dataclass(frozen=True, slots=True)
class Mention:
    """A marked stretch of text: several `pieces` if discontinuous, and its `quote` if the file gives one."""

    place: str
    label: str
    pieces: tuple[tuple[int, int], ...]
    quote: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Draft:
    """`labels` is the coverage, if the file declares one."""

    place: str
    text: str = field(repr=False)
    mentions: Sequence[Mention]
    id: str | None = field(default=None, repr=False)
    patient: str | None = field(default=None, repr=False)
    labels: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    """A file so named is read in this format unless some format recognises its content."""
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Listing, Report], Iterator[Draft]]
    text_suffix: str | None = None
    """For stand-off formats: the suffix of the file, beside the annotations, that holds their text."""
