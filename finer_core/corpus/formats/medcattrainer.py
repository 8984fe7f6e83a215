"""MedCATtrainer's JSON: projects, their documents, and annotations whose label is a concept id.

The tool suggests annotations, and exports them with the annotator's verdict. A project's members share one
version of a note, so the project stands as the annotator.
"""

from collections.abc import Iterator

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.json_stream import JsonStream, outline
from finer_core.corpus.raw_documents import Format, RawDocument, ReadContext
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_VERDICTS_AGAINST = ("deleted", "killed", "irrelevant")
_LEVELS = {"projects": "array", "projects.item": "map", "projects.item.documents": "array"}


def _recognises(source: Source) -> bool:
    record = outline(source)
    return "projects" in record and "text" not in record


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    # A project goes by its position, since its own name may follow its documents, and need not be unique.
    stream, project, number = JsonStream(source), 0, 0
    for prefix, event, _ in stream:
        path = prefix.lower().replace(" ", "")
        if path == "projects.item" and event == "start_map":
            project, number = project + 1, 0
        elif path == "projects.item.documents.item":
            place = f"{stream.place}, document {(number := number + 1)} of project {project}"
            yield _raw(stream.record(event, place), place, f"{source.stem} project {project}", context.report)
        elif path in _LEVELS and _LEVELS[path] not in event:
            raise FinerError(f"{stream.place}: not a list of projects with documents. Export the file again.")


def _raw(document: fields.Fields, place: str, project: str, report: Report) -> RawDocument:
    if not isinstance(text := document.get("text"), str):
        raise FinerError(f"{place}: has no text. Download the project with its text.")
    if isinstance(keyed := document.get("annotations"), dict):
        document = document | {"annotations": list(keyed.values())}
    mentions, unjudged = [], "annotations" not in document
    for span in fields.objects(document, "annotations", place):
        if any(fields.flag(span, verdict, place) for verdict in _VERDICTS_AGAINST):
            report.note(Finding.REJECTED_SPAN, place)
        elif not fields.flag(span, "validated", place, default=True):
            report.note(Finding.PREDICTED, place)
            unjudged = True
        else:
            concept = fields.name(span.get("cui"))
            mentions.append(fields.mention(place, concept, *map(span.get, ("start", "end", "value"))))
    id, patient = fields.identity(document)
    name = fields.name(document.get("name"))
    return RawDocument(place, text, mentions, name or id, patient, submitted=not unjudged, annotator=project)


FORMAT = Format("medcattrainer", (), _recognises, _read, versioned=True)
