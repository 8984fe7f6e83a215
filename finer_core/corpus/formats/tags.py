"""What the tags on tokens mean, in IO, IOB1, BIO, BIOES or BILOU."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from finer_core import limits
from finer_core.errors import FinerError

PLACEHOLDERS = frozenset({"_", "-", "*"})
OUTSIDE = PLACEHOLDERS | {"O", "o"}
PREFIXED = re.compile(r"[BIESLUMbi][-_]([^\W\d].*)|(\S+)-[BIESLU]")
"""A tag that has both a role and a label."""
MOST_TAGS = 4 * limits.LABELS

_UNNAMED = "ENTITY"
# BILOU's L and U, and BMES's M, under their BIOES names.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_SCHEMES = (
    re.compile(r"(?P<role>[BIMELSU])(?:[-_](?P<label>.+))?", re.IGNORECASE),
    re.compile(r"(?P<label>.+)-(?P<role>[BIMELSU])"),
)
_NUMBER = re.compile(r"(-?\d{1,9})\d*(?:\.0)?")
_SECOND_TAG = re.compile(r"[\s|,;][BI]-\w|[|,;]O\b|\sO\s+O\b")


class Tag(NamedTuple):
    """A token's role, as B, I, E, S, O, or IO for a bare label, and its label."""

    role: str
    label: str


def is_tag(cell: str) -> bool:
    """Say whether `cell` could be little else than a tag. A bare label could be any word."""
    return cell in ("O", "o", "B", "I") or PREFIXED.fullmatch(cell) is not None


def could_be_tag(cell: str) -> bool:
    """Say whether `cell` is a tag in any scheme, or a bare label in capitals."""
    return cell in OUTSIDE or cell.isupper() or any(scheme.fullmatch(cell) for scheme in _SCHEMES)


class TagSet:
    """Collects a file's tags, since it takes all of them to tell their scheme.

    `names` are the tags that numbers stand for.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._first: dict[str, tuple[str, str]] = {}

    def add(self, written: str, place: str) -> None:
        """Note a tag, and refuse what cannot be one."""
        if written in self._first:
            return
        tag = self._named(written, place)
        if not tag or len(tag) > 2 * limits.LABEL_CHARACTERS or len(self._first) > MOST_TAGS:
            raise FinerError(
                f"{place}: has no tag such as O or B-NAME where the tags should be. Give every token one, or "
                "say where they are with --tag-column."
            )
        if _SECOND_TAG.search(tag):
            raise FinerError(f"{place}: has several tags in the place of one. Give each token a single tag.")
        self._first[written] = tag, place

    def meanings(self) -> dict[str, Tag]:
        """Return the meaning of each tag as it is written."""
        marking = {tag: place for tag, place in self._first.values() if tag not in OUTSIDE}
        meant = _parsed(marking)
        return {written: meant.get(tag, Tag("O", "")) for written, (tag, _) in self._first.items()}

    def _named(self, written: str, place: str) -> str:
        if not (number := _NUMBER.fullmatch(written)):
            return written
        if 0 <= int(number[1]) < len(self._names):
            return self._names[int(number[1])]
        if self._names:
            raise FinerError(
                f"{place}: a tag's number is not among the {len(self._names):,} of --tag-names, which count "
                "from 0. List every tag in order."
            )
        raise FinerError(
            f"{place}: has a number in place of a tag such as O (the letter) or B-NAME. List the tags from "
            "number 0 with --tag-names O,B-NAME,I-NAME, or say where their names are with --tag-column."
        )


def _parsed(places: dict[str, str]) -> dict[str, Tag]:
    for scheme in _SCHEMES:
        parsed = {
            tag: Tag(_ROLES[match["role"].upper()], (match["label"] or _UNNAMED).strip())
            for tag in places
            if (match := scheme.fullmatch(tag))
        }
        bare = [place for tag, place in places.items() if tag not in parsed]
        if not bare:
            return parsed
        # Among bare names, E-MAIL is a name too; but B- and I- mean that the others lost their prefix.
        if any(role in ("B", "I") for role, _ in parsed.values()):
            raise FinerError(
                f"{bare[0]}: this tag has no B- or I- prefix, while others have one. Give a prefix to every "
                "tag but O, or to none. If it is a heading, name it with --tag-column."
            )
    return {tag: Tag("IO", tag) for tag in places}
