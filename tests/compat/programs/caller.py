"""A program written against the released `finer.client`: prints all that it gets from a tagger."""

import asyncio
import json
import sys
from dataclasses import asdict

from finer.client import AsyncClient, Client, TaggingError

ADDRESS, NOTES = sys.argv[1], sys.argv[2:]
OPTIONS = {
    "plain": {},
    "one type": {"types": ["CITY"]},
    "sure ones": {"min_score": 0.9},
    "utf16": {"offset_unit": "utf16"},
    "utf8": {"offset_unit": "utf8", "redaction": "mask"},
    "placeholders": {"redaction": "placeholder", "types": ["AGE", "DRUG"]},
    "low priority": {"priority": "low"},
}


def failure(call):
    try:
        call()
    except TaggingError as error:
        return error.code.name
    return None


def described(result):
    if result.error:
        return {"failure": failure(lambda: result.entities)}
    entities = [asdict(entity) for entity in result.entities]
    return {"version": result.model_version, "entities": entities, "redacted": result.redacted_text}


async def awaited():
    async with AsyncClient(ADDRESS, insecure=True) as client:
        results = [await client.tag(NOTES[0]), *await client.tag_batch(NOTES)]
        results += [result async for result in client.tag_stream(NOTES)]
        return {"model": asdict(await client.get_model()), "results": list(map(described, results))}


with Client(ADDRESS, insecure=True) as client:
    model = client.get_model()
    too_long = "a" * (model.max_note_characters + 1)
    answers = {
        "model": asdict(model),
        "batches": {name: list(map(described, client.tag_batch(NOTES, **o))) for name, o in OPTIONS.items()},
        "stream": list(map(described, client.tag_stream([*NOTES, too_long, ""]))),
        "pinned": described(client.tag(NOTES[0], model_version=model.version)),
        "failures": {
            "unknown type": failure(lambda: client.tag(NOTES[0], types=["NONE"])),
            "other version": failure(lambda: client.tag(NOTES[0], model_version="none")),
            "bad score": failure(lambda: client.tag(NOTES[0], min_score=2)),
            "long note": failure(lambda: client.tag(too_long)),
            "many notes": failure(lambda: client.tag_batch([""] * (model.max_documents + 1))),
        },
    }
print(json.dumps(answers | {"asynchronous": asyncio.run(awaited())}))
