"""What types are called, what they mean, and which are retired.

A type's first name is its key for ever: charters, examples, models, plans and releases hold no other.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from finer_core.records import Record
from finer_core.text.spans import Document

MAX_DEFINITION = 2000


def printable_label(text: str) -> str:
    """Return `text` if it can name a federation or a type. Raises ValueError if not."""
    if not 0 < len(text) <= 100 or not text.isprintable() or text != text.strip():
        raise ValueError("use 1 to 100 printable characters, with no space at either end")
    return text


def type_name(name: str) -> str:
    """Return `name` if a type can have it. Raises ValueError if not."""
    if name == "O":
        raise ValueError("O marks the words outside any entity, and cannot be a type")
    if re.search(r",(?! )", name):
        raise ValueError("give each type on its own, not as a list with commas")
    return printable_label(name)


def _definition(text: str) -> str:
    if len(text) > MAX_DEFINITION or not text.isprintable():
        raise ValueError(f"use at most {MAX_DEFINITION:,} characters, all printable")
    return text


TypeName = Annotated[str, AfterValidator(type_name)]


def fold(name: str) -> str:
    """Return the form that names share if they differ only in letter case and separators."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


class TypeEntry(Record):
    """One type: its key, the names that it was given since, and its definition."""

    key: TypeName
    renamed: tuple[TypeName, ...] = ()  # oldest first
    retired: bool = False
    definition: Annotated[str, AfterValidator(_definition)] = ""

    @property
    def name(self) -> str:
        """Its present name."""
        return self.names[0]

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that it has had, newest first."""
        return tuple(dict.fromkeys(reversed((self.key, *self.renamed))))


class TypeNames(Record):
    """The entries of some types. A type without one goes by its key, and is in use."""

    format: Literal[1] = 1
    entries: tuple[TypeEntry, ...] = ()

    def of(self, keys: Iterable[str]) -> "TypeNames":
        """Return an entry for each of `keys`, in that order, and for no other type."""
        known = {entry.key: entry for entry in self.entries}
        # Unchecked, since a model from elsewhere may have labels that no charter would take.
        return TypeNames(entries=tuple(known.get(key) or TypeEntry.model_construct(key=key) for key in keys))

    def stated(self) -> "TypeNames":
        """Return only the entries that say more than their key."""
        return TypeNames(entries=tuple(e for e in self.entries if e.renamed or e.retired or e.definition))

    def name(self, key: str) -> str:
        """Return a type's present name."""
        return next((entry.name for entry in self.entries if entry.key == key), key)

    def in_use(self, keys: Iterable[str]) -> tuple[str, ...]:
        """Return those of `keys` whose types are not retired."""
        retired = {entry.key for entry in self.entries if entry.retired}
        return tuple(key for key in keys if key not in retired)

    def keys_by_name(self) -> dict[str, str]:
        """Return the key for each name that a type has or had. A key always stands for its own type."""
        keys = {name: entry.key for entry in self.entries for name in entry.names}
        return keys | {entry.key: entry.key for entry in self.entries}

    def imported_as(self) -> dict[str, str | None]:
        """Return the names that an import takes, each with its key, or with None if the type is retired.

        An import matches names by `fold`, so a second spelling is listed only if it means another type in
        use. A retired `medication` thereby leaves its name to `Medication`.
        """
        keys, taken = self.keys_by_name(), dict[str, set[str]]()
        accepted: dict[str, str | None] = {}
        for entry in sorted(self.entries, key=lambda entry: entry.retired):
            for name in (name for name in entry.names if keys[name] == entry.key):
                holders = taken.setdefault(fold(name), set())
                if entry.key not in holders and not (entry.retired and holders):
                    accepted[name] = None if entry.retired else entry.key
                    holders.add(entry.key)
        return accepted

    def described(self) -> list[dict[str, Any]]:
        """Return the entries as commands print them with --json."""
        return [
            {
                "name": entry.name,
                "key": entry.key,
                "earlier_names": entry.names[1:],
                "retired": entry.retired,
                "definition": entry.definition,
            }
            for entry in self.entries
        ]


def under_keys(document: Document, keys: Mapping[str, str | None]) -> Document:
    """Turn a document's types from the names of `imported_as` into its keys. Spans lose their details."""
    spans = tuple(replace(span, type=key) for span in document.spans if (key := keys[span.type]))
    types = frozenset(filter(None, map(keys.get, document.types)))
    return replace(document, spans=spans, types=types, details={})
