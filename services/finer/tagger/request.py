"""A tagging request, checked against the server's limits and the model."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from finer.tagger.errors import RequestError
from finer.tagger.settings import TaggerSettings
from finer_core.inference.pipeline import TagOptions
from finer_core.release.manifest import Release

MAX_TYPES = 4096


class Note(Protocol):
    """A note as a transport has read it."""

    @property
    def id(self) -> str:
        """The caller's label for it."""

    @property
    def text(self) -> str | None:
        """Its text, or None if the transport found that to be over the limit."""


@dataclass(frozen=True, repr=False)
class Request:
    """Notes to tag, within the server's limits. `version` pins a model, and `low` work can wait."""

    ids: list[str]
    texts: list[str | None]  # None for a note over the limit
    characters: int
    options: TagOptions
    version: str
    low: bool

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
        characters = sum(map(len, [*ids, *filter(None, texts), *options.types, version]))
        if characters > limits.max_request_characters:
            raise too_many_characters(limits)
        return cls(ids, texts, characters, options, version, low)

    @property
    def memory(self) -> int:
        """The bytes that its strings take."""
        return sum(map(sys.getsizeof, [*self.ids, *self.texts, *self.options.types, self.version]))

    def check(self, release: Release) -> None:
        """Raise RequestError unless `release` is the pinned one and has every type that is named."""
        if self.version and self.version != release.version:
            raise RequestError(
                "FAILED_PRECONDITION",
                f"model_version is not the one being served, {release.version}. Pin that one, or none.",
            )
        if not set(self.options.types).issubset(release.types):
            raise invalid(
                f"`types` names a type that model {release.version} does not have. It has: "
                f"{', '.join(release.types) or 'none yet'}."
            )


def too_many_characters(limits: TaggerSettings) -> RequestError:
    """Make the error for a request that is too long as a whole."""
    return invalid(f"more than {limits.max_request_characters:,} characters. Send fewer notes at a time.")


def invalid(message: str) -> RequestError:
    """Make the error for a request that no retry would mend."""
    return RequestError("INVALID_ARGUMENT", message)
