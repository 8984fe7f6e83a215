"""The steward's changes to the catalogue, and the rule that keeps its names apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, count

from finer_core.errors import FinerError
from finer_core.records import refusing
from finer_core.text.type_names import TypeEntry, TypeNames, fold, type_name

_LETTERS_FOR_A_SLIP = (4, 10)  # the lengths from which one slip, and two, leave a name recognisable


@dataclass(frozen=True)
class TypeChanges:
    """What to change in the catalogue, in the order in which it is done. Types go by any of their names."""

    retire: Sequence[str] = ()
    rename: Sequence[tuple[str, str]] = ()
    reinstate: Sequence[str] = ()
    add: Sequence[str] = ()
    define: Sequence[tuple[str, str]] = ()
    allow_similar: bool = False

    def applied_to(self, types: TypeNames) -> TypeNames:
        """Return the catalogue after all the changes. Raises FinerError if any is refused."""
        draft = _Draft({entry.key: entry for entry in types.entries}, self.allow_similar)
        for name in self.retire:
            draft.change(draft.find(name), retired=True)
        for name, new in self.rename:
            draft.rename(draft.find(name), new.strip())
        for name in self.reinstate:
            draft.reinstate(draft.find(name))
        for name in self.add:
            draft.add(name.strip())
        for name, text in self.define:
            draft.change(draft.find(name), definition=" ".join(text.split()))
        if all(entry.retired for entry in draft.entries.values()):
            raise _refusal("the catalogue needs at least one type that is not retired. Add another first.")
        return TypeNames(entries=tuple(draft.entries.values()))


def twins(types: TypeNames) -> list[tuple[str, str]]:
    """Return the pairs of types in use whose names an import cannot tell apart. Release 0.1.0 signed such."""
    names = [entry.name for entry in types.entries if not entry.retired]
    return [(one, other) for one, other in combinations(names, 2) if fold(one) == fold(other)]


def is_near(one: str, other: str) -> bool:
    """Return whether one name may be a slip for the other: a letter added, lost, changed or swapped.

    Another number or another first letter makes another name, as with T047 and T048, or Height and Weight.
    """
    a, b = (fold(name).replace("_", "") for name in (one, other))
    numbers = [re.findall(r"\d+", name) for name in (a, b)]
    if a != b and ((all(numbers) and numbers[0] != numbers[1]) or (a[1:] == b[1:] and (a + b).isascii())):
        return False
    return _within(a, b, slips=sum(max(len(a), len(b)) >= length for length in _LETTERS_FOR_A_SLIP))


def _within(a: str, b: str, *, slips: int) -> bool:
    if a == b or not slips:
        return a == b
    same = next(n for n in count() if a[n : n + 1] != b[n : n + 1])
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:]), *[(a[2:], b[2:])] * (a[:2] == b[:2][::-1])]
    return any(_within(*rest, slips=slips - 1) for rest in rests)


@dataclass
class _Draft:
    entries: dict[str, TypeEntry]
    allow_similar: bool

    def find(self, name: str) -> TypeEntry:
        if entry := self._named(name := name.strip()):
            return entry
        near = [entry.name for entry in self.entries.values() if is_near(name, entry.name)]
        hint = f"Did you mean {' or '.join(near)}?" if near else "`finer steward types` lists them."
        raise _refusal(f"no type is called {name}. {hint}")

    def change(self, entry: TypeEntry, **changes: object) -> None:
        with refusing(f"no charter was signed (type {entry.name}, ", ")."):
            self.entries[entry.key] = TypeEntry.model_validate(dict(entry) | changes)

    def add(self, name: str) -> None:
        if (entry := self._named(name)) is None:
            self._check_name(name, key=name)
            self.entries[name] = TypeEntry(key=name)
        elif entry.retired:
            raise _refusal(f"{name} is retired. To use it again, give it to --reinstate.")

    def rename(self, entry: TypeEntry, name: str) -> None:
        if name != entry.name:
            self._check_name(name, key=entry.key)
            self.change(entry, renamed=(*entry.renamed, name))

    def reinstate(self, entry: TypeEntry) -> None:
        for other in self._others(entry.key):
            if entry.retired and not other.retired and fold(other.name) == fold(entry.name):
                raise _refusal(
                    f"{entry.name} and {other.name} differ only in letter case or separators. Retire or "
                    "rename one of them in the same command."
                )
        self.change(entry, retired=False)

    def _named(self, name: str) -> TypeEntry | None:
        return next((entry for entry in self.entries.values() if name in entry.names), None)

    def _others(self, key: str) -> list[TypeEntry]:
        return [entry for entry in self.entries.values() if entry.key != key]

    def _check_name(self, name: str, *, key: str) -> None:
        try:
            type_name(name)
        except ValueError as error:
            raise _refusal(f"{name!r} cannot name a type ({error}).") from None
        for other in self._others(key):
            if taken := next((each for each in other.names if fold(each) == fold(name)), None):
                was = "" if taken == other.name else f" (now {other.name})"
                raise _refusal(
                    f"{name} is taken by the type {taken}{was}, since letter case and separators do not tell "
                    "names apart. Choose another name. If two types mean the same, --retire one."
                )
        for other in self._others(key):
            if not (self.allow_similar or other.retired) and is_near(name, other.name):
                raise _refusal(
                    f"{name} is very like the type {other.name}. If the two really differ, pass "
                    "--allow-similar. To mend a misspelt type, use `finer steward types --rename OLD=NEW`."
                )


def _refusal(why: str) -> FinerError:
    return FinerError(f"no charter was signed: {why}")
