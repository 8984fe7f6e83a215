"""The notes of a run of `finer train`, divided into training and hold-out."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from finer.backfill.archive import InputOptions
from finer.backfill.documents import read_documents
from finer.node.storage.examples import ExampleStore
from finer_core.errors import FinerError
from finer_core.inference.engine import Engine
from finer_core.inference.pipeline import find_entities
from finer_core.text.spans import Document, Span
from finer_core.trust.sealing import Sealer, SealingKeys

MAX_CHARACTERS = 100_000_000
"""Of annotated notes, and of unannotated ones. Training holds them all in memory."""


@dataclass(frozen=True)
class Notes:
    """What a run trains on, and what it is scored on."""

    training: Sequence[Document] = ()
    holdout: Sequence[Document] = ()

    @classmethod
    def of(cls, store: ExampleStore) -> "Notes":
        """Read both sides of a store, with no import or withdrawal in between."""
        with store.frozen():
            return cls(store.training(), store.holdout())

    @property
    def types(self) -> list[str]:
        """The types that some training note mentions."""
        return sorted({span.type for note in self.training for span in note.spans})

    def with_unannotated(self, notes: Sequence[Document]) -> "Notes":
        """Add to the training side those of `notes` whose text is on neither side."""
        known = {note.text for note in (*self.training, *self.holdout)}
        return replace(self, training=[*self.training, *(note for note in notes if note.text not in known)])


@contextmanager
def passing_store() -> Iterator[ExampleStore]:
    """Yield an empty example store, which merges and divides notes as a node's does, and then delete it.

    Its sealing key is only in memory. Its hashes have a fixed key, so a patient is held out in every run.
    """
    keys = SealingKeys(fingerprint_key=bytes(32), keys=(secrets.token_bytes(32),))
    with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as key, tempfile.TemporaryDirectory() as folder:
        key.write(keys.encode())
        yield ExampleStore(Path(folder, "examples.sqlite"), Sealer(Path(f"/proc/self/fd/{key.fileno()}")))


def read_unannotated(path: Path, reading: InputOptions) -> list[Document]:
    """Read each distinct text that `finer backfill` would tag, as a note that covers no type."""
    texts: dict[str, None] = {}
    room = MAX_CHARACTERS
    for note, _ in read_documents(path, reading):
        if (room := room - len(note.text)) < 0:
            raise FinerError(f"{path}: has over {MAX_CHARACTERS:,} characters. Choose a part of it.")
        texts[note.text] = None
    return [Document("", text, (), frozenset()) for text in texts]


def labelled_by(teacher: Engine, notes: Sequence[Document], types: Collection[str]) -> list[Document]:
    """Return the notes with what `teacher` finds of `types` as their spans."""
    found = find_entities(teacher, [note.text for note in notes])
    return [
        replace(
            note,
            spans=tuple(Span(e.start, e.end, e.type) for e in entities if e.type in types),
            types=frozenset(types),
        )
        for note, entities in zip(notes, found, strict=True)
    ]


def divided(notes: Sequence[Document]) -> Notes:
    """Hold out a tenth of notes that have no patient, by their text."""
    held = [int.from_bytes(hashlib.sha256(note.text.encode()).digest()) % 10 == 0 for note in notes]
    sides = ([note for note, out in zip(notes, held, strict=True) if out == side] for side in (False, True))
    return Notes(*sides)
