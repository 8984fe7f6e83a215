"""Stand-ins for identifiers, as a keyed function of the patient and the value, so that no table is stored."""

import hashlib
import hmac
import string
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

import regex

from finer_core.clinical.identifiers import FACILITIES, STREETS, TITLES
from finer_core.clinical.phrases import fold, in_case_of
from finer_core.errors import FinerError
from finer_core.records import canonical

_KEY_BYTES, _MOST_KEY_BYTES, _DISTINCT_BYTES = 32, 4096, 10
_MOST_DAYS = 364  # a shift of 365 would leave a date without a year as it was
_WORD = regex.compile(
    r"(?P<possessive>(?<=\p{L})['’][sS]\b)|\d+|[\p{L}\p{M}\xad]+(?:['’](?![sS]\b)[\p{L}\p{M}]+)*"
)
_KEPT_IN_NAMES = frozenset(word.lower() for word in TITLES)
_LAST_IN_PLACES = frozenset(word.lower() for word in (*FACILITIES[:13], *STREETS[:12], "office", "facility"))
_KEPT_IN_PLACES = frozenset(("of", "and", "in", "apt"))


@dataclass(frozen=True)
class SurrogateKey:
    """A site's secret, from which its surrogates and date shifts follow."""

    secret: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> "SurrogateKey":
        """Read a key file. Raises FinerError unless it holds 32 or more bytes that could be random."""
        with path.open("rb") as file:
            secret = file.read(_MOST_KEY_BYTES + 1)
        remedy = "Make one with `head -c 32 /dev/urandom > FILE`, and keep it for as long as the exports."
        if any(mark in secret for mark in (b"fingerprint_key", b"-----BEGIN")):
            raise FinerError(
                f"{path}: is a key for sealing or signing, and the surrogate key must be its own. {remedy}"
            )
        if not _KEY_BYTES <= len(secret) <= _MOST_KEY_BYTES or len(set(secret)) < _DISTINCT_BYTES:
            raise FinerError(f"{path}: a surrogate key is from 32 to 4,096 random bytes. {remedy}")
        return cls(secret)

    @property
    def id(self) -> str:
        """A name for the key that gives nothing of it away."""
        return self.draw("id").hex()[:16]

    def draw(self, *about: object) -> bytes:
        """Return 32 bytes that only this key's holder can work out from `about`."""
        return hmac.digest(self.secret, canonical(["finer surrogate", *about]), "sha256")


class Surrogates:
    """The stand-ins for one patient, or for one note that names no patient."""

    def __init__(self, key: SurrogateKey, patient: str | None, text: str) -> None:
        self._key = key
        self._scope = ["patient", patient] if patient else ["note", hashlib.sha256(text.encode()).hexdigest()]
        number = int.from_bytes(key.draw(self._scope, "shift")) % (2 * _MOST_DAYS) - _MOST_DAYS
        self.days = number + (number >= 0)

    def of(self, kind: str | None, written: str) -> str:
        """Return the stand-in for a value of a kind."""
        if kind == "email":
            return f"{self._name(fold(written)).lower()}@example.org"
        if kind == "url":
            return f"https://example.org/{next(self._draws('url', fold(written))).hex()[:8]}"
        if kind == "number" or (kind is None and any(map(str.isdigit, written))):
            return self._number(written)
        kept, kept_last = (_KEPT_IN_NAMES, ()) if kind == "name" else (_KEPT_IN_PLACES, _LAST_IN_PLACES)
        last = max((word.start() for word in _WORD.finditer(written) if not word["possessive"]), default=0)

        def word(match: regex.Match[str]) -> str:
            folded = fold(match[0]).replace("'", "")
            if match["possessive"] or folded in (kept if match.start() < last else kept_last):
                return match[0]
            if len(folded) < 2 or folded.isdigit():
                return self._number(match[0])
            return in_case_of(self._name(folded), match[0])

        return _WORD.sub(word, written)

    def _draws(self, *about: object) -> Iterator[bytes]:
        return (self._key.draw(self._scope, *about, attempt) for attempt in count())

    def _name(self, folded: str) -> str:
        """Return a given name of the same list for a given name, and a surname for any other word."""
        *given, surnames = _name_lists()
        names = next((names for names in given if folded in names.folded), surnames)
        return next(name for name in map(names.at, self._draws("name", folded)) if folded not in name.lower())

    def _number(self, written: str) -> str:
        """Return other digits and letters in the same shape. How the value is spaced makes no difference."""
        value = [fold(c) for c in written if c.isalnum()]
        for draw in self._draws("number", "".join(value)):
            stream = hashlib.shake_256(draw).digest(2 * len(value))
            alphabets = (string.digits if c.isdigit() else string.ascii_lowercase for c in value)
            new = [
                each[int.from_bytes(stream[2 * n : 2 * n + 2]) % len(each)]
                for n, each in enumerate(alphabets)
            ]
            if new != value or not value:
                break
        drawn = iter(new)
        return "".join(in_case_of(next(drawn), c) if c.isalnum() else c for c in written)


class _Names:
    """Names on a ring of their hashes, so that a list that gains or loses a name moves few surrogates."""

    def __init__(self, names: list[str]) -> None:
        self.folded = frozenset(name.lower() for name in names)
        self._ring = sorted((hashlib.sha256(name.encode()).digest(), name) for name in names)

    def at(self, draw: bytes) -> str:
        return self._ring[bisect_left(self._ring, (draw,)) % len(self._ring)][1]


@cache
def _name_lists() -> list[_Names]:
    from faker.providers.person.en_US import Provider

    surnames = set(Provider.last_names)
    given = (set(names) - surnames for names in (Provider.first_names_female, Provider.first_names_male))
    return [_Names(sorted(names)) for names in (*given, surnames)]
