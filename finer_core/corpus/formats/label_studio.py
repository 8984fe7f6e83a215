"""Label Studio's JSON: tasks with `annotations`, or `completions` before version 1.

JSON-MIN, and the file for each annotation that it writes to cloud storage, are first given that shape.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.fields import Fields
from finer_core.corpus.formats.json_stream import outline, records
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_LINK = re.compile(r"(?:[a-z0-9-]+://|/data/)\S+")
_LABELLING = ("labels", "taxonomy")
_MIN_KEYS = frozenset({"annotator", "annotation_id", "created_at", "updated_at", "lead_time"})

_Marked = dict[str, list[Mention]]
"""Mentions by the name of the text that they are in."""


def _recognises(source: Source) -> bool:
    record = outline(source)
    if isinstance(record.get("data"), dict):
        return bool(record.keys() & {"annotations", "completions", "predictions"})
    signs = ({"annotator", "annotation_id"}, {"task", "result"})
    return bool(_min_regions(record)) or ("spans" not in record and any(s <= record.keys() for s in signs))


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    report = context.report
    usual: str | None = None
    for place, task, data in _tasks(source):
        predictions = task.get("predictions")
        report.note(Finding.PREDICTED, place, len(predictions) if isinstance(predictions, list) else 0)
        for annotation in _standing(task, place, report):
            marked = _marked(annotation, place, report)
            if not marked and usual is None:
                usual = _usual_field(source)
            user = annotation.get("completed_by")
            by_field: _Marked = {}
            for target, mentions in (marked or {usual or "": []}).items():
                by_field.setdefault(_field(data, target, mentions, place), []).extend(mentions)
            for field, mentions in by_field.items():
                text = str(data[field])
                if _LINK.fullmatch(text):
                    raise FinerError(
                        f"{place}: holds a link to its note, not the text. Put each note's text in the "
                        "task's data."
                    )
                yield RawDocument(
                    place,
                    text,
                    [_unescaped(mention, text) for mention in mentions],
                    *fields.identity(data, data.get("meta"), task),
                    submitted=annotation.get("result") is not None,
                    annotator=fields.name(
                        user.get("email", user.get("id")) if isinstance(user, dict) else user
                    ),
                    curated=any(fields.flag(annotation, key, place) for key in ("ground_truth", "honeypot")),
                    from_browser=True,
                )


def _tasks(source: Source) -> Iterator[tuple[str, Fields, Fields]]:
    """Each task's place, the task and its data."""
    for place, record in records(source):
        if "result" in record and "task" in record:
            predicted = "model_version" in record and "completed_by" not in record
            held = {
                "annotations": [],
                "completions": [],
                "predictions" if predicted else "annotations": [record],
            }
            task = fields.as_fields(record["task"], place, '"task"') | held
        elif isinstance(record.get("data"), dict):
            task = record
        else:
            results = [{"type": "labels", "value": region} for region in _min_regions(record)]
            done = results or record.get("annotation_id")
            # JSON-MIN does not tell a skipped task from one without mentions.
            annotations = (
                [{"result": results or None, "completed_by": record.get("annotator")}] if done else []
            )
            task = {"annotations": annotations, "data": {k: record[k] for k in record.keys() - _MIN_KEYS}}
        yield place, task, fields.as_fields(task.get("data"), place, '"data"')


def _min_regions(record: Fields) -> list[object]:
    lists = (value for value in record.values() if isinstance(value, list))
    return [
        item
        for items in lists
        for item in items
        if isinstance(item, dict) and "start" in item and any(key.endswith(_LABELLING) for key in item)
    ]


def _standing(task: Fields, place: str, report: Report) -> Iterator[Fields]:
    """Yield the annotations that a person submitted, and that no reviewer turned down."""
    annotations = fields.objects(task, "annotations" if task.get("annotations") else "completions", place)
    report.note(Finding.UNSUBMITTED, place, not annotations)
    for annotation in annotations:
        action = fields.word(annotation, "last_action")
        reviews = sorted(
            fields.objects(annotation, "reviews", place), key=lambda r: fields.word(r, "created_at")
        )
        if not action and reviews and not fields.flag(reviews[-1], "accepted", place, default=True):
            action = "rejected"
        skipped = any(fields.flag(annotation, key, place) for key in ("was_cancelled", "skipped"))
        if skipped or action in ("rejected", "skipped"):
            report.note(Finding.REJECTED, place)
        elif action == "prediction":
            report.note(Finding.PREDICTED, place)
        else:
            yield annotation


