"""How an example becomes a row of the store: sealed, and found again by keyed hashes."""

import json
import sqlite3
from pathlib import Path
from typing import Literal, NamedTuple

from finer_core.corpus.ids import fold
from finer_core.corpus.merging import note_identity
from finer_core.records import Record
from finer_core.text.spans import Document, Span
from finer_core.trust.sealing import Sealer

IdKind = Literal["patient", "document"]


class _Example(Record):
    format: Literal[1] = 1
    id: str
    text: str
    spans: tuple[tuple[int, int, str], ...]
    types: tuple[str, ...]
    patient: str | None


class NoteKeys(NamedTuple):
    """Keyed hashes of a note's text and patient."""

    content: bytes
    patient: bytes | None


def key_check(sealer: Sealer) -> bytes:
    """Return a value that tells whether two key files make the same hashes of texts and ids."""
    return sealer.fingerprint(b"", purpose="examples key")


class ExampleCodec:
    """Hashes and seals notes under a node's keys. `place` names the store in errors."""

    def __init__(self, sealer: Sealer, place: Path) -> None:
        self._sealer = sealer
        self._place = place

    def keys(self, document: Document) -> NoteKeys:
        """Return the keyed hashes of a document's text, white space aside, and of its patient."""
        return NoteKeys(self.hash(note_identity(document.text), "content"), self.patient(document))

    def hash(self, data: bytes, of: str) -> bytes:
        """Return a keyed hash of `data`. Each kind `of` thing has hashes of its own."""
        return self._sealer.fingerprint(data, purpose=f"examples {of}")

    def patient(self, document: Document) -> bytes | None:
        """Return the keyed hash of a document's patient, or None if it names none."""
        return self.hash(document.patient.encode(), "patient") if document.patient else None

    def spelling(self, id: str, of: IdKind) -> tuple[bytes, bytes]:
        """Return the keyed hash of an id as it is written, and the one that its look-alikes share."""
        return self.hash(id.encode(), of), self.hash(fold(id).encode(), f"folded {of}")

    def seal_staged(self, text: str) -> bytes:
        """Seal something that an import keeps only in its temporary tables."""
        return self._sealer.seal(text.encode(), context=b"staged")

    def open_staged(self, sealed: bytes) -> str:
        """Return what `seal_staged` was given."""
        return self._sealer.open(sealed, context=b"staged").decode()

    def columns(self, document: Document, content: bytes) -> tuple[bytes | None, str, bytes]:
        """Return a row's patient, coverage and sealed form. The seal is bound to the `content` hash."""
        example = _Example(
            id=document.id,
            text=document.text,
            spans=tuple((span.start, span.end, span.type) for span in document.spans),
            types=tuple(sorted(document.types)),
            patient=document.patient,
        )
        sealed = self._sealer.seal(example.encode(), context=b"example " + content)
        return self.patient(document), json.dumps(example.types), sealed

    def open(self, row: sqlite3.Row) -> Document:
        """Unseal the document in a row. Raises SealingError if the key or the row is wrong."""
        data = self._sealer.open(row["sealed"], context=b"example " + row["content"])
        example = _Example.decode(data, place=self._place)
        spans = tuple(Span(*span) for span in example.spans)
        return Document(example.id, example.text, spans, frozenset(example.types), example.patient)
