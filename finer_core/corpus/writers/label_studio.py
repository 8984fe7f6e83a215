"""Label Studio's tasks, predictions and labelling configuration.

Its editor counts code points, and shows each CR and each LF as a line break of one character
(`RichText/domManager.ts` and `view.jsx`, read in 1.23.2). So FINER's offsets go in unchanged.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from xml.etree import ElementTree

from finer_core.corpus.writers.outgoing import Outgoing
from finer_core.text.spans import Entity, Span

TASKS = "tasks.json"
CONFIG = "label-config.txt"  # not .xml, which an import of the folder would take for annotations
_LABELS, _TEXT = "label", "text"


def prediction(
    text: str, entities: Sequence[Entity], model_version: str, from_name: str = _LABELS, to_name: str = _TEXT
) -> dict[str, Any]:
    """Return a note's entities, with offsets in code points, as one prediction.

    `from_name` names the project's Labels tag, and `to_name` its Text tag. The prediction's score is the mean
    of the entities', or 0 without any.
    """
    return {
        "model_version": model_version,
        "score": fmean([entity.score for entity in entities] or [0]),
        "result": [_region(text, e, from_name, to_name) | {"score": e.score} for e in entities],
    }


def label_config(types: Iterable[str]) -> str:
    """Return the XML that sets a project up for these tasks, with a label for each type."""
    view = ElementTree.Element("View")
    labels = ElementTree.SubElement(view, "Labels", name=_LABELS, toName=_TEXT)
    for name in sorted(types):
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.SubElement(view, "Text", name=_TEXT, value=f"${_TEXT}")
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def task(note: Outgoing) -> dict[str, Any]:
    """Return a task to import. Suggestions are its prediction, and annotations its annotation."""
    document = note.document
    data = {_TEXT: document.text, "doc_id": note.id}
    if document.patient:
        data["patient"] = document.patient
    if note.suggested_by is not None:
        return {"data": data, "predictions": [prediction(document.text, note.entities, note.suggested_by)]}
    result = [_region(document.text, span, _LABELS, _TEXT) for span in document.spans]
    return {"data": data, "annotations": [{"result": result}]}


def write(folder: Path, notes: Iterable[Outgoing]) -> None:
    """Write the tasks as one JSON array, and the configuration that shows them."""
    types: set[str] = set()
    with (folder / TASKS).open("w", encoding="utf-8") as file:
        file.write("[")
        for number, note in enumerate(notes):
            types |= note.document.types
            file.write(f"{',' if number else ''}\n{json.dumps(task(note))}")
        file.write("\n]\n")
    (folder / CONFIG).write_text(label_config(types), encoding="utf-8")


def _region(text: str, span: Span | Entity, from_name: str, to_name: str) -> dict[str, Any]:
    start, end = span.start, span.end
    return {
        "id": f"finer-{start}-{end}",
        "from_name": from_name,
        "to_name": to_name,
        "type": "labels",
        "value": {"start": start, "end": end, "text": text[start:end], "labels": [span.type]},
    }