def _marked(annotation: Fields, place: str, report: Report) -> _Marked:
    marked: _Marked = {}
    # Choices and comments about a region repeat its offsets, under its id.
    regions: dict[str | int, bool] = {}
    results = fields.objects(annotation, "result", place)
    values = [fields.as_fields(each.get("value") or {}, place, 'a result\'s "value"') for each in results]
    labelled = {_extent(*pair) for pair in zip(results, values, strict=True) if pair[1].get("labels")}
    for number, (result, value) in enumerate(zip(results, values, strict=True)):
        if value.keys() & {"hypertextlabels", "htmllabels", "paragraphlabels", "startoffset"}:
            raise FinerError(
                f"{place}: its spans are positions in HTML or in a dialogue. Annotate the notes as plain "
                "text, with a <Text> tag."
            )
        labels = value.get("labels") or []
        # On a span that has a label, a taxonomy says more about it, as choices do.
        if "start" in value and _extent(result, value) not in labelled:
            labels = _leaves(value.get("taxonomy"))
        if labels and "start" not in value:
            raise FinerError(
                f"{place}: a span has labels but no offsets. Export the project as JSON, with its text and "
                "every span's start and end."
            )
        if "start" in value:
            region = fields.name(result.get("id")) or number
            regions[region] = regions.get(region, False) or bool(labels)
        source = fields.word(result, "source")
        target = source[1:] if source.startswith("$") else fields.word(result, "to_name")
        for label in labels if isinstance(labels, list) else [labels]:
            mention = fields.mention(place, label, *map(value.get, ("start", "end", "text")))
            marked.setdefault(target, []).append(mention)
    report.note(Finding.UNLABELLED, place, sum(not named for named in regions.values()))
    return marked


def _extent(result: Fields, value: Fields) -> tuple[str, int | None, int | None]:
    start, end = (fields.whole_number(value.get(edge)) for edge in ("start", "end"))
    return fields.word(result, "to_name"), start, end


def _leaves(taxonomy: object) -> list[object]:
    """Return the last level of each path that was chosen in a taxonomy."""
    paths = taxonomy if isinstance(taxonomy, list) else []
    return [path[-1] if isinstance(path, list) else path for path in paths if path]


def _field(data: Fields, target: str, mentions: list[Mention], place: str) -> str:
    """Find the field that holds the note. A result names the tag that showed it, often named alike."""
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    ends = max((end for mention in mentions for _, end in mention.pieces), default=0)
    # An offset in UTF-16 units is at most twice that in characters.
    fitting = [
        key
        for key, text in texts.items()
        if len(texts) == 1 or (2 * len(text) >= ends and _holds_quotes(text, mentions))
    ]
    for keys in (fitting, list(texts)):
        if named := next((key for key in (target, "text") if key in keys), None):
            return named
        if len(keys) == 1:
            return keys[0]
    raise FinerError(
        f'{place}: cannot tell which field of the task\'s data holds the note. Name that field "text".'
    )


def _holds_quotes(text: str, mentions: list[Mention]) -> bool:
    quotes = (_unescaped(mention, text).quote or "" for mention in mentions)
    return all(word in text for quote in quotes for word in quote.split())


def _usual_field(source: Source) -> str:
    """Find the field that the file's first span is in, for the tasks that have none."""
    unheard = Report()
    for place, task, data in _tasks(source):
        for annotation in _standing(task, place, unheard):
            for target, mentions in _marked(annotation, place, unheard).items():
                return _field(data, target, mentions, place)
    return ""


def _unescaped(mention: Mention, text: str) -> Mention:
    """Undo the editor's spelling of a line break in a span's text as a backslash and an n."""
    if mention.quote is None or "\\n" not in mention.quote or mention.quote in text:
        return mention
    return replace(mention, quote=mention.quote.replace("\\n", "\n"))


FORMAT = Format("label-studio", (), _recognises, _read, versioned=True)
