"""The one path from a note's text to its finished entities: split, run, decode, filter, offsets, redact.

Whatever clinical a caller asks for is added once the whole note is decoded.
The tagger runs the model itself, between `slices` and a `Finisher`, so that requests share batches.
"""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from finer_core.clinical.annotation import NOBODY, About, annotate
from finer_core.clinical.findings import Attributes, Cue, Find
from finer_core.clinical.rules import NO_SITE, Site
from finer_core.errors import FinerError
from finer_core.inference.batches import cost
from finer_core.inference.processor import Processor
from finer_core.records import Record, added_field
from finer_core.release.names import ReleaseNames
from finer_core.text.decode import Logits
from finer_core.text.offsets import Unit, counted_in, length, offsets_in
from finer_core.text.redaction import Style, redact
from finer_core.text.spans import Entity
from finer_core.text.windows import Window

if TYPE_CHECKING:
    from finer_core.inference.engine import Engine

_TEXTS_AT_ONCE = 256


class TagOptions(Record):
    """Which entities a caller wants, and in what form. No `types` means all of them."""

    types: tuple[str, ...] = ()
    min_score: float = 0
    offset_unit: Unit = "code_points"
    redaction: Style | None = None
    assertions: bool = added_field(False)
    concepts: bool = added_field(False)
    identifiers: bool = added_field(False)
    surrogates: bool = added_field(False)
    names: tuple[tuple[str, str], ...] = added_field(())  # what an answer calls a type; "" leaves it out

    def resolved(self, names: ReleaseNames, others: Container[str]) -> "TagOptions":
        """Return these options with `types` as the model's own, and with what to call each in the answer.

        `others` are the types that rules find. Raises UnknownType for any further one.
        """
        own = [name for name in self.types if names.knows(name) or name not in others]
        called = names.answers(own, redacting=bool(self.style))
        keys = [entry.key for entry in names.types.entries if not self.types or (own and entry.key in called)]
        renamed = tuple((key, called.get(key, "")) for key in keys if called.get(key) != key)
        types = tuple(names.key(name) if names.knows(name) else name for name in self.types)
        return self.model_copy(update={"types": types, "names": renamed})

    @property
    def clinical(self) -> bool:
        """Whether any of the clinical additions is asked for, and with them the site's rules."""
        return self.assertions or self.concepts or self.identifiers or self.surrogates

    @property
    def finds_identifiers(self) -> bool:
        """Whether the built-in patterns run. Surrogates need them, to find the dates."""
        return self.identifiers or self.surrogates

    @property
    def style(self) -> str | None:
        """How the note is redacted, if it is."""
        return "surrogate" if self.surrogates else self.redaction

    def lacking(self, site: Site) -> str:
        """Say why a site cannot do what is asked, and the remedy. Empty if it can."""
        if self.surrogates and self.redaction == "mask":
            return "surrogates and masks exclude each other. Ask for one."
        if self.surrogates and site.key is None:
            return "surrogates need the site's key. Give --surrogate-key, or surrogate_key under [tagger]."
        return ""


class TaggedEntity(NamedTuple):
    """An entity as a caller gets it: offsets in the caller's unit, and no text under redaction."""

    type: str
    start: int
    end: int
    text: str
    score: float


@dataclass(frozen=True, repr=False)
class TaggedNote:
    """One note's answer, or the `error` that took its place. `found` is the model's, before any filter.

    `attributes` has an item for each entity if anything clinical was asked for.
    """

    found: Sequence[Entity] = ()
    entities: Sequence[TaggedEntity] = ()
    redacted_text: str | None = None
    error: str = ""
    attributes: Sequence[Attributes] = ()


class Part(NamedTuple):
    """Some consecutive windows of the note with this index, and whether they are its last."""

    note: int
    windows: list[Window]
    last: bool


def tag_notes(
    engine: "Engine",
    texts: Sequence[str],
    options: TagOptions,
    site: Site = NO_SITE,
    about: Sequence[About] = (),
) -> Iterator[TaggedNote]:
    """Run the whole pipeline on notes that fit in memory together."""
    (parts,) = slices(engine.processor, texts, lambda: sys.maxsize)
    logits = engine.logits([window for part in parts for window in part.windows])
    return Finisher(engine.processor, texts, options, site, about).feed(parts, logits)


def find_entities(engine: "Engine", texts: Sequence[str]) -> list[Sequence[Entity]]:
    """Return the model's own entities in any number of notes, for scoring. Raises if it fails on one."""
    found = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        for note in tag_notes(engine, texts[start : start + _TEXTS_AT_ONCE], TagOptions()):
            if note.error:
                raise FinerError(note.error)
            found.append(note.found)
    return found


