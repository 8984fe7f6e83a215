"""The rules in force: the built-in ones with a site's own, ready to run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from finer_core.clinical.concepts import Spelling, Vocabulary
from finer_core.clinical.cues import Language, Meaning, WordList
from finer_core.clinical.phrases import Phrases, Tokens, spelt_out
from finer_core.clinical.rules_file import Action, Kind, RulesFile, fault, read_rules_file
from finer_core.clinical.site_patterns import SitePattern
from finer_core.clinical.surrogates import SurrogateKey
from finer_core.clinical.vocabulary_table import Row, read_rows
from finer_core.decoding import read_text
from finer_core.errors import FinerError
from finer_core.files import file_hash
from finer_core.records import canonical, sha256_hex


@cache
def _english() -> RulesFile:
    return read_rules_file(Path(__file__).with_name("english.toml"))[0]


class Rules:
    """A rules file with all that it names. `hash` changes when any of that does, or the built-in lists."""

    def __init__(self, own: RulesFile, folder: Path) -> None:
        layers = [_english(), own] if own.english else [own]
        self.day_first, self.types = own.day_first, frozenset(own.types)
        hashes = [file_hash(folder / path) for _, path in own.files()]
        self.hash = sha256_hex(canonical([[each.model_dump(mode="json") for each in layers], hashes]))[:16]
        words: dict[WordList, list[str]] = {}
        for name, listed in (pair for each in layers for pair in each.words.items()):
            words.setdefault(name, []).extend(listed)
        cues = [(Meaning(r, p), c) for each in layers for r, at in each.cues.items() for p, c in at.items()]
        self.language = Language(cues, words, [pair for each in layers for pair in each.headings.items()])
        self._kinds = {
            bare_name(name): kind
            for each in (_english(), own)
            for kind, listed in each.kinds.items()
            for name in chain.from_iterable(map(spelt_out, listed))
        } | {bare_name(name): rules.kind for name, rules in own.types.items() if rules.kind}
        self._actions = {bare_name(name): rules.redact for name, rules in own.types.items() if rules.redact}
        self.patterns = [(name, SitePattern(p)) for name, rules in own.types.items() for p in rules.patterns]
        self.allowed = Phrases(
            (Tokens(a).words, bare_name(name)) for name, rules in own.types.items() for a in rules.allow
        )
        self.terms = Phrases(
            (Tokens(term).words, name)
            for name, rules in own.types.items()
            for term in chain(rules.terms, *(read_text(folder / p).splitlines() for p in rules.term_files))
        )
        spelling = Spelling(same for each in layers for same in each.concepts.same)
        self.vocabularies: dict[str, list[Vocabulary]] = {}
        for table in own.vocabularies:
            rows, own_names = _rows(folder, table.files), _rows(folder, table.own_names)
            vocabulary = Vocabulary(table.system, rows, own_names, spelling, table.floor)
            if not len(vocabulary):
                raise FinerError(f"{folder / table.files[0]}: holds no concept. Check the export.")
            for type in table.types:
                self.vocabularies.setdefault(bare_name(type), []).append(vocabulary)

    def kind(self, type: str) -> Kind | None:
        """Return what sort of thing a type is, which settles its surrogates and its FHIR resource."""
        return self._kinds.get(bare_name(type))

    def action(self, type: str) -> Action | None:
        """Return what the site has redaction do to a type, if it says."""
        return self._actions.get(bare_name(type))


@cache
def built_in_rules() -> Rules:
    """Return the rules of a site that has no file."""
    return Rules(RulesFile(), Path())


def load_rules(path: Path) -> Rules:
    """Read a rules file, and the files that it names from its own folder. Raises FinerError or OSError."""
    own, text = read_rules_file(path)
    for key, named in own.files():
        if not (path.parent / named).is_file():
            raise fault(path, text, key, f"there is no file {path.parent / named}. Correct the path.")
    return Rules(own, path.parent)


def rules_paths(path: Path) -> list[Path]:
    """Return a rules file, and the files that it names if it can be read."""
    try:
        return [path, *(path.parent / named for _, named in read_rules_file(path)[0].files())]
    except (FinerError, OSError):
        return [path]


@dataclass(frozen=True, eq=False)
class Site:
    """What a site adds to every request: its own rules and its surrogate key, if it has them."""

    own_rules: Rules | None = None
    key: SurrogateKey | None = None

    @classmethod
    def load(cls, rules: Path | None, key: Path | None) -> "Site":
        """Read either file, if it is given."""
        return cls(load_rules(rules) if rules else None, SurrogateKey.read(key) if key else None)

    @property
    def rules(self) -> Rules:
        """The rules in force."""
        return self.own_rules or built_in_rules()


NO_SITE = Site()


def _rows(folder: Path, paths: Sequence[Path]) -> Iterator[Row]:
    return chain.from_iterable(read_rows(folder / path) for path in paths)


@lru_cache(1024)
def bare_name(type: str) -> str:
    """Return a type's name without case or punctuation, which is how rules apply to it."""
    return re.sub(r"[\W_]", "", type.casefold())
