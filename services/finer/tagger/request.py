"""A tagging request, checked against the server's limits and the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from finer.tagger.errors import RequestError
from finer.tagger.settings import TaggerSettings
from finer_core.inference.pipeline import TagOptions
from finer_core.release.manifest import Release

_MAX_TYPES = 4096


class Note(Protocol):
    """A note as a transport has read it."""

    id: str
    text: str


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
        if len(options.types) > _MAX_TYPES:
            raise invalid(f"more than {_MAX_TYPES:,} types. Leave `types` empty to get all.")
        if not 0 <= options.min_score <= 1:
            raise invalid("min_score must be from 0 to 1.")
        ids = [note.id for note in notes]
        texts = [text if len(text := note.text) <= limits.max_note_characters else None for note in notes]
        characters = sum(map(len, [*ids, *filter(None, texts), *options.types, version]))
        if characters > limits.max_request_characters:
            raise invalid(
                f"more than {limits.max_request_characters:,} characters. Send fewer notes at a time."
            )
        return cls(ids, texts, characters, options, version, low)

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


def invalid(message: str) -> RequestError:
    """Make the error for a request that no retry would mend."""
    return RequestError("INVALID_ARGUMENT", message)
