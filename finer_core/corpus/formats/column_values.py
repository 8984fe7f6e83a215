"""What each column of a token table holds, and so whether it could hold the tags."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from finer_core import limits
from finer_core.corpus.formats.tags import MOST_TAGS, OUTSIDE, PLACEHOLDERS, PREFIXED, is_tag
from finer_core.corpus.formats.words import PARTS_OF_SPEECH

# CoNLL-2000's phrases, which CoNLL-2003 has beside its entities, and those of its German part.
_PHRASE = re.compile(r"[BIES]-(?:NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|NC|VC|PC)")
_ATTRIBUTE = re.compile(r"([A-Za-z][\w:\[\]]{0,40})=(.*)")


class Column(NamedTuple):
    """A column, by its position from 0, or one attribute in its cells, as in CoNLL-U's `name=B-PER|a=b`."""

    position: int
    attribute: str = ""

    def value(self, cells: Sequence[str]) -> str:
        """Return the column's value in a row. A missing attribute marks nothing."""
        cell = cells[self.position]
        return cell if "=" not in cell and not self.attribute else _parts(cell).get(self.attribute, "_")


@dataclass(slots=True)
class Values:
    """The values in one column."""

    counts: Counter[str] = field(default_factory=Counter)
    """The first so many different ones: no column of tags has more."""
    total: int = 0
    marks: int = 0
    """A hash that is 0 if every token is outside, and equal for columns that mark the same tokens alike."""

    def add(self, value: str, row: int) -> None:
        """Count one cell."""
        self.total += 1
        if value in self.counts or (
            len(self.counts) <= MOST_TAGS and len(value) <= 2 * limits.LABEL_CHARACTERS
        ):
            self.counts[value] += 1
        if value and value not in OUTSIDE:
            self.marks = hash((self.marks, row, value))

    def share(self, test: Callable[[str], object]) -> float:
        """Return the share of the cells that pass `test`."""
        return sum(count for value, count in self.counts.items() if test(value)) / self.total

    @property
    def tags(self) -> bool:
        """Whether they are plainly tags, be it with a few faults or with _ for outside."""
        if self.share(lambda value: value in ("O", "o") or PREFIXED.fullmatch(value)) >= 0.25:
            return True
        return self.share(is_tag) > 0 and self.share(lambda value: is_tag(value) or value in OUTSIDE) >= 0.9

    @property
    def typed(self) -> bool:
        """Whether most that mark something have both a role and a label."""
        return self._most_marks(PREFIXED.fullmatch)

    @property
    def phrases(self) -> bool:
        """Whether they are a chunker's tags."""
        return self._most_marks(_PHRASE.fullmatch)

    @property
    def parts_of_speech(self) -> bool:
        """Whether they are a part-of-speech tagger's."""
        return self.share(PARTS_OF_SPEECH.fullmatch) >= 0.5

    @property
    def sparse(self) -> bool:
        """Whether they could be bare labels, with _ for outside."""
        return bool(self.marks) and self.share(PLACEHOLDERS.__contains__) >= 0.25

    def _most_marks(self, test: Callable[[str], object]) -> bool:
        return bool(self.marks) and 2 * self.share(test) > 1 - self.share(OUTSIDE.__contains__)


def count_values(rows: Iterable[Sequence[str]], positions: Sequence[int]) -> dict[Column, Values]:
    """Count the values at those positions, and of each attribute there, in the order of the columns."""
    found = defaultdict[Column, Values](Values)
    plain = [Column(position) for position in positions]
    for row, cells in enumerate(rows):
        for column in plain:
            if "=" not in (cell := cells[column.position]):
                found[column].add(cell, row)
                continue
            for attribute, value in _parts(cell).items():
                if (part := Column(column.position, attribute)) in found or len(found) < MOST_TAGS:
                    found[part].add(value, row)
    return dict(sorted(found.items(), key=lambda item: item[0]))


def _parts(cell: str) -> dict[str, str]:
    """Return a cell's attributes by name, and under "" whatever else it holds."""
    items = [(item, _ATTRIBUTE.fullmatch(item)) for item in cell.split("|")]
    rest = "|".join(item for item, match in items if not match)
    return {"": rest or "_"} | {match[1]: match[2] for _, match in items if match}
