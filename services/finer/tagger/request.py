"""A tagging request, checked against the server's limits and the model."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol, Self

from finer.tagger.errors import RequestError
from finer.tagger.settings import TaggerSettings
from finer_core.clinical.annotation import About, types_from_rules
from finer_core.clinical.known import known_fault
from finer_core.clinical.rules import Site
from finer_core.inference.pipeline import TagOptions
from finer_core.release.manifest import Release
from finer_core.release.names import ReleaseNames, UnknownType
from finer_core.text.spans import Known

MAX_TYPES = 4096


class Note(Protocol):
    """A note as a transport has read it."""

    @property
    def id(self) -> str:
        """The caller's label for it."""

    @property
    def text(self) -> str | None:
        """Its text, or None if the transport found that to be over the limit."""

    @property
    def patient(self) -> str:
        """Whose it is, or empty."""

    @property
    def known(self) -> Sequence[Any]:
        """That patient's names and numbers, each with a `type` and a `text`."""


@dataclass(frozen=True, repr=False)
class Request:
    """Notes to tag, within the server's limits. `version` pins a model, and `low` work can wait."""

    ids: list[str]
    texts: list[str | None]  # None for a note over the limit
    characters: int
    options: TagOptions
    version: str
    low: bool
    about: Sequence[About] = ()  # of each note, or empty if no note has a patient or known values

    @classmethod
    def checked(
        cls, notes: Sequence[Note], options: TagOptions, limits: TaggerSettings, *, version: str, low: bool
    ) -> Self:
        """Make a request, or raise RequestError if it is past a limit."""
        if len(notes) > limits.max_documents:
            raise invalid(f"more than {limits.max_documents:,} documents. Send them in several requests.")
        if len(options.types) > MAX_TYPES:
            raise invalid(f"more than {MAX_TYPES:,} types. Leave `types` empty to get all.")
        if not 0 <= options.min_score <= 1:
            raise invalid("min_score must be from 0 to 1.")
        ids = [note.id for note in notes]
        read = (note.text for note in notes)
        texts = [None if text and len(text) > limits.max_note_characters else text for text in read]
        about = _about(notes)
        characters = sum(map(len, [*ids, *filter(None, texts), *options.types, version, *_strings(about)]))
        if characters > limits.max_request_characters:
            raise too_many_characters(limits)
        return cls(ids, texts, characters, options, version, low, about)

    @property
    def memory(self) -> int:
        """The bytes that its strings take."""
        strings = [*self.ids, *self.texts, *self.options.types, self.version, *_strings(self.about)]
        return sum(map(sys.getsizeof, strings))

    @property
    def uses_rules(self) -> bool:
        """Whether any of its notes needs the clinical work."""
        return self.options.clinical or any(each.known for each in self.about)

    def resolved(self, release: Release, names: ReleaseNames, site: Site) -> "Request":
        """Return the request with its types as the model knows them.

        Raises RequestError unless `release` is the pinned one, and it and `site` can do all that is asked.
        """
        if self.version and self.version != release.version:
            raise RequestError(
                "FAILED_PRECONDITION",
                f"model_version is not the one being served, {release.version}. Pin that one, or none.",
            )
        if lacking := self.options.lacking(site):
            raise invalid(lacking) if site.key else RequestError("FAILED_PRECONDITION", lacking)
        if not (self.options.types or names.changed):
            return self
        known = {each.type for about in self.about for each in about.known}
        others = known | types_from_rules(self.options, site) if self.options.clinical else known
        try:
            return replace(self, options=self.options.resolved(names, others))
        except UnknownType as error:
            raise invalid(str(error)) from None


def _about(notes: Sequence[Note]) -> list[About]:
    if not any(note.patient or note.known for note in notes):
        return []
    about = [About(note.patient or None, tuple(Known(k.type, k.text) for k in note.known)) for note in notes]
    for number, each in enumerate(about):
        if fault := known_fault(each.known):
            raise invalid(f"document {number}: {fault}")
    return about


def _strings(about: Sequence[About]) -> list[str]:
    return [part for each in about for part in (each.patient or "", *chain.from_iterable(each.known))]


def too_many_characters(limits: TaggerSettings) -> RequestError:
    """Make the error for a request that is too long as a whole."""
    return invalid(f"more than {limits.max_request_characters:,} characters. Send fewer notes at a time.")


def invalid(message: str) -> RequestError:
    """Make the error for a request that no retry would mend."""
    return RequestError("INVALID_ARGUMENT", message)
