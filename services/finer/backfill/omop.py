"""Entities as rows of OMOP 5.4's NOTE_NLP table."""

import csv
import json
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path

from finer_core.clinical.findings import Assertion
from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.inference.pipeline import TaggedNote

FIELDS = (
    *("note_nlp_id", "note_id", "section_concept_id", "snippet", "offset", "lexical_variant"),
    *("note_nlp_concept_id", "note_nlp_source_concept_id", "nlp_system", "nlp_date", "nlp_datetime"),
    *("term_exists", "term_temporal", "term_modifiers"),
)
LARGEST_ID = 2**31 - 1
_CELL, _AROUND, _MODIFIERS = 250, 60, 2000  # characters
_TEMPORAL = {"current": "present", "historical": "past"}


def is_note_id(id: str | None) -> bool:
    """Return whether an id fits the table's `note_id`."""
    digits = (id or "").removeprefix("-")
    return digits.isascii() and digits.isdigit() and len(digits) <= 10 and int(digits) <= LARGEST_ID


def rows(
    id: str, text: str, tagged: TaggedNote, version: str, *, snippets: bool
) -> Iterator[dict[str, object]]:
    """Yield a row for each entity, without its own id and date. Offsets must be in code points."""
    for entity, attributes in zip(tagged.entities, tagged.attributes, strict=True):
        said, best = attributes.assertion or Assertion(), next(iter(attributes.concepts or ()), None)
        exists = said.certainty == "present" and said.time != "hypothetical" and said.subject == "patient"
        modifiers = {
            "certainty": said.certainty,
            "experiencer": said.subject,
            "status": said.time,
            "type": entity.type,
            "section": attributes.section,
            "code": best and f"{best.system}|{best.code}",
        }
        listed = ",".join(f"{name}={value.replace(',', ' ')}" for name, value in modifiers.items() if value)
        yield {
            "note_id": int(id),
            "section_concept_id": 0,
            "snippet": _cell(text[max(0, entity.start - _AROUND) : entity.end + _AROUND])
            if snippets
            else None,
            "offset": str(entity.start),
            "lexical_variant": _cell(entity.text) or "?",
            "note_nlp_concept_id": best.omop_id if best else 0,
            "note_nlp_source_concept_id": 0,
            "nlp_system": _cell(f"FINER {version}"),
            "term_exists": "Y" if exists else "N",
            "term_temporal": _TEMPORAL.get(said.time),
            "term_modifiers": _cell(listed, _MODIFIERS),
        }


def write_table(path: Path, shards: Iterable[Path], *, first_id: int, day: date) -> None:
    """Gather shards of `rows` into one CSV file, numbered from `first_id`."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        (table := csv.DictWriter(file, FIELDS)).writeheader()
        lines = (line for shard in shards for line in shard.read_text().splitlines())
        for number, line in enumerate(lines, first_id):
            if number > LARGEST_ID:
                raise FinerError(
                    f"{path}: its ids would pass {LARGEST_ID:,}. Lower --first-id, or divide the input."
                )
            table.writerow(json.loads(line) | {"note_nlp_id": number, "nlp_date": day})


def _cell(text: str, most: int = _CELL) -> str:
    """Put text on one line that fits its column, and that no spreadsheet takes for a formula."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * most]).split())
    return ("'" * line.startswith(("=", "+", "-", "@")) + line)[:most]
