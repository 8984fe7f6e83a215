"""spaCy's JSON: pairs of a text and its entities, the output of `Doc.to_json`, and version 2's paragraphs."""

from collections.abc import Iterator
from itertools import islice

from finer_core import limits
from finer_core.corpus.formats import fields
from finer_core.corpus.formats.fields import Fields
from finer_core.corpus.formats.json_stream import JsonStream, outline, records
from finer_core.corpus.formats.tagged_text import TaggedText, gaps_in
from finer_core.corpus.formats.tags import TagSet
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

# One to a line, in an array, or as the NER Annotator page saves them.
_FROM_A_PAGE = "annotations.item"
_PAIR_PREFIXES = ("", "item", _FROM_A_PAGE)
_PAIR = 'Write it like ["Vask has gout.", {"entities": [[0, 4, "NAME"]]}].'


def _recognises(source: Source) -> bool:
    if not source.head().startswith(("[", "{")):
        return False
    record = outline(source)
    if "text" in record:
        return isinstance(record.get("ents"), list) and not (
            isinstance(record.get("spans"), list) or record.keys() & {"entities", "label", "labels"}
        )
    return "paragraphs" in record or _pair_prefix(source) is not None


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    if "paragraphs" in outline(source):
        yield from _paragraphs(source, context)
    elif (prefix := _pair_prefix(source)) is not None:
        yield from _pairs(source, prefix)
    else:
        for place, record in records(source):
            if not isinstance(text := record.get("text"), str):
                raise FinerError(f'{place}: "text" is missing or not a string. Export the file again.')
            yield RawDocument(place, text, _mentions(record, "ents", place), *fields.identity(record))


def _pair_prefix(source: Source) -> str | None:
    """Return where the file's pairs are, going by the first: an array of a string and an object."""
    recent: list[tuple[str, str]] = []
    try:
        for prefix, event, _ in islice(JsonStream(source), 2 * limits.LABELS):
            recent = [*recent[-2:], (prefix.lower().replace(" ", ""), event)]
            if [event for _, event in recent] == ["start_array", "string", "start_map"]:
                return recent[0][0] if recent[0][0] in _PAIR_PREFIXES else None
    except FinerError:
        return None
    return None


def _pairs(source: Source, wanted: str) -> Iterator[RawDocument]:
    stream, number = JsonStream(source), 0
    for prefix, event, _ in stream:
        # The page writes null for a text that was skipped.
        if prefix.lower().replace(" ", "") != wanted or event == "null":
            continue
        place = f"{stream.place}, record {(number := number + 1)}"
        match stream.value(event) if event == "start_array" else None:
            case [str(text), dict(marked)]:
                record, page = fields.as_fields(marked, place, "its second half"), wanted == _FROM_A_PAGE
                mentions = _mentions(record, "entities", place)
                yield RawDocument(
                    place, text, mentions, *fields.identity(record), submitted=not page, from_browser=page
                )
            case _:
                raise FinerError(f"{place}: not a pair of a text and its entities. {_PAIR}")


def _mentions(record: Fields, key: str, place: str) -> list[Mention]:
    if not isinstance(spans := record.get(key), list):
        raise FinerError(f'{place}: "{key}" is missing or not a list. Write [] for no mentions.')
    mentions = []
    for span in spans:
        if isinstance(span, list) and len(span) >= 3:
            mentions.append(fields.mention(place, span[2], span[0], span[1]))
        elif isinstance(span, dict):
            values = map(fields.as_fields(span, place, "").get, ("label", "start", "end", "text"))
            mentions.append(fields.mention(place, *values))
        else:
            raise FinerError(f'{place}: an entity is not like [0, 4, "NAME"]. Export them by their offsets.')
    return mentions


def _paragraphs(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    """Yield each paragraph as a document, as spaCy does."""
    tags = TagSet(context.options.tag_names)
    for place, _, sentences in _tokens(source):
        for tag in {tag: None for sentence in sentences for _, tag in sentence}:
            tags.add(tag, place)
    meanings = tags.meanings()
    for place, raw, sentences in _tokens(source):
        # spaCy's - is not outside: it says that nobody knows.
        if any(tag == "-" for sentence in sentences for _, tag in sentence):
            context.report.note(Finding.PARTLY_TAGGED, place)
            continue
        document = TaggedText(context.report)
        gaps = iter(gaps_in(raw, [token for sentence in sentences for token, _ in sentence]) or ())
        for sentence in sentences:
            for token, tag in sentence:
                document.gap = next(gaps, document.gap)
                document.add(token, meanings[tag], place)
            # A mention may run on over the end of a sentence.
            document.gap = "\n" if document.gap else ""
        yield from document.finished()


def _tokens(source: Source) -> Iterator[tuple[str, object, list[list[tuple[str, str]]]]]:
    """Yield each paragraph's place, its text if it has one, and its sentences of tokens with their tags."""
    for start, record in records(source):
        if "paragraphs" not in record:
            raise FinerError(f'{start}: has no "paragraphs", unlike the first record. Export the file again.')
        for number, paragraph in enumerate(fields.objects(record, "paragraphs", start), 1):
            place = f"{start}, paragraph {number}"
            sentences = [
                [_token(token, place) for token in fields.objects(sentence, "tokens", place)]
                for sentence in fields.objects(paragraph, "sentences", place)
            ]
            if not any(sentences) and paragraph.get("raw"):
                raise FinerError(f"{place}: has text but no tokens. Export it with its sentences and tokens.")
            yield place, paragraph.get("raw"), sentences


def _token(token: Fields, place: str) -> tuple[str, str]:
    if not isinstance(text := token.get("orth"), str):
        raise FinerError(f'{place}: a token\'s "orth" is missing or not a string. Export the file again.')
    return text, fields.name(token.get("ner")) or "-"


FORMAT = Format("spacy", (), _recognises, _read, aliases=("spacyjson",))
