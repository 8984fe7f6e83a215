"""Requests from JSON, and answers as protobuf's JSON or as FHIR. No error repeats anything that was sent."""

import json
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from finer.tagger.answer import Outcome, Served
from finer.tagger.messages import ResponseWriter, parse_request
from finer.tagger.request import MAX_TYPES, Request, invalid
from finer.tagger.settings import TaggerSettings
from finer.v1 import tagging_pb2 as pb
from finer_core.clinical import fhir
from finer_core.inference.pipeline import TaggedNote

_FIELDS = {name: field for field in pb.TagRequest.DESCRIPTOR.fields for name in (field.name, field.json_name)}
_MOST_VALUES = 1 << 17  # beside the documents' own


def read_object(body: bytes | bytearray) -> dict[str, Any]:
    """Parse a body. Raises RequestError unless it is a JSON object."""
    try:
        value = json.loads(body)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise invalid(
            f"the body is not JSON at {place}. Write a note's quotes as \\\" and its line ends as \\n."
        ) from None
    except (ValueError, RecursionError):
        raise invalid("the body is not JSON in UTF-8. Check its encoding.") from None
    if not isinstance(value, dict):
        raise invalid('the body is not a JSON object. Send one like {"documents": [{"text": "..."}]}.')
    return value


def tag_request(fields: dict[str, Any], limits: TaggerSettings) -> Request:
    """Read a TagRequest in protobuf's JSON mapping. An unknown field, perhaps misspelt, is refused."""
    message = pb.TagRequest()
    for name, value in fields.items():
        if name not in _FIELDS:
            known = ", ".join(field.json_name for field in pb.TagRequest.DESCRIPTOR.fields)
            raise invalid(f"the body has a field that is none of {known}. Check its spelling.")
        if _values(value) > limits.max_documents + MAX_TYPES + _MOST_VALUES:
            raise invalid("far too many documents, types or known values. Send them in several requests.")
        try:
            ParseDict({name: value}, message)
        except Exception:  # its message quotes the value
            raise invalid(
                f"`{name}` is not as /openapi.json describes it, or holds half a character. Correct it."
            ) from None
    return parse_request(message.SerializeToString(), limits)


def _values(value: object) -> int:
    items = value if isinstance(value, list) else ()
    known = (item.get("known") for item in items if isinstance(item, dict))
    return len(items) + sum(len(each) for each in known if isinstance(each, list))


def fhir_request(fields: dict[str, Any], limits: TaggerSettings) -> Request:
    """Read a TagRequest for FHIR, which always has assertions and concepts, and fails as a whole."""
    request = tag_request(fields, limits)
    if request.options.style:
        raise invalid("FHIR resources point into the note as it was sent. Ask /v1/tag for redaction.")
    if None in request.texts:
        raise invalid(f"a note is over {limits.max_note_characters:,} characters. Send it in parts.")
    return replace(request, options=request.options.model_copy(update={"assertions": True, "concepts": True}))


def as_json(message: Message) -> bytes:
    """Encode a message in protobuf's JSON mapping, with offsets of 0 written out."""
    return json.dumps(MessageToDict(message, always_print_fields_with_no_presence=True)).encode()


class JsonWriter(ResponseWriter):
    """Writes a TagResponse as JSON."""

    def finish(self) -> bytes:
        """Return the response."""
        return as_json(pb.TagResponse.FromString(super().finish()))


class WholeNotes(ABC):
    """A writer's base, for answers that have no place for one note's failure. It then writes nothing."""

    def __init__(self, request: Request, served: Served) -> None:
        self.request, self.served = request, served
        self.notes: list[TaggedNote] = []
        self._shares: list[TaggedNote] = []
        self._failed = False

    def add(self, share: TaggedNote) -> None:
        """Take the next share of the note being answered."""
        self._shares.append(share)

    def end_note(self, id: str, outcome: Outcome, error: str) -> None:
        """End the note's result."""
        entities = [entity for share in self._shares for entity in share.entities]
        attributes = [each for share in self._shares for each in share.attributes]
        self.notes.append(TaggedNote(entities=entities, attributes=attributes))
        self._shares, self._failed = [], self._failed or bool(error)

    def finish(self) -> bytes:
        """Return the response, which is empty if a note failed."""
        return b"" if self._failed else json.dumps(self.answer()).encode()

    @abstractmethod
    def answer(self) -> object:
        """Return the response as JSON data."""


class FhirWriter(WholeNotes):
    """Writes a FHIR transaction Bundle."""

    def answer(self) -> object:
        """Return the bundle."""
        request, resources = self.request, list[dict[str, Any]]()
        patients = [each.patient for each in request.about] or [None] * len(self.notes)
        for id, text, patient, note in zip(request.ids, request.texts, patients, self.notes, strict=True):
            origin = fhir.Origin(id, patient, text or "", self.served.version)
            resources += fhir.resources(
                origin,
                zip(note.entities, note.attributes, strict=True),
                self.served.site.rules,
                request.options.names,
            )
        return fhir.bundle(resources)
