"""The form of a rules file, and errors in one that name its line."""

import secrets
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import AfterValidator, Field, ValidationError

from finer_core.clinical.concepts import DEFAULT_FLOOR
from finer_core.clinical.cues import Position, Role, WordList
from finer_core.clinical.site_patterns import SitePattern
from finer_core.decoding import read_toml_text
from finer_core.errors import FinerError
from finer_core.records import Record

Action = Literal["keep", "placeholder", "mask", "surrogate", "shift"]
Kind = Literal[
    "name",
    "place",
    "date",
    "number",
    "email",
    "url",
    "condition",
    "symptom",
    "medication",
    "procedure",
    "allergen",
]
_MOST_CHOICES = 10_000


def _is_pattern(pattern: str) -> str:
    SitePattern(pattern)
    return pattern


def _is_phrase(phrase: str) -> str:
    choices = 1
    for part in phrase.split("{")[1:]:
        choices *= part.partition("}")[0].count("|") + 1
    if not phrase.strip() or phrase.count("{") != phrase.count("}") or choices > _MOST_CHOICES:
        raise ValueError(f"a phrase must have words, closed braces and at most {_MOST_CHOICES:,} spellings")
    return phrase


def _is_name(name: str) -> str:
    if not (0 < len(name) <= 50 and name.isprintable() and name == name.strip()):
        raise ValueError("a name has 1 to 50 printable characters")
    return name


_Phrases = tuple[Annotated[str, AfterValidator(_is_phrase)], ...]
_Name = Annotated[str, AfterValidator(_is_name)]


class TypeRules(Record):
    """What a site says of one type."""

    kind: Kind | None = None
    redact: Action | None = None
    patterns: tuple[Annotated[str, AfterValidator(_is_pattern)], ...] = ()
    terms: tuple[str, ...] = ()
    term_files: tuple[Path, ...] = ()
    allow: tuple[str, ...] = ()


class VocabularyRules(Record):
    """A table of concepts, and the types that it codes."""

    types: tuple[_Name, ...] = Field(min_length=1)
    system: str = Field(pattern=r"^\S+$")
    files: tuple[Path, ...] = Field(min_length=1)
    own_names: tuple[Path, ...] = ()
    floor: float = Field(DEFAULT_FLOOR, ge=0, le=1)


class ConceptRules(Record):
    """The words that mean the same in concepts' names."""

    same: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = ()


class RulesFile(Record):
    """A rules file's contents."""

    format: Literal[1] = 1
    english: bool = True
    day_first: bool = False
    types: dict[_Name, TypeRules] = Field(default_factory=dict)
    vocabularies: tuple[VocabularyRules, ...] = ()
    cues: dict[Role, dict[Position, _Phrases]] = Field(default_factory=dict)
    words: dict[WordList, _Phrases] = Field(default_factory=dict)
    headings: dict[_Name, _Phrases] = Field(default_factory=dict)
    kinds: dict[Kind, _Phrases] = Field(default_factory=dict)
    concepts: ConceptRules = ConceptRules()

    def files(self) -> list[tuple[tuple[str | int, ...], Path]]:
        """Return the other files that it names, each with the key that does."""
        lists: list[tuple[tuple[str | int, ...], tuple[Path, ...]]] = [
            *((("types", name, "term_files"), rules.term_files) for name, rules in self.types.items()),
            *((("vocabularies", n, "files"), each.files) for n, each in enumerate(self.vocabularies)),
            *((("vocabularies", n, "own_names"), each.own_names) for n, each in enumerate(self.vocabularies)),
        ]
        return [((*key, n), path) for key, paths in lists for n, path in enumerate(paths)]


def read_rules_file(path: Path) -> tuple[RulesFile, str]:
    """Return a rules file's contents and its text. Raises FinerError with the line of the first fault."""
    if not (text := read_toml_text(path)).strip():
        raise FinerError(f"{path}: is empty, as a failed copy leaves a file. For no rules, write format = 1.")
    try:
        return RulesFile.model_validate(tomllib.loads(text)), text
    except tomllib.TOMLDecodeError as error:
        raise FinerError(
            f"{path}: not valid TOML: {error}. Correct that line; a pattern goes in single quotes."
        ) from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = "no such key" if problem["type"] == "extra_forbidden" else problem["msg"]
        key = [part for part in problem["loc"] if part != "[key]"]
        raise fault(path, text, key, f"{cause.removeprefix('Value error, ')}. See docs/rules.md.") from None


def fault(path: Path, text: str, key: Sequence[str | int], cause: str) -> FinerError:
    """Make the error for the value at `key` in a rules file."""
    return FinerError(
        f"{path} line {_line(text, key)}: {'.'.join(p for p in key if isinstance(p, str))}: {cause}"
    )


def _line(text: str, key: Sequence[str | int]) -> int:
    """Return the line of the deepest part of `key` that the file has, by writing a mark there."""
    mark = secrets.token_hex()
    holder: Any = None
    value: Any = (document := tomlkit.parse(text))
    for part in key:
        with suppress(LookupError, TypeError):
            holder, value, name = value, value[part], part
    if holder is None:
        return 1
    while isinstance(value, dict | list) and value and not isinstance(value, tomlkit.items.Table):
        holder, name = value, next(iter(value)) if isinstance(value, dict) else 0
        value = holder[name]
    if isinstance(value, tomlkit.items.Table) and not value.is_super_table():
        value.comment(mark)
    else:
        holder[name] = mark
    return tomlkit.dumps(document).partition(mark)[0].count("\n") + 1
