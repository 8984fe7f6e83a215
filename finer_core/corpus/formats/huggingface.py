"""JSON with a list of tokens and a list of their tags, like Hugging Face's `tokens` and `ner_tags`."""

import re
from collections.abc import Iterator

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.fields import Fields
from finer_core.corpus.formats.json_stream import outline, records
from finer_core.corpus.formats.tagged_text import TaggedText, gaps_in
from finer_core.corpus.formats.tags import TagSet, is_tag
from finer_core.corpus.formats.words import require_words
from finer_core.corpus.raw_documents import Format, RawDocument, ReadContext, ReadOptions
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Listing, Source
from finer_core.errors import FinerError

# A field that matches a later pattern is read only if none matches an earlier one.
_TOKEN_KEYS = (re.compile("tokens"), re.compile("words?|token"), re.compile("text|sentence"))
_TAG_KEYS = (
    re.compile("ner_tags"),
    re.compile("ner(?:_.*)?|(?:bio|iob)(?:_.*)?"),
    re.compile("tags?|labels?"),
)
_METADATA = re.compile(r".*/dataset_(?:infos?|dict)\.json")
_SAMPLE_TOKENS = 1000


def _recognises(source: Source) -> bool:
    record = outline(source)
    if "spans" in record:
        return False
    lists = _flat_lists(record)
    # Under names of its own, a list of tags shows the format as well.
    tags = _named(lists, _TAG_KEYS) or [
        key for key, items in lists.items() if any(is_tag(str(i)) for i in items)
    ]
    words = [
        key for key, items in lists.items() if key not in tags and all(isinstance(i, str) for i in items)
    ]
    paired = any(lists[key] and len(lists[key]) == len(lists[other]) for key in tags for other in words)
    has_text = any(isinstance(record.get(key), str) for key in ("text", "data"))
    named = _named(lists, _TOKEN_KEYS) and _named(lists, _TAG_KEYS)
    has_spans = any(isinstance(items, list) and key not in lists for key, items in record.items())
    return "ner_tags" in record or (
        bool(paired and named and not has_spans) if has_text else bool(paired or named)
    )


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    tags, sample = TagSet(context.options.tag_names), list[str]()
    for place, record in records(source):
        tokens, written = _tagged(record, place, context.options)
        sample += tokens[: _SAMPLE_TOKENS - len(sample)]
        for tag in written:
            tags.add(tag, place)
    require_words(sample, f"{source.place}: the list of tokens")
    meanings = tags.meanings()
    for place, record in records(source):
        tokens, written = _tagged(record, place, context.options)
        context.report.note(Finding.BLANK_NOTE, place, not tokens)
        document, gaps = (
            TaggedText(context.report, *fields.identity(record)),
            gaps_in(record.get("text"), tokens),
        )
        for n, (token, tag) in enumerate(zip(tokens, written, strict=True)):
            document.gap = gaps[n] if gaps else document.gap
            document.add(token, meanings[tag], place)
        yield from document.finished()


def _tagged(record: Fields, place: str, options: ReadOptions) -> tuple[list[str], list[str]]:
    """Return a record's tokens, and their tags as they are written."""
    lists = _flat_lists(record)
    tokens = _field(lists, options.text_column, _TOKEN_KEYS, place, "tokens", "--text-column")
    tags = _field(lists, options.tag_column, _TAG_KEYS, place, "tags", "--tag-column")
    if len(tokens) != len(tags):
        raise FinerError(f"{place}: has {len(tokens):,} tokens but {len(tags):,} tags. Give each token one.")
    if not all(isinstance(token, str) for token in tokens):
        raise FinerError(
            f"{place}: a token is not a string. Export the words, each in quotes, not their ids."
        )
    return list(map(str, tokens)), [fields.name(tag) or "" for tag in tags]


def _field(
    lists: dict[str, list[object]],
    chosen: str | None,
    patterns: tuple[re.Pattern[str], ...],
    place: str,
    what: str,
    option: str,
) -> list[object]:
    keys = [key for key in lists if key == chosen.strip().lower()] if chosen else _named(lists, patterns)
    if len(keys) != 1:
        raise FinerError(
            f"{place}: has {len(keys) or 'no'} flat lists under a name for the {what}, where one is needed. "
            f"Name the field with {option}."
        )
    return lists[keys[0]]


def _named(lists: dict[str, list[object]], patterns: tuple[re.Pattern[str], ...]) -> list[str]:
    return next(filter(None, (list(filter(pattern.fullmatch, lists)) for pattern in patterns)), [])


def _flat_lists(record: Fields) -> dict[str, list[object]]:
    return {
        key: items
        for key, items in record.items()
        if isinstance(items, list) and not any(isinstance(item, list | dict) for item in items)
    }


def _metadata(listing: Listing) -> Iterator[str]:
    return filter(_METADATA.fullmatch, listing)


FORMAT = Format("huggingface", (), _recognises, _read, clutter=_metadata, aliases=("hf",))
