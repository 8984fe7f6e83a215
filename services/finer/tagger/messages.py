"""The API's messages from and to bytes, without ever building a long one whole.

Parsed whole, a request within gRPC's limit can take twenty times its size, and so can an answer as objects.
"""

import codecs
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from finer.tagger.answer import Outcome, Served
from finer.tagger.request import MAX_TYPES, Note, Request, invalid, too_many_characters
from finer.tagger.settings import TaggerSettings
from finer.v1 import tagging_pb2 as pb
from finer_core.clinical.findings import Attributes
from finer_core.clinical.known import MAX_KNOWN
from finer_core.inference.pipeline import TaggedNote, TagOptions
from finer_core.text.offsets import Unit
from finer_core.text.redaction import Style

SHORT_BYTES = 1 << 16  # a message up to this size is parsed whole

_UNITS: dict[int, Unit] = {
    pb.OFFSET_UNIT_UNSPECIFIED: "code_points",
    pb.OFFSET_UNIT_UTF16: "utf16",
    pb.OFFSET_UNIT_UTF8: "utf8",
}
_STYLES: dict[int, Style | None] = {
    pb.REDACTION_UNSPECIFIED: None,
    pb.REDACTION_PLACEHOLDER: "placeholder",
    pb.REDACTION_MASK: "mask",
}
_LOW: dict[int, bool] = {pb.PRIORITY_UNSPECIFIED: False, pb.PRIORITY_LOW: True}
_ERRORS = {
    "tagged": pb.ERROR_CODE_UNSPECIFIED,
    "too_long": pb.ERROR_CODE_TOO_LONG,
    "model_failed": pb.ERROR_CODE_MODEL_FAILED,
}
# Protobuf's wire types: https://protobuf.dev/programming-guides/encoding/
_VARINT, _LENGTH, _FIXED = 0, 2, {1: 8, 5: 4}
_DOCUMENT = pb.TagRequest.DOCUMENTS_FIELD_NUMBER << 3 | _LENGTH
_ID = pb.Document.ID_FIELD_NUMBER << 3 | _LENGTH
_TEXT = pb.Document.TEXT_FIELD_NUMBER << 3 | _LENGTH
_PATIENT = pb.Document.PATIENT_FIELD_NUMBER << 3 | _LENGTH
_KNOWN = pb.Document.KNOWN_FIELD_NUMBER << 3 | _LENGTH
_CLINICAL = ("assertions", "concepts", "identifiers", "surrogates")
_RESULT = pb.TagResponse.RESULTS_FIELD_NUMBER << 3 | _LENGTH
_CHUNK = 1 << 18
_MOST_KNOWN = 256 * MAX_KNOWN  # in one request
_DEFAULTS = TagOptions()


class _Note(NamedTuple):
    id: str
    text: str | None
    patient: str
    known: list[pb.Known]


def parse_request(data: bytes, limits: TaggerSettings) -> Request:
    """Read a TagRequest. Raises RequestError if it is malformed or past a limit."""
    notes: Sequence[Note]
    try:
        if len(data) <= SHORT_BYTES:
            message = pb.TagRequest.FromString(data)
            notes = message.documents
        else:
            message, notes = _take_apart(memoryview(data), limits)
    except (DecodeError, UnicodeDecodeError):
        raise invalid("not a TagRequest with text in UTF-8. Check the notes' encoding.") from None
    for name, known in (("offset_unit", _UNITS), ("redaction", _STYLES), ("priority", _LOW)):
        if getattr(message, name) not in known:
            raise invalid(f"this server does not know that {name}. Choose another, or upgrade the server.")
    options = _DEFAULTS
    clinical = message.assertions or message.concepts or message.identifiers or message.surrogates
    if clinical or message.types or message.min_score or message.offset_unit or message.redaction:
        # Not validated here, so that a value out of range gets the service's own message.
        options = TagOptions.model_construct(
            types=tuple(message.types),
            min_score=message.min_score,
            offset_unit=_UNITS[message.offset_unit],
            redaction=_STYLES[message.redaction],
            **{name: getattr(message, name) for name in _CLINICAL},
        )
    return Request.checked(notes, options, limits, version=message.model_version, low=_LOW[message.priority])


