"""Of the versions of one note that annotators made, chooses the one to learn from."""

import hashlib
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from finer_core import limits
from finer_core.corpus.raw_documents import RawDocument
from finer_core.errors import FinerError

_UNNAMED = "unnamed"
_SHOWN = 10


class Adjudicator:
    """Chooses a note's version: a curated one, then the `preferred` annotators' in order, then anybody's.

    An annotator's last version replaces their earlier ones. Annotators of equal rank must agree.
    """

    def __init__(self, index: sqlite3.Connection, preferred: Sequence[str]) -> None:
        self._index = index
        self._preferred = [name.strip().casefold() for name in preferred]
        self._key = secrets.token_bytes(32)
        self._names: dict[str, int] = {}
        self._asked = 0
        index.execute(
            "CREATE TABLE versions (note, rank, annotator, number, spans, "
            "PRIMARY KEY (note, rank, annotator)) WITHOUT ROWID"
        )

    def enter(self, documents: Iterable[RawDocument], *, place: object) -> None:
        """Index every version, in a first pass over the files."""
        self._index.executemany(
            "INSERT OR REPLACE INTO versions VALUES (?, ?, ?, ?, ?)",
            (self._row(raw, number) for number, raw in enumerate(documents)),
        )
        if self._names and not set(self._preferred) <= set(map(str.casefold, self._names)):
            raise FinerError(
                f"{place}: --annotator names someone who has annotated nothing here. "
                f"Choose from {_listed(self._names)}."
            )

    def is_chosen(self, raw: RawDocument) -> bool:
        """Say whether `raw` is the version to learn from. Ask of every one entered, in the same order."""
        number, self._asked = self._asked, self._asked + 1
        rows = self._index.execute(
            "SELECT rank, annotator, number, spans FROM versions WHERE note = ? ORDER BY rank, number",
            (self._note(raw),),
        ).fetchall()
        if not rows:
            raise FinerError(f"{raw.place}: changed while it was being read. Try again once it is whole.")
        best = [row for row in rows if row[0] == rows[0][0]]
        if len({spans for *_, spans in best}) > 1:
            rivals = {annotator for _, annotator, *_ in best}
            names = _listed(name for name, n in self._names.items() if n in rivals)
            raise FinerError(
                f"{raw.place}: annotators {names} marked this note differently. Settle it in the tool, or "
                "say whose version to take with --annotator NAME, repeated in order of preference."
            )
        return bool(best[0][2] == number)

    def _row(self, raw: RawDocument, number: int) -> tuple[bytes, int, int, int, bytes]:
        name = (raw.annotator or _UNNAMED)[: limits.LABEL_CHARACTERS]
        others = len(self._preferred)
        preference = self._preferred.index(name.casefold()) if name.casefold() in self._preferred else others
        standing = 2 if raw.untouched else 0 if raw.curated else 1
        spans = sorted({(mention.pieces, mention.label) for mention in raw.mentions})
        return (
            self._note(raw),
            standing * (others + 1) + preference,
            self._names.setdefault(name, len(self._names)),
            number,
            self._hash(repr(spans)),
        )

    def _note(self, raw: RawDocument) -> bytes:
        """Two patients' notes may read alike."""
        return self._hash(f"{raw.patient!r}{raw.text}")

    def _hash(self, text: str) -> bytes:
        return hashlib.blake2b(text.encode(errors="surrogatepass"), key=self._key, digest_size=16).digest()


@contextmanager
def open_adjudicator(preferred: Sequence[str]) -> Iterator[Adjudicator]:
    """Open an adjudicator on a temporary file, which holds only hashes under a key that is never saved."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as index:
            yield Adjudicator(index, preferred)
    except sqlite3.OperationalError as error:
        raise FinerError(
            f"cannot write a temporary file ({error}). Free some space, or set TMPDIR to another folder."
        ) from None


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(map(repr, ordered[:_SHOWN])) + (", ..." if len(ordered) > _SHOWN else "")
