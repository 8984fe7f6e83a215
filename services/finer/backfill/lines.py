"""What a backfill is to do with each note, and the lines that a tagged note gives in each form of output."""

import json
from dataclasses import dataclass
from typing import Literal

import numpy as np

from finer.backfill import omop
from finer.backfill.notes import Note
from finer_core.clinical import fhir
from finer_core.clinical.rules import Site
from finer_core.inference.pipeline import TaggedNote, TagOptions

Form = Literal["jsonl", "fhir", "omop"]
SUFFIXES: dict[Form, str] = {"jsonl": ".jsonl", "fhir": ".ndjson", "omop": ".rows"}


@dataclass(frozen=True)
class Work:
    """Which entities are wanted, and in what form."""

    wanted: TagOptions
    form: Form = "jsonl"
    snippets: bool = False

    def lines(self, note: Note, tagged: TaggedNote, version: str, site: Site) -> str:
        """Return a note's part of its shard: one line, or one for each resource or row."""
        if self.form == "fhir":
            origin = fhir.Origin(note.id, note.patient, note.text, version)
            records = list(
                fhir.resources(
                    origin,
                    zip(tagged.entities, tagged.attributes, strict=True),
                    site.rules,
                    self.wanted.names,
                )
            )
        elif self.form == "omop":
            records = list(omop.rows(note.id or "", note.text, tagged, version, snippets=self.snippets))
        else:
            records = [_record(note, tagged, version)]
        return "".join(f"{json.dumps(record)}\n" for record in records)


def _record(note: Note, tagged: TaggedNote, version: str) -> dict[str, object]:
    found = [e._asdict() | {"score": round(float(np.float32(e.score)), 4)} for e in tagged.entities]
    for entity, attributes in zip(found, tagged.attributes, strict=False):
        entity |= attributes.record()
    record = {"id": note.id, "source": note.source, "model_version": version, "entities": found}
    return record | ({} if tagged.redacted_text is None else {"redacted_text": tagged.redacted_text})
