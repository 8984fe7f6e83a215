"""What a format's module is given, and what it provides: documents as its files state them, unchecked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from finer_core.corpus.report import Report
from finer_core.corpus.sources import Listing, Source
from finer_core.text.spans import NO_DETAILS, Details, Known


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """The user's choices where the files leave it open."""

    format: str | None = None
    annotators: tuple[str, ...] = ()
    """Whose version of a note to take where they differ, the most trusted first."""
    layers: tuple[str, ...] = ()
    """The WebAnno or UIMA layers that hold mentions, each as LAYER or LAYER.FEATURE."""
    keep_empty: bool = False
    """Whether a note without a mention was read, in files that do not say."""
    encoding: str | None = None
    """The encoding of the files that are not Unicode, in place of a guess."""
    text_column: str | None = None
    """The CoNLL column, by number or heading, or the JSON field that holds the tokens."""
    tag_column: str | None = None
    """The same for the tags. It may also name an attribute in CoNLL-U's MISC, or a BioC infon."""
    tag_names: tuple[str, ...] = ()
    """The tags that the numbers from 0 stand for."""
    reviewed: bool = False
    """Whether a person has reviewed every note that is marked as a model's suggestions."""


@dataclass(frozen=True, slots=True)
class ReadContext:
    """The other files, the report and the options, as a format's reader is given them."""

    listing: Listing
    report: Report
    options: ReadOptions


@dataclass(frozen=True, slots=True)
class Mention:
    """A marked stretch of text: several `pieces` if discontinuous, and its `quote` if the file gives one."""

    place: str
    label: str
    pieces: tuple[tuple[int, int], ...]
    quote: str | None = field(default=None, repr=False)
    details: Details = field(default=NO_DETAILS, repr=False)


@dataclass(frozen=True, slots=True)
class RawDocument:
    """A note and its mentions as a file states them, before any check."""

    place: str
    text: str = field(repr=False)
    mentions: Sequence[Mention]
    id: str | None = field(default=None, repr=False)
    patient: str | None = field(default=None, repr=False)
    labels: frozenset[str] | None = None
    """The coverage, if the file declares one."""
    submitted: bool = True
    """False where the tool also exports the notes that nobody has opened, and does not say which."""
    annotator: str | None = None
    curated: bool = False
    """Whether a reviewer made this the note's final version."""
    from_browser: bool = False
    """Whether a web page may have counted the offsets."""
    exact: bool = False
    """Whether the reader itself worked out the offsets, so that they need no check or repair."""
    known: tuple[Known, ...] = field(default=(), repr=False)
    suggested: bool = False
    """Whether the mentions are marked as a model's, which nobody may have reviewed."""

    @property
    def untouched(self) -> bool:
        """Whether nothing shows that an annotator has read the note."""
        return not (self.submitted or self.mentions)


@dataclass(frozen=True, slots=True)
class Format:
    """An annotation format: how to recognise its files, and how to read one."""

    name: str
    suffixes: tuple[str, ...]
    """A file so named is read in this format unless some format recognises its content."""
    recognises: Callable[[Source], bool]
    read: Callable[[Source, ReadContext], Iterator[RawDocument]]
    text_suffix: str | None = None
    """For stand-off formats: the suffix of the file, beside the annotations, that holds their text."""
    versioned: bool = False
    """Whether an export may hold several annotators' versions of one note."""
    clutter: Callable[[Listing], Iterable[str]] = lambda listing: ()
    """The keys of the files that the tool exports along with its annotations."""
    aliases: tuple[str, ...] = ()
    """Other names that `--format` takes for it."""
