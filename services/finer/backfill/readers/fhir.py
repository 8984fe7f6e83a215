"""FHIR DocumentReference resources, alone or in a Bundle, whose note is an attachment in plain text."""

import base64
from collections.abc import Iterator
from email.message import Message
from typing import Any

from finer.backfill.notes import Note, make_note
from finer_core.decoding import BOM


def is_resource(record: dict[str, Any]) -> bool:
    """Return whether a record is a FHIR resource. Its `text`, if it has one, is a narrative and no string."""
    return isinstance(record.get("resourceType"), str) and not isinstance(record.get("text"), str)


def notes_of(resource: dict[str, Any], place: str) -> Iterator[Note]:
    """Yield a note for each DocumentReference. Other resources are no notes."""
    if resource.get("resourceType") == "DocumentReference":
        yield _note(resource, place)
    for number, entry in enumerate(_objects(resource.get("entry")), 1):
        if _object(entry.get("resource")).get("resourceType") == "DocumentReference":
            yield _note(entry["resource"], f"{place} entry {number}")


def _note(resource: dict[str, Any], place: str) -> Note:
    subject = _object(resource.get("subject"))
    reference = subject.get("reference")
    patient = (
        reference.rpartition("Patient/")[2].partition("/_history")[0] if isinstance(reference, str) else None
    )
    patient = patient or _object(subject.get("identifier")).get("value")
    note = make_note(place, resource.get("id"), "", patient=patient)
    if note.error_code:
        return note
    if "entered-in-error" in (resource.get("status"), resource.get("docStatus")):
        return note.failed("no_text", "it is marked as entered in error.")
    for content in _objects(resource.get("content")):
        attachment, header = _object(content.get("attachment")), Message()
        header["Content-Type"] = " ".join(str(attachment.get("contentType") or "text/plain").split())
        if header.get_content_type() == "text/plain" and isinstance(data := attachment.get("data"), str):
            try:
                decoded = base64.b64decode("".join(data.split()), validate=True)
                text = decoded.decode(header.get_content_charset("utf-8")).removeprefix(BOM)
            except (ValueError, LookupError):
                return note.failed(
                    "unreadable", "its attachment is not Base64, or not in the charset that it names."
                )
            return make_note(place, note.id, text, patient=patient)
    return note.failed("no_text", "it has no text/plain attachment with its data inline. Export it with one.")


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [_object(item) for item in value] if isinstance(value, list) else []
