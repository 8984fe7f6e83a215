"""Gives a mention the codes of a site's vocabulary."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from finer_core.clinical.findings import Concept
from finer_core.clinical.names_index import NamesIndex, Strings
from finer_core.clinical.phrases import fold
from finer_core.clinical.vocabulary_table import Row

DEFAULT_FLOOR = 0.5
_MOST_CONCEPTS, _MOST_CHARACTERS, _REMEMBERED = 3, 300, 20_000
_WORD = re.compile(r"[^\W\d_]+|\d+")
_NUMBER = re.compile(r"\d+")
_ABBREVIATION = 3  # characters, up to which a name must match exactly
_POSSESSIVE = re.compile(r"'s\b")
_BRITISH = re.compile(r"(?<=.)a(?=e..)|o(?=e...)|(?<=..o)u(?=rs?$)")
_PLURAL = re.compile(r"(?<=..[^siu])s$")
_SMALL = frozenset(("of", "the"))
_INEXACT = 0.99  # so that only an equal name scores 1


class Spelling:
    """Writes names alike that differ in case, order of words, number, British spelling or listed words."""

    def __init__(self, same: Iterable[Sequence[str]]) -> None:
        self._same = {_stem(fold(word)): _stem(fold(words[0])) for words in same for word in words}

    def normal(self, name: str, seen: dict[str, str]) -> str:
        """Return the name's normal form. `seen` remembers the words that it has worked out."""
        words = []
        for word in _WORD.findall(_POSSESSIVE.sub("", fold(name))):
            if word not in seen:
                stem = _stem(word)
                seen[word] = self._same.get(stem, stem)
            if word not in _SMALL:
                words.append(seen[word])
        return " ".join(sorted(words))


def _stem(word: str) -> str:
    word = _BRITISH.sub("", word.replace("sulph", "sulf"))
    return f"{word[:-3]}y" if word.endswith("ies") and len(word) > 5 else _PLURAL.sub("", word)


class Vocabulary:
    """One code system's concepts, and the site's own names for them."""

    def __init__(
        self, system: str, rows: Iterable[Row], own_names: Iterable[Row], spelling: Spelling, floor: float
    ) -> None:
        self._system, self._spelling, self._floor = system, spelling, floor
        self._codes, self._displays, self._omop_ids = Strings(), Strings(), array("i")
        self._written, self._owners, self._preferred = Strings(), array("i"), bytearray()
        names, numbers, seen = Strings(), dict[str, int](), dict[str, str]()

        def add(row: Row) -> None:
            if new := row.code not in numbers:
                numbers[row.code] = len(numbers)
                self._codes.append(row.code)
                self._displays.append(row.names[0])
                self._omop_ids.append(row.omop_id)
            for place, name in enumerate(row.names):
                names.append(spelling.normal(name, seen))
                self._written.append(_plain(name))
                self._owners.append(numbers[row.code])
                self._preferred.append(new and not place)

        for row in rows:
            add(row)
        self._first_own = len(names)
        votes = Counter((row.code, name) for row in own_names for name in row.names)
        for (code, name), _ in votes.most_common():
            add(Row(code, [name], 0))
        self._index, self._answers = NamesIndex(names), dict[str, tuple[Concept, ...]]()

    def __len__(self) -> int:
        return len(self._codes)

    def concepts(self, mention: str, long_forms: Mapping[str, str]) -> tuple[Concept, ...]:
        """Return a mention's likeliest concepts, best first. `long_forms` are its note's abbreviations."""
        if len(mention) > _MOST_CHARACTERS:
            return ()
        spelt_out = long_forms.get(mention) or long_forms.get(mention.removesuffix("s"))
        spelt_out = spelt_out or " ".join(long_forms.get(word, word) for word in mention.split())
        if _plain(spelt_out) == _plain(mention):
            return self._looked_up(mention)
        # What the note itself says an abbreviation means goes before what it means elsewhere.
        defined, bare = self._looked_up(spelt_out), self._looked_up(mention)
        return defined if defined and (defined[0].score > 0.7 or not bare or bare[0].score < 1) else bare

    def _looked_up(self, mention: str) -> tuple[Concept, ...]:
        if (answer := self._answers.get(mention)) is None:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            answer = self._answers[mention] = self._search(mention)
        return answer

    def _search(self, mention: str) -> tuple[Concept, ...]:
        if not (name := self._spelling.normal(mention, {})):
            return ()
        plain = _plain(mention)
        found = [(n, 1.0) for n in self._index.equal(name)]
        if not found and len(name) > _ABBREVIATION:
            numbers, similar = set(_NUMBER.findall(name)), self._index.similar(name)
            found = [(n, min(score, _INEXACT)) for n, score in similar if self._agrees(n, numbers)]

        def rank(match: tuple[int, float]) -> tuple[object, ...]:
            n, score = match
            own, as_written = n >= self._first_own, self._written[n] == plain
            return -round(score, 4), not own, not as_written, not (own or self._preferred[n]), n

        best: dict[int, float] = {}
        for n, score in sorted(found, key=rank):
            if score >= self._floor and len(best) < _MOST_CONCEPTS:
                best.setdefault(self._owners[n], round(score, 4))
        return tuple(
            Concept(self._system, self._codes[n], self._displays[n], score, self._omop_ids[n])
            for n, score in best.items()
        )

    def _agrees(self, name: int, numbers: set[str]) -> bool:
        """Return whether a name's numbers do not contradict a mention's: type 1 is not nearly type 2."""
        own = set(_NUMBER.findall(self._written[name]))
        return not (own and numbers) or own <= numbers or numbers <= own


def _plain(name: str) -> str:
    return " ".join(fold(name).split())