def _take_apart(data: memoryview, limits: TaggerSettings) -> tuple[pb.TagRequest, list[_Note]]:
    """Return a request without its documents, and those. A note over the limit is never made a string."""
    message, notes = pb.TagRequest(), []
    allowed = iter(range(6 * (limits.max_documents + MAX_TYPES) + _MOST_KNOWN))  # fields, at any depth
    room = 4 * limits.max_request_characters  # in UTF-8, a character has at most four bytes
    for key, value, field in _fields(data, allowed):
        if key == _DOCUMENT:
            parts = [(key, value) for key, value, _ in _fields(value, allowed)]
            last, known = dict(parts), [part for key, part in parts if key == _KNOWN]
            id, text, patient = (last.get(key, value[:0]) for key in (_ID, _TEXT, _PATIENT))
            fits = len(text) <= limits.max_note_characters or _characters(text) <= limits.max_note_characters
            if (room := room - sum(map(len, (id, patient, *known))) - fits * len(text)) >= 0:
                read = str(id, "utf-8"), str(text, "utf-8") if fits else None, str(patient, "utf-8")
                notes.append(_Note(*read, [pb.Known.FromString(bytes(each)) for each in known]))
        elif key >> 3 in message.DESCRIPTOR.fields_by_number and (room := room - len(value)) >= 0:
            message.MergeFromString(bytes(field))
        if room < 0:
            raise too_many_characters(limits)
    return message, notes


def _fields(data: memoryview, allowed: Iterator[int]) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Yield each field's key, its value unless that is a number, and its whole encoding."""
    end = 0
    while (start := end) < len(data):
        if next(allowed, None) is None:
            raise invalid("far too many documents, types or known values. Send them in several requests.")
        key, at = _read_varint(data, start)
        size = 0
        if key & 7 == _LENGTH:
            size, at = _read_varint(data, at)
        elif key & 7 == _VARINT:
            _, at = _read_varint(data, at)
        elif key & 7 in _FIXED:
            at += _FIXED[key & 7]
        else:
            raise DecodeError
        if (end := at + size) > len(data) or not key >> 3:
            raise DecodeError
        yield key, data[at:end], data[start:end]


def _characters(text: memoryview) -> int:
    chunks = (bytes(text[at : at + _CHUNK]) for at in range(0, len(text), _CHUNK))
    return sum(map(len, codecs.iterdecode(chunks, "utf-8")))


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for n, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * n
        if byte < 0x80:
            return value, at + n + 1
    raise DecodeError


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


class ResponseWriter:
    """Writes a TagResponse share by share. Protobuf reads encodings laid end to end as one message."""

    def __init__(self, request: Request, served: Served) -> None:
        self._done = [
            pb.TagResponse(model_version=served.version, rules_hash=served.rules_hash).SerializeToString()
        ]
        self._entities: list[bytes] = []
        self._redacted: list[str] = []

    def add(self, share: TaggedNote) -> None:
        """Take the next share of the note being answered."""
        if share.entities:
            add = (result := pb.TagResult()).entities.add
            for type, start, end, text, score in share.entities:
                add(type=type, start=start, end=end, text=text, score=score)
            for entity, attributes in (
                zip(result.entities, share.attributes, strict=False) if share.attributes else ()
            ):
                entity.MergeFrom(_attributes(attributes))
            self._entities.append(result.SerializeToString())
        if share.redacted_text:
            self._redacted.append(share.redacted_text)

    def end_note(self, id: str, outcome: Outcome, error: str) -> None:
        """End the note's result. With an error, its shares are left out."""
        redacted = "" if error else "".join(self._redacted)
        rest = pb.TagResult(id=id, error_code=_ERRORS[outcome], error=error or None, redacted_text=redacted)
        result = [rest.SerializeToString(), *(() if error else self._entities)]
        self._done += [_varint(_RESULT), _varint(sum(map(len, result))), *result]
        self._entities, self._redacted = [], []

    def finish(self) -> bytes:
        """Return the response, and keep no copy."""
        done, self._done = self._done, []
        return b"".join(done)


def _attributes(given: Attributes) -> pb.Entity:
    entity = pb.Entity(
        source=given.source,
        section=given.section,
        redacted_start=given.redacted_start,
        redacted_end=given.redacted_end,
    )
    if said := given.assertion:
        cues = [pb.Cue(start=start, end=end) for start, end in said.cues]
        entity.assertion.CopyFrom(
            pb.Assertion(certainty=said.certainty, time=said.time, subject=said.subject, cues=cues)
        )
    for c in given.concepts or ():
        entity.concepts.add(
            system=c.system, code=c.code, display=c.display, score=c.score, omop_id=c.omop_id or None
        )
    return entity
