"""The names by which callers know a release's types. They lie in its store, so change with no new model."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from finer_core.errors import FinerError
from finer_core.release.manifest import Release
from finer_core.text.type_names import TypeNames

TYPE_NAMES = "types.json"


class UnknownType(FinerError):
    """A caller named a type that the release cannot find. The message never quotes the caller."""


class ReleaseNames:
    """Translates between a release's own names for its types, which are their keys, and callers' names."""

    def __init__(self, release: Release, names: TypeNames) -> None:
        self._version = release.version
        self.types = names.of(release.types)
        """An entry for each type that the release finds, retired ones too."""
        self._keys = self.types.keys_by_name()
        self.changed = any(entry.renamed or entry.retired for entry in self.types.entries)

    @classmethod
    def read(cls, release: Release) -> "ReleaseNames":
        """Take the names from the release's store. Outside a node's store, types go by their keys."""
        return cls(release, read_type_names(release.folder.parent))

    @property
    def shown(self) -> tuple[str, ...]:
        """The present names of the types that are in use."""
        return tuple(entry.name for entry in self.types.entries if not entry.retired)

    @property
    def definitions(self) -> dict[str, str]:
        """The definition of each shown type that has one, by its present name."""
        return {e.name: e.definition for e in self.types.entries if e.definition and not e.retired}

    def knows(self, name: str) -> bool:
        """Return whether a name is, or was, that of one of the release's types."""
        return name in self._keys

    def key(self, name: str) -> str:
        """Return the model's own name for a type's present or earlier name. Raises UnknownType."""
        if name not in self._keys:
            raise UnknownType(
                f"`types` names a type that model {self._version} does not have. It has: "
                f"{', '.join(self.shown) or 'none yet'}."
            )
        return self._keys[name]

    def answers(self, asked: Sequence[str], *, redacting: bool) -> dict[str, str]:
        """Return the types that an answer keeps, by key, each with what the answer calls it.

        A type that was `asked` for is called what the caller first called it, and is kept even if retired.
        With none asked for, types have their present names. Retired ones are then left out, except when
        `redacting`, since retiring a type must not uncover its text.
        """
        if asked:
            return {self.key(name): name for name in reversed(asked)}
        return {entry.key: entry.name for entry in self.types.entries if redacting or not entry.retired}


def read_type_names(store: Path) -> TypeNames:
    """Read a store's types.json, which may be absent. Raises FinerError if it is damaged."""
    with suppress(FileNotFoundError):
        return TypeNames.read(store / TYPE_NAMES)
    return TypeNames()
