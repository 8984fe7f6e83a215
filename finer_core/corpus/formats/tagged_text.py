"""Builds a note and its mentions from tokens and their tags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from finer_core import limits
from finer_core.corpus.formats.tags import Tag
from finer_core.corpus.raw_documents import Mention, RawDocument
from finer_core.corpus.report import Finding, Report
from finer_core.errors import FinerError


@dataclass(slots=True)
class TaggedText:
    """A document in the making. Its tokens are joined by spaces, a sentence to a line."""

    report: Report
    id: str | None = None
    patient: str | None = None
    gap: str = ""
    """What goes before the next token. Set it where the file says."""
    _place: str = ""
    _parts: list[str] = field(default_factory=list)
    _length: int = 0
    _mentions: list[Mention] = field(default_factory=list)
    _open: bool = False

    def add(self, token: str, tag: Tag, place: str) -> None:
        """Append a token."""
        self._place = self._place or place
        self._parts += (self.gap, token)
        start = self._length + len(self.gap)
        self._length, self.gap = start + len(token), " "
        if self._length > limits.NOTE_CHARACTERS:
            raise FinerError(
                f"{self._place}: a document of more than {limits.NOTE_CHARACTERS:,} characters starts here. "
                "Split it into its notes: in CoNLL, put a -DOCSTART- line before every note, or before none."
            )
        role, label = tag
        if role in ("I", "E", "IO") and self._open and self._mentions[-1].label.lower() == label.lower():
            last = self._mentions[-1]
            self._mentions[-1] = Mention(last.place, last.label, ((last.pieces[0][0], self._length),))
        elif role != "O":
            self.report.note(Finding.STRAY_INSIDE, place, role in ("I", "E"))
            self._mentions.append(Mention(place, label, ((start, self._length),)))
        self._open = role in ("B", "I", "IO")

    def end_sentence(self) -> None:
        """End the line, and any mention with it."""
        self._open, self.gap = False, "\n" if self._parts else ""

    def finished(self) -> Iterator[RawDocument]:
        """Yield the document, unless it has no token."""
        if self._parts:
            yield RawDocument(
                self._place, "".join(self._parts), self._mentions, self.id, self.patient, exact=True
            )


def gaps_in(text: object, tokens: Sequence[str]) -> list[str] | None:
    """Return the white space before each token in `text`, or None unless the text is just those tokens."""
    if not isinstance(text, str):
        return None
    gaps, at = [], 0
    for token in tokens:
        if (found := text.find(token, at)) < 0 or (gap := text[at:found]).strip():
            return None
        gaps.append(gap)
        at = found + len(token)
    return None if text[at:].strip() else gaps
