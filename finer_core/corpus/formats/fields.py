"""Takes values out of parsed JSON, and refuses one of the wrong kind by its place and name."""

from finer_core.corpus.raw_documents import Mention
from finer_core.errors import FinerError
from finer_core.text.spans import Known

Fields = dict[str, object]
"""An object, with its names in lower case."""

_REMEDY = "Correct it, or export the file again."


def as_fields(value: object, place: str, what: str) -> Fields:
    """Return a JSON object with its names in lower case, or refuse `what` as not being one."""
    if not isinstance(value, dict):
        raise FinerError(f"{place}: {what} is not a JSON object. {_REMEDY}")
    return {key.strip().lower(): item for key, item in value.items()}


def objects(record: Fields, key: str, place: str) -> list[Fields]:
    """Return the list of objects under `key`, which may be missing."""
    value = record.get(key)
    if value is not None and not isinstance(value, list):
        raise FinerError(f'{place}: "{key}" is not a list. {_REMEDY}')
    return [as_fields(item, place, f'an item of "{key}"') for item in value or ()]


def flag(record: Fields, key: str, place: str, *, default: bool = False) -> bool:
    """Return the truth value under `key`, however an exporter wrote it."""
    value = record.get(key)
    if value is None:
        return default
    word = str(value).strip().lower() if isinstance(value, str | int | float) else ""
    if word not in ("true", "1", "1.0", "false", "0", "0.0"):
        raise FinerError(f'{place}: "{key}" is neither true nor false. {_REMEDY}')
    return word.startswith(("t", "1"))


def word(record: Fields, key: str) -> str:
    """Return a keyword in lower case, or "" if there is none."""
    return (name(record.get(key)) or "").lower()


def whole_number(value: object) -> int | None:
    """Return a whole number, which data frames write as 12.0 and some exporters as "12", or None."""
    if type(value) is int:
        return value
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 16:
        return int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None


def name(value: object) -> str | None:
    """Return a string or a whole number as a name, or None if it is blank or of another kind."""
    if isinstance(value, str):
        return value.strip() or None
    return None if (number := whole_number(value)) is None else str(number)


def identity(*records: object) -> tuple[str | None, str | None]:
    """Return the note's id and patient, each from the first of `records` that has it."""
    known = [as_fields(record, "", "") for record in records if isinstance(record, dict)]

    def first(*keys: str) -> str | None:
        return next(filter(None, (name(record.get(key)) for key in keys for record in known)), None)

    return first("doc_id", "note_id", "id"), first("patient", "patient_id")


def lists_known(value: object) -> bool:
    """Return whether a field called "known" has an item with a "text". If not, it may be a site's own."""
    return isinstance(value, list) and any(isinstance(item, dict) and "text" in item for item in value)


def known(record: Fields, place: str) -> tuple[Known, ...]:
    """Return the patient's names and numbers that a record lists under "known"."""
    items = list(objects(record, "known", place))
    pairs = [(name(item.get("type")), name(item.get("text"))) for item in items]
    if not all(type for type, _ in pairs) or any(isinstance(i.get("text", []), list | dict) for i in items):
        raise FinerError(
            f'{place}: an item of "known" has no "type" or no "text". '
            'Write {"type": "NAME", "text": "..."}.'
        )
    return tuple(Known(type, text) for type, text in pairs if type and text)


def mention(place: str, label: object, start: object, end: object, quote: object = None) -> Mention:
    """Make a mention of a span's values, and refuse any of the wrong kind."""
    first, stop = whole_number(start), whole_number(end)
    if first is None or stop is None:
        raise FinerError(f"{place}: a span's start or end is missing or not a whole number. {_REMEDY}")
    if not isinstance(label, str):
        raise FinerError(
            f"{place}: a span's label is missing or not a string. Export the labels by name, not by number."
        )
    return Mention(place, label.strip(), ((first, stop),), quote if isinstance(quote, str) else None)
