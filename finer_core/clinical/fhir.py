"""Entities as FHIR R4 resources, each pointing at its place in the note."""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import quote

from finer_core.clinical.findings import Assertion, Attributes
from finer_core.clinical.rules import Rules
from finer_core.clinical.sections import ALLERGIES
from finer_core.records import canonical, sha256_hex

Resource = dict[str, Any]
RESOURCES = {
    "condition": "Condition",
    "symptom": "Observation",
    "medication": "MedicationStatement",
    "procedure": "Procedure",
    "allergen": "AllergyIntolerance",
}
"""The resource for each kind of type. An entity of any other kind gives none."""

_EXTENSIONS, _CODES = "http://hl7.org/fhir/StructureDefinition/", "http://terminology.hl7.org/CodeSystem/"
_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_VERIFICATION = {"present": "unconfirmed", "possible": "provisional", "absent": "refuted"}


class Mention(Protocol):
    """An entity as a caller gets it."""

    @property
    def type(self) -> str:
        """Its type."""

    @property
    def start(self) -> int:
        """Where it starts."""

    @property
    def end(self) -> int:
        """Where it ends."""

    @property
    def text(self) -> str:
        """Its words."""


@dataclass(frozen=True)
class Origin:
    """The note that resources come from, and the model that read it."""

    id: str | None = field(repr=False)
    patient: str | None = field(repr=False)
    text: str = field(repr=False)
    model_version: str

    @cached_property
    def digest(self) -> str:
        """The hash of the note's text."""
        return sha256_hex(self.text.encode())


def resources(
    origin: Origin,
    entities: Iterable[tuple[Mention, Attributes]],
    rules: Rules,
    names: Iterable[tuple[str, str]],
) -> Iterator[Resource]:
    """Yield a resource for each entity that has one. The entities must have their assertions.

    `names` are the renamed types, each as its key and its name. Rules and ids go by the key.
    """
    keys = {name: key for key, name in names}
    patient = _reference("Patient", origin.patient)
    note = _reference("DocumentReference", origin.id or origin.digest)
    for entity, attributes in entities:
        said, kind = attributes.assertion, rules.kind(key := keys.get(entity.type, entity.type))
        if not (said and kind and (name := _resource_type(kind, said, attributes.section))):
            continue
        seed = canonical(
            [origin.id or "", origin.patient or "", origin.digest, key, entity.start, entity.end]
        )
        place = [
            {"url": "reference", "valueReference": note},
            {"url": "offset", "valueInteger": entity.start},
            {"url": "length", "valueInteger": entity.end - entity.start},
        ]
        code: Resource = {"text": _string(entity.text) or entity.type}
        for best in (attributes.concepts or ())[:1]:
            code["coding"] = [
                {"system": best.system, "code": _string(best.code), "display": _string(best.display)}
            ]
        yield {
            "resourceType": name,
            "id": str(uuid.UUID(sha256_hex(seed)[:32], version=5)),
            "meta": {"source": f"urn:finer:model:{quote(origin.model_version, safe='')}"},
            "extension": [{"url": f"{_EXTENSIONS}derivation-reference", "extension": place}],
            **_content(name, code, said, patient),
            **({"note": [{"text": "Mentioned as history."}]} if said.time == "historical" else {}),
        }


def bundle(entries: Sequence[Resource]) -> Resource:
    """Return a transaction that puts each resource under its own id, so that a second adds nothing."""
    entry = [
        {
            "fullUrl": f"urn:uuid:{id}",
            "resource": each,
            "request": {"method": "PUT", "url": f"{each['resourceType']}/{id}"},
        }
        for id, each in {each["id"]: each for each in entries}.items()
    ]
    return {"resourceType": "Bundle", "type": "transaction"} | ({"entry": entry} if entry else {})


def _resource_type(kind: str, said: Assertion, section: str | None) -> str | None:
    if kind not in RESOURCES or said.time == "hypothetical":
        return None
    if said.subject == "other":  # R4 cannot say that a relative lacks a condition, or may have it
        found = said.certainty == "present" and kind in ("condition", "symptom")
        return "FamilyMemberHistory" if found else None
    if section == ALLERGIES and kind in ("medication", "symptom"):  # such a symptom is a past reaction
        return "AllergyIntolerance" if kind == "medication" else None
    return RESOURCES[kind]


def _content(name: str, code: Resource, said: Assertion, patient: Resource) -> Resource:
    absent, done = said.certainty == "absent", said.certainty == "present" and said.time == "historical"
    match name:
        case "Condition":
            status = _coded("condition-ver-status", _VERIFICATION[said.certainty])
            return {"verificationStatus": status, "code": code, "subject": patient}
        case "Observation":
            unsure = {"interpretation": [_coded("v3-ObservationInterpretation", "IND")]}
            value = unsure if said.certainty == "possible" else {"valueBoolean": not absent}
            return {"status": "preliminary", "code": code, "subject": patient, **value}
        case "MedicationStatement":
            taken = "completed" if done else "active" if said.certainty == "present" else "unknown"
            return {
                "status": "not-taken" if absent else taken,
                "medicationCodeableConcept": code,
                "subject": patient,
            }
        case "Procedure":
            return {
                "status": "not-done" if absent else "completed" if done else "unknown",
                "code": code,
                "subject": patient,
            }
        case "AllergyIntolerance":  # it has no "provisional" in R4, and must have a clinical status
            return {
                "clinicalStatus": _coded("allergyintolerance-clinical", "inactive" if absent else "active"),
                "verificationStatus": _coded(
                    "allergyintolerance-verification", "refuted" if absent else "unconfirmed"
                ),
                "code": code,
                "patient": patient,
            }
    relative = _coded("v3-RoleCode", "FAMMEMB")
    return {"status": "partial", "patient": patient, "relationship": relative, "condition": [{"code": code}]}


def _coded(system: str, code: str) -> Resource:
    return {"coding": [{"system": _CODES + system, "code": code}]}


def _reference(name: str, id: str | None) -> Resource:
    """Refer to a resource by its id, or by an identifier if the id could not be one in FHIR."""
    if not (id := _string(id or "")):
        return {"extension": [{"url": f"{_EXTENSIONS}data-absent-reason", "valueCode": "unknown"}]}
    if _ID.fullmatch(bare := id.removeprefix(f"{name}/")):
        return {"reference": f"{name}/{bare}"}
    return {"type": name, "identifier": {"value": id}}


def _string(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