def slices(processor: Processor, texts: Iterable[str], tokens: Callable[[], int]) -> Iterator[list[Part]]:
    """Cut notes into windows as they are asked for, and yield them in slices of about `tokens()` tokens."""
    parts, room = list[Part](), tokens()
    for note, text in enumerate(texts):
        windows: list[Window] = []
        for window in processor.windower.windows(text):
            if room <= 0:
                yield [*parts, Part(note, windows, last=False)]
                parts, windows, room = [], [], tokens()
            windows.append(window)
            room -= cost(window.size)
        parts.append(Part(note, windows, last=True))
    yield parts


class Finisher:
    """Turns the logits of `slices`, in order, into each part's share of its note's answer.

    A note's shares, joined, are its whole answer. If its last share has an error, the others are void.
    `about` has an item for each note, or none.
    """

    def __init__(
        self,
        processor: Processor,
        texts: Sequence[str],
        options: TagOptions,
        site: Site = NO_SITE,
        about: Sequence[About] = (),
    ) -> None:
        self._processor, self._texts, self._options = processor, texts, options
        self._site, self._about = site, about
        self._begin_note()

    def feed(self, parts: Iterable[Part], logits: Iterable[Logits | None]) -> Iterator[TaggedNote]:
        """Yield a share for each part, given the logits of all their windows. None marks one that failed."""
        remaining = iter(logits)
        for part in parts:
            rows = [row for row in islice(remaining, len(part.windows)) if row is not None]
            try:
                if len(rows) < len(part.windows):
                    raise FinerError("the model failed on this note. Try again, and see the server's log.")
                self._processor.check(rows)
            except FinerError as error:
                self._error = str(error)
            yield TaggedNote(error=self._error) if self._error else self._share(part, rows)
            if part.last and part.note + 1 < len(self._texts):
                self._begin_note()

    def _begin_note(self) -> None:
        self._decoder, self._error = self._processor.decoder(), ""
        self._read = self._units = 0  # how much of the note is answered, in code points and the caller's unit
        self._held: list[Entity] = []  # until the note's end, for the clinical work

    def _share(self, part: Part, logits: Sequence[Logits]) -> TaggedNote:
        text, read, units = self._texts[part.note], self._read, self._units
        found = self._decoder.feed(part.windows, logits, last=part.last)
        about = self._about[part.note] if self._about else NOBODY
        if self._options.clinical or about.known:
            self._held += found
            return (
                finish_whole(text, self._held, self._options, self._site, about)
                if part.last
                else TaggedNote()
            )
        self._read = len(text) if part.last else found[-1].end if found else read
        text = text[read : self._read]
        if not part.last:
            self._units += length(text, self._options.offset_unit)
        within = [Entity(e.start - read, e.end - read, e.type, e.score) for e in found] if read else found
        share = finish(text, within, self._options, origin=units)
        return replace(share, found=found) if read else share


def finish(text: str, found: Sequence[Entity], options: TagOptions, *, origin: int = 0) -> TaggedNote:
    """Filter a text's entities, give offsets in the caller's unit from `origin`, and redact those kept."""
    style, unit = options.redaction, options.offset_unit
    least = _least_score(options)
    kept = [e for e in found if e.score >= least and (not options.types or e.type in options.types)]
    if called := dict(options.names):
        kept = [e._replace(type=name) for e in kept if (name := called.get(e.type, e.type))]
    entities = [
        TaggedEntity(e.type, origin + start, origin + end, "" if style else text[e.start : e.end], e.score)
        for e, (start, end) in zip(kept, offsets_in(text, kept, unit), strict=True)
    ]
    return TaggedNote(found, entities, redact(text, kept, style, unit) if style else None)


def finish_whole(
    text: str, found: Sequence[Entity], options: TagOptions, site: Site, about: About
) -> TaggedNote:
    """Do as `finish` for a whole note, with the site's rules and whatever clinical is asked for."""
    if not (options.clinical or about.known):
        return finish(text, found, options)
    site = site if options.clinical else NO_SITE  # known values alone must not change how a note is read
    least, called = _least_score(options), dict(options.names)
    kept = [e for e in found if e.score >= least and called.get(e.type, e.type)]
    finds, attributes, redacted = annotate(text, kept, about, options, site)
    finds = [find._replace(type=called.get(find.type) or find.type) for find in finds] if called else finds
    spans: list[Find | Cue] = [*finds, *(cue for a in attributes if a.assertion for cue in a.assertion.cues)]
    at = counted_in(
        text, (offset for span in spans for offset in (span.start, span.end)), options.offset_unit
    )
    entities = [
        TaggedEntity(f.type, at[f.start], at[f.end], "" if options.style else text[f.start : f.end], f.score)
        for f in finds
    ]
    for number, each in enumerate(attributes if options.offset_unit != "code_points" else ()):
        if each.assertion:
            moved = tuple(Cue(at[cue.start], at[cue.end]) for cue in each.assertion.cues)
            attributes[number] = replace(each, assertion=replace(each.assertion, cues=moved))
    return TaggedNote(found, entities, redacted, attributes=attributes)


def _least_score(options: TagOptions) -> float:
    return float(np.float32(options.min_score))  # as the API carries it, so that every caller gets the same
