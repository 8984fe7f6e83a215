"""The OpenAPI description. Its schemas are made from tagging.proto, so that the two cannot differ."""

from importlib.metadata import version
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from finer.tagger.http.exchange import JSON, STATUSES
from finer.v1 import tagging_pb2 as pb

_Schema = dict[str, Any]
_SCALARS: dict[int, _Schema] = {
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: {"type": "string", "format": "int64"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
}
_FAILURES = {
    "INVALID_ARGUMENT": "The request is malformed or over a limit. Sending it again will not help.",
    "PERMISSION_DENIED": "The caller's certificate is not on the allow-list.",
    "FAILED_PRECONDITION": "modelVersion is not the one being served, or the server has no surrogate key.",
    "RESOURCE_EXHAUSTED": "Overload. Try again after Retry-After.",
    "UNAVAILABLE": "No model yet, or a passing failure. Try again after Retry-After.",
}
_EXAMPLE = {"documents": [{"id": "1", "text": "Oriel Vask denies chest pain."}], "assertions": True}


def openapi() -> _Schema:
    """Return the description of the routes under /v1."""
    schemas = {name: _object(message) for name, message in pb.DESCRIPTOR.message_types_by_name.items()}
    del schemas["GetModelRequest"]
    schemas["TagRequest"]["properties"]["minScore"] |= {"minimum": 0, "maximum": 1}
    text = {"type": "string"}
    schemas["Error"] = {
        "type": "object",
        "required": ["code", "message"],
        "properties": {"code": text, "message": text},
    }
    body = {
        "requestBody": {
            "required": True,
            "content": {JSON: {"schema": _named("TagRequest"), "example": _EXAMPLE}},
        }
    }
    bundle = {
        "type": "object",
        "required": ["resourceType"],
        "properties": {"resourceType": {"enum": ["Bundle"]}},
    }
    return {
        "openapi": "3.0.3",
        "info": {
            "title": "FINER tagger",
            "version": version("finer-fl"),
            "description": "Finds entities in clinical notes. tagging.proto describes each field.",
        },
        "paths": {
            "/v1/tag": {
                "post": body
                | _operation("tag", "Tags notes. Check each result's error.", JSON, _named("TagResponse"))
            },
            "/v1/fhir": {
                "post": body
                | _operation(
                    "fhir", "Tags notes into a FHIR R4 transaction.", "application/fhir+json", bundle
                )
            },
            "/v1/model": {
                "get": _operation(
                    "getModel", "Describes the model being served.", JSON, _named("GetModelResponse")
                )
            },
        },
        "components": {"schemas": schemas},
    }


def _operation(name: str, summary: str, content_type: str, answer: _Schema) -> _Schema:
    responses = {"200": {"description": "The answer.", "content": {content_type: {"schema": answer}}}}
    for code, cause in _FAILURES.items():
        responses[str(STATUSES[code])] = {
            "description": cause,
            "content": {JSON: {"schema": _named("Error")}},
        }
    return {"operationId": name, "summary": summary, "responses": responses}


def _named(name: str) -> _Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(message: Any) -> _Schema:
    return {"type": "object", "properties": {field.json_name: _field(field) for field in message.fields}}


def _field(field: Any) -> _Schema:
    if (message := field.message_type) and message.GetOptions().map_entry:
        return {"type": "object", "additionalProperties": _field(message.fields_by_name["value"])}
    if message:
        one = _named(message.name)
    elif field.enum_type:
        one = {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    else:
        one = dict(_SCALARS[field.type])
    return {"type": "array", "items": one} if field.is_repeated else one
