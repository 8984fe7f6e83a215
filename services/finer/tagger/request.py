"""A TagRequest checked, cut into windows, and turned into its response. Nothing here waits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import grpc

from finer.tagger import metrics
from finer.tagger.errors import RequestError
from finer.tagger.queue import Job
from finer.tagger.settings import TaggerSettings
from finer.v1 import tagging_pb2 as pb
from finer_core.errors import FinerError
from finer_core.inference.engine import Engine
from finer_core.text.decode import Entity, Logits
from finer_core.text.offsets import Unit, offsets_in
from finer_core.text.redaction import Style, redact
from finer_core.text.windows import Window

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
_MAX_TYPES = 4096


@dataclass(frozen=True, repr=False)
class Request:
    ids: list[str]
    texts: list[str | None]  # None for a note over the limit
    characters: int
    types: frozenset[str]
    min_score: float
    unit: Unit
    style: Style | None
    version: str
    low: bool
    max_note_characters: int

    @classmethod
    def parse(cls, message: pb.TagRequest, settings: TaggerSettings) -> "Request":
        if len(message.documents) > settings.max_documents:
            raise _invalid(f"more than {settings.max_documents:,} documents. Send them in several requests.")
        if len(message.types) > _MAX_TYPES:
            raise _invalid(f"more than {_MAX_TYPES:,} types. Leave `types` empty to get all.")
        if not 0 <= message.min_score <= 1:
            raise _invalid("min_score must be from 0 to 1.")
        for name, known in (("offset_unit", _UNITS), ("redaction", _STYLES), ("priority", _LOW)):
            if getattr(message, name) not in known:
                raise _invalid(
                    f"this server does not know that {name}. Choose another, or upgrade the server."
                )
        limit = settings.max_note_characters
        ids = [document.id for document in message.documents]
        texts = [text if len(text := document.text) <= limit else None for document in message.documents]
        characters = sum(map(len, [*ids, *filter(None, texts), *message.types, message.model_version]))
        if characters > settings.max_request_characters:
            raise _invalid(
                f"more than {settings.max_request_characters:,} characters. Send fewer notes at a time."
            )
        return cls(
            ids=ids,
            texts=texts,
            characters=characters,
            types=frozenset(message.types),
            min_score=message.min_score,
            unit=_UNITS[message.offset_unit],
            style=_STYLES[message.redaction],
            version=message.model_version,
            low=_LOW[message.priority],
            max_note_characters=limit,
        )

    def check(self, engine: Engine) -> None:
        """Refusals repeat nothing from the request, since a caller may have put a note in any field."""
        release = engine.release
        if self.version and self.version != release.version:
            raise RequestError(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"model_version is not the one being served, {release.version}. Pin that one, or none.",
            )
        if self.types and not self.types.issubset(release.types):
            raise _invalid(
                f"`types` names a type that model {release.version} does not have. It has: "
                f"{', '.join(release.types) or 'none yet'}."
            )

    def split(self, engine: Engine) -> tuple[list[list[Window]], Job]:
        notes = [engine.windower.split(text or "") for text in self.texts]
        return notes, Job(engine, [window for windows in notes for window in windows], self.low)

    def respond(
        self, engine: Engine, notes: list[list[Window]], logits: Sequence[Logits | None]
    ) -> pb.TagResponse:
        response = pb.TagResponse(model_version=engine.release.version)
        remaining = iter(logits)
        for name, text, windows in zip(self.ids, self.texts, notes, strict=True):
            result = response.results.add(id=name)
            found = [rows for rows in islice(remaining, len(windows)) if rows is not None]
            if text is None:
                result.error_code = pb.ERROR_CODE_TOO_LONG
                result.error = f"the note is over {self.max_note_characters:,} characters. Send it in parts."
            elif len(found) < len(windows):
                result.error_code = pb.ERROR_CODE_MODEL_FAILED
                result.error = "the model failed on this note. Try again, and see the server's log."
            else:
                try:
                    self._fill(result, text, engine.entities(windows, found))
                except FinerError as error:
                    result.error_code, result.error = pb.ERROR_CODE_MODEL_FAILED, str(error)
            metrics.DOCUMENTS.labels(("tagged", "too_long", "model_failed")[result.error_code]).inc()
        return response

    def _fill(self, result: pb.TagResult, text: str, entities: list[Entity]) -> None:
        for name, count in Counter(entity.type for entity in entities).items():
            metrics.ENTITIES.labels(name).inc(count)
        kept = [e for e in entities if e.score >= self.min_score and (not self.types or e.type in self.types)]
        for entity, (start, end) in zip(kept, offsets_in(text, kept, self.unit), strict=True):
            shown = "" if self.style else text[entity.start : entity.end]
            result.entities.add(type=entity.type, start=start, end=end, text=shown, score=entity.score)
        if self.style:
            result.redacted_text = redact(text, kept, self.style, self.unit)


def _invalid(message: str) -> RequestError:
    return RequestError(grpc.StatusCode.INVALID_ARGUMENT, message)
