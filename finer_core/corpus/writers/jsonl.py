"""Canonical JSONL, in which `suggested_by` marks a model's spans."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from finer_core.corpus.formats.jsonl import encode_line
from finer_core.corpus.writers.outgoing import Outgoing

NOTES = "notes.jsonl"


def line(note: Outgoing) -> bytes:
    """Encode the note as one line of UTF-8. The mark of suggestions comes first, where a reviewer sees it."""
    encoded = encode_line(replace(note.document, id=note.id))
    if note.suggested_by is None:
        return encoded
    return f'{{"suggested_by": {json.dumps(note.suggested_by)}, '.encode() + encoded.removeprefix(b"{")


def write(folder: Path, notes: Iterable[Outgoing]) -> None:
    """Write the notes as one file."""
    with (folder / NOTES).open("wb") as file:
        file.writelines(map(line, notes))
