"""Label Studio's /predict: its tasks as a request, and entities as its predictions."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple
from xml.etree import ElementTree

from finer.tagger.answer import MakeWriter, Served
from finer.tagger.http.bodies import WholeNotes, tag_request
from finer.tagger.request import Request, invalid
from finer.tagger.settings import TaggerSettings
from finer_core.corpus.writers.label_studio import prediction
from finer_core.text.spans import Entity
from finer_core.text.type_names import fold

_MOST_CONFIG = 1 << 20


class _Project(NamedTuple):
    """A project's Labels and Text tags, the field that holds a task's text, and its labels by folded name."""

    from_name: str
    to_name: str
    field: str
    labels: dict[str, str]


def read(fields: dict[str, Any], *, limits: TaggerSettings) -> tuple[Request, MakeWriter]:
    """Read a call to /predict. It can wait, so it takes only the queue's spare room."""
    project, tasks = _project(fields.get("label_config")), fields.get("tasks")
    if not isinstance(tasks, list):
        raise invalid("`tasks` is not a list. Call this as Label Studio does.")
    texts = [_text(task, project.field) for task in tasks]
    request = tag_request({"documents": [{"text": text} for text in texts]}, limits)
    if None in request.texts:
        raise invalid(f"a task is over {limits.max_note_characters:,} characters. Divide it.")
    return replace(request, low=True), partial(_Predictions, project)


def _text(task: object, field: str) -> str:
    def at(*path: str) -> object:
        return reduce(
            lambda value, key: value.get(key) if isinstance(value, dict) else None, ("data", *path), task
        )

    text = at(field) or at(*field.split(".")) or at("$undefined$")  # as an uploaded text file has it
    return text if isinstance(text, str) else ""


def _project(config: object) -> _Project:
    try:
        if not isinstance(config, str) or len(config) > _MOST_CONFIG or "<!DOCTYPE" in config:
            raise ElementTree.ParseError
        view = ElementTree.fromstring(config)
    except (ElementTree.ParseError, ValueError):
        raise invalid(
            "`label_config` is missing, or is not plain XML. Save the project's labelling set-up."
        ) from None
    texts = {tag.get("name"): tag for tag in view.iter("Text") if tag.get("valueType", "text") == "text"}
    for labels in view.iter("Labels"):
        if (text := texts.get(to_name := labels.get("toName", ""))) is not None:
            names = {
                fold(name): label.get("alias") or label.get("value", "")
                for label in labels.iter("Label")
                for name in (*label.get("predicted_values", "").split(","), label.get("value", ""))
            }
            return _Project(labels.get("name", ""), to_name, text.get("value", "").removeprefix("$"), names)
    raise invalid("`label_config` has no Labels tag for a Text tag that holds the note itself. Add both.")


class _Predictions(WholeNotes):
    """Writes a prediction for each task, of the types that the project has a label for."""

    def __init__(self, project: _Project, request: Request, served: Served) -> None:
        super().__init__(request, served)
        self._project = project

    def answer(self) -> object:
        project, results = self._project, []
        for text, note in zip(self.request.texts, self.notes, strict=True):
            labelled = ((e, project.labels.get(fold(e.type))) for e in note.entities)
            entities = [Entity(e.start, e.end, label, e.score) for e, label in labelled if label]
            results.append(
                prediction(text or "", entities, self.served.version, project.from_name, project.to_name)
            )
        return {"results": results}
