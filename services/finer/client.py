"""Call a FINER tagger from Python. Needs only the base install.

with Client("127.0.0.1:50051", insecure=True) as client:
    for entity in client.tag("Oriel Vask has gout.").entities:
        print(entity.type, entity.start, entity.end, entity.text)
"""

import asyncio
import random
import re
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack

import grpc

from finer.runtime.channels import TO_TAGGER
from finer.v1 import tagging_pb2 as pb
from finer.v1.tagging_pb2_grpc import TaggingServiceStub
from finer_core.clinical.findings import Assertion, Attributes, Concept, Cue
from finer_core.errors import FinerError

__all__ = [
    "Assertion",
    "AsyncClient",
    "Client",
    "Concept",
    "Cue",
    "Entity",
    "ModelInfo",
    "Note",
    "Options",
    "Result",
    "TaggingError",
    "TypeScore",
]

_UNITS = {
    "code_points": pb.OFFSET_UNIT_UNSPECIFIED,
    "utf16": pb.OFFSET_UNIT_UTF16,
    "utf8": pb.OFFSET_UNIT_UTF8,
}
_STYLES = {None: pb.REDACTION_UNSPECIFIED, "placeholder": pb.REDACTION_PLACEHOLDER, "mask": pb.REDACTION_MASK}
_PRIORITIES = {"live": pb.PRIORITY_UNSPECIFIED, "low": pb.PRIORITY_LOW}
_UNREACHED = re.compile("failed to connect|all backends failing")
_T = TypeVar("_T")
_Channel = TypeVar("_Channel", grpc.Channel, grpc.aio.Channel)


class TaggingError(FinerError):
    """A call or a note failed. The message holds no note text."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = code


class Options(TypedDict, total=False):
    """The keywords of every tagging method."""

    types: Iterable[str]
    min_score: float
    offset_unit: Literal["code_points", "utf16", "utf8"]
    redaction: Literal["placeholder", "mask"] | None
    model_version: str
    priority: Literal["live", "low"]
    assertions: bool
    concepts: bool
    identifiers: bool
    surrogates: bool


@dataclass(frozen=True, repr=False)
class Note:
    """A note with its patient, and that patient's names and numbers as pairs of type and text."""

    text: str
    patient: str = ""
    known: Sequence[tuple[str, str] | Mapping[str, str]] = ()


class _NotAsked:
    """The clinical attributes of an entity that has none. They are no fields, so `asdict` gives five keys."""

    source: str | None = None
    assertion: Assertion | None = None
    section: str | None = None
    concepts: tuple[Concept, ...] | None = None
    redacted_start: int | None = None
    redacted_end: int | None = None


@dataclass(frozen=True)
class Entity(_NotAsked):
    """A mention that the tagger found. `start` and `end` count in the call's `offset_unit`.

    `assertion`, `section`, `concepts`, `source`, `redacted_start` and `redacted_end` are None unless asked
    for.
    """

    type: str
    start: int
    end: int
    text: str = field(repr=False)
    score: float


@dataclass(frozen=True)
class _ClinicalEntity(Attributes, Entity):
    pass


class Result:
    """One note's answer. Reading a failed note's findings raises, so it cannot pass for a clean one."""

    def __init__(
        self, message: pb.TagResult, model_version: str, rules_hash: str = "", *, coded: bool = False
    ) -> None:
        self._message, self._coded = message, coded
        self.model_version, self.rules_hash = model_version, rules_hash
        self.error: str | None = message.error or None

    @property
    def entities(self) -> list[Entity]:
        """The entities found in the note. Raises TaggingError if the note failed."""
        return [_entity(e, coded=self._coded) for e in self._checked()._message.entities]

    @property
    def redacted_text(self) -> str:
        """The note with its entities redacted, or "" without `redaction`. Raises if the note failed."""
        return self._checked()._message.redacted_text

    def _checked(self) -> Self:
        if self.error:
            too_long = self._message.error_code == pb.ERROR_CODE_TOO_LONG
            code = grpc.StatusCode.OUT_OF_RANGE if too_long else grpc.StatusCode.INTERNAL
            raise TaggingError(self.error, code)
        return self

    def __repr__(self) -> str:
        return f"Result(error={self.error!r})" if self.error else f"Result(entities={self.entities})"


@dataclass(frozen=True)
class TypeScore:
    """How a model did on one type in a site's held-out notes. A percentage of no mentions is None."""

    recall: float | None
    precision: float | None
    support: int  # annotated mentions
    predicted: int
    correct: int


@dataclass(frozen=True)
class ModelInfo:
    """The release that a tagger serves, where it runs, and the limits on a request.

    `scores` has only the types that the site has measured.
    """

    version: str
    types: tuple[str, ...]
    task: int
    device: str
    precision: str
    reasons: tuple[str, ...]
    max_note_characters: int
    max_request_characters: int
    max_documents: int
    scores: Mapping[str, TypeScore] = field(default_factory=dict, hash=False)
    graph: str = "tuned"
    windows: str = "sentences"
    rules_hash: str = ""
    surrogate_key_id: str = ""
    definitions: Mapping[str, str] = field(default_factory=dict, hash=False)


class _Connection(Generic[_Channel]):
    _grpc: Any  # the module that makes the channel

    def __init__(
        self,
        address: str,
        *,
        insecure: bool = False,
        ca: str | Path | None = None,
        cert: str | Path | None = None,
        key: str | Path | None = None,
        timeout: float = 300,
        retries: int = 5,
    ) -> None:
        """Connect over TLS, trusting the PEM file `ca` or else the public authorities, unless `insecure`.

        `cert` and `key` are for mutual TLS. `timeout` is the seconds a call may take, with its retries.
        Only overload and an unavailable server are retried.
        """
        if (insecure and (ca or cert or key)) or bool(cert) != bool(key):
            raise TaggingError("give a certificate together with its key, and no TLS file with `insecure`.")
        self._address, self._timeout, self._retries = address, timeout, retries
        if insecure:
            self._channel: _Channel = self._grpc.insecure_channel(address, TO_TAGGER)
        else:
            files = (Path(path).read_bytes() if path else None for path in (ca, key, cert))
            self._channel = self._grpc.secure_channel(
                address, grpc.ssl_channel_credentials(*files), TO_TAGGER
            )
        self._stub: Any = TaggingServiceStub(self._channel)

    def _deadline(self, timeout: float | None) -> float:
        return time.monotonic() + (self._timeout if timeout is None else timeout)

    def _pause(self, error: Any, attempt: int, deadline: float) -> float:
        """Return the seconds to wait before trying again, or raise the failure if it is final."""
        failure = self._failure(error)
        pause = min(0.2 * 2 ** min(attempt, 5), 5) * random.uniform(1, 1.5)
        passing = failure.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)
        if not passing or attempt >= self._retries or time.monotonic() + pause >= deadline:
            raise failure from None
        return float(pause)

    def _failure(self, error: Any) -> TaggingError:
        code, details = error.code(), error.details()
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            message = f"{self._address}: the request is too large ({details}). Send less at a time."
            return TaggingError(message)
        if code == grpc.StatusCode.UNAVAILABLE and _UNREACHED.search(details):
            details += ". Check the address, and that both ends agree on TLS and its certificates."
        return TaggingError(f"{self._address}: {code.name}: {details}", code)


class Client(_Connection[grpc.Channel]):
    """A connection to a tagger, safe to share between threads."""

    _grpc = grpc

    def tag(self, text: str | Note, *, timeout: float | None = None, **options: Unpack[Options]) -> Result:
        """Tag one note, or raise TaggingError."""
        return self.tag_batch([text], timeout=timeout, **options)[0]._checked()

    def tag_batch(
        self, texts: Iterable[str | Note], *, timeout: float | None = None, **options: Unpack[Options]
    ) -> list[Result]:
        """Tag notes in one request, with one model version. A note that failed has an `error`."""
        request = _request(_template(options), texts)
        return _results(self._call(self._stub.Tag, request, timeout), request)

    def tag_stream(
        self, texts: Iterable[str | Note], *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Iterator[Result]:
        """Tag any number of notes in order, at the server's pace. No retries, and no default deadline."""
        sent, failures = _Sent(_template(options)), list[Exception]()

        def requests() -> Iterator[pb.TagRequest]:
            try:
                yield from (sent.request(text) for text in _several(texts))
            except Exception as error:  # gRPC would log it, with any note that it quotes
                failures.append(error)

        call = self._stub.TagStream(requests(), timeout=timeout)
        try:
            for response in call:
                yield from _results(response, sent.answered())
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    def get_model(self, *, timeout: float | None = None) -> ModelInfo:
        """Describe the release that is being served, or raise TaggingError if there is none yet."""
        return _model(self._call(self._stub.GetModel, pb.GetModelRequest(), timeout))

    def close(self) -> None:
        """Close the connection, which cancels any call in progress."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: Any, request: object, timeout: float | None) -> Any:
        deadline, attempt = self._deadline(timeout), 0
        while True:
            try:
                return method(request, timeout=deadline - time.monotonic())
            except grpc.RpcError as error:
                time.sleep(self._pause(error, attempt, deadline))
                attempt += 1


class AsyncClient(_Connection[grpc.aio.Channel]):
    """A connection to a tagger for asyncio. Make it inside the event loop that uses it."""

    _grpc = grpc.aio

    async def tag(
        self, text: str | Note, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Result:
        """Tag one note, or raise TaggingError."""
        return (await self.tag_batch([text], timeout=timeout, **options))[0]._checked()

    async def tag_batch(
        self, texts: Iterable[str | Note], *, timeout: float | None = None, **options: Unpack[Options]
    ) -> list[Result]:
        """Tag notes in one request, with one model version. A note that failed has an `error`."""
        request = _request(_template(options), texts)
        return _results(await self._call(self._stub.Tag, request, timeout), request)

    async def tag_stream(
        self,
        texts: Iterable[str | Note] | AsyncIterable[str | Note],
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> AsyncIterator[Result]:
        """Tag any number of notes in order, at the server's pace. No retries, and no default deadline."""
        sent, failures = _Sent(_template(options)), list[Exception]()

        async def requests() -> AsyncIterator[pb.TagRequest]:
            try:
                if isinstance(texts, AsyncIterable):
                    async for text in texts:
                        yield sent.request(text)
                else:
                    for text in _several(texts):
                        yield sent.request(text)
            except Exception as error:  # gRPC would log it, with any note that it quotes
                failures.append(error)

        call = self._stub.TagStream(requests(), timeout=timeout)
        try:
            async for response in call:
                yield _results(response, sent.answered())[0]
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    async def get_model(self, *, timeout: float | None = None) -> ModelInfo:
        """Describe the release that is being served, or raise TaggingError if there is none yet."""
        return _model(await self._call(self._stub.GetModel, pb.GetModelRequest(), timeout))

    async def close(self) -> None:
        """Close the connection, which cancels any call in progress."""
        await self._channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: Any, request: object, timeout: float | None) -> Any:
        deadline, attempt = self._deadline(timeout), 0
        while True:
            try:
                return await method(request, timeout=deadline - time.monotonic())
            except grpc.RpcError as error:
                await asyncio.sleep(self._pause(error, attempt, deadline))
                attempt += 1


def _template(options: Options) -> pb.TagRequest:
    # A misspelt `redaction` must not quietly return the note's identifiers.
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return pb.TagRequest(
        types=_several(options.get("types") or ()),
        min_score=options.get("min_score", 0),
        offset_unit=_choice("offset_unit", _UNITS, options.get("offset_unit", "code_points")),
        redaction=_choice("redaction", _STYLES, options.get("redaction")),
        model_version=options.get("model_version", ""),
        priority=_choice("priority", _PRIORITIES, options.get("priority", "live")),
        assertions=options.get("assertions", False),
        concepts=options.get("concepts", False),
        identifiers=options.get("identifiers", False),
        surrogates=options.get("surrogates", False),
    )


def _choice(name: str, choices: dict[Any, _T], value: object) -> _T:
    if value not in choices:
        raise TaggingError(f"{name} must be one of {list(choices)}.")
    return choices[value]


def _several(values: Iterable[_T]) -> Iterable[_T]:
    if isinstance(values, str):
        raise TypeError("expected several strings, not one: put it in a list")
    return values


def _request(template: pb.TagRequest, texts: Iterable[str | Note]) -> pb.TagRequest:
    request = pb.TagRequest()
    request.CopyFrom(template)
    for note in _several(texts):
        text = note.text if isinstance(note, Note) else note
        if not isinstance(text, str):  # protobuf would send None as an empty note
            raise TypeError(f"a note is a str, not {type(text).__name__}")
        try:
            document = request.documents.add(text=text)
            if isinstance(note, Note):
                document.patient = note.patient
                document.known.extend(map(_known, note.known))
        except ValueError:  # it carries the note
            raise TaggingError(
                "a note holds a lone surrogate, so it is not Unicode text. Decode it again."
            ) from None
    return request


def _known(given: object) -> pb.Known:
    match given:
        case {"type": str(kind), "text": str(value)} | [str(kind), str(value)]:
            return pb.Known(type=kind, text=value)
    raise TypeError('each of `known` is a pair of strings, or a mapping with "type" and "text"')


class _Sent:
    """A stream's requests, of which it keeps only what their answers are checked against."""

    def __init__(self, template: pb.TagRequest) -> None:
        self._template, self._with_known = template, deque[bool]()

    def request(self, note: str | Note) -> pb.TagRequest:
        request = _request(self._template, [note])
        self._with_known.append(bool(request.documents[0].known))
        return request

    def answered(self) -> pb.TagRequest:
        return (
            _request(self._template, [Note("", known=[("", "")])])
            if self._with_known.popleft()
            else self._template
        )


def _results(response: pb.TagResponse, request: pb.TagRequest) -> list[Result]:
    if not response.rules_hash and (
        request.assertions
        or request.concepts
        or request.identifiers
        or request.surrogates
        or any(document.known for document in request.documents)
    ):
        message = "this tagger is too old for assertions, concepts or de-identification. Upgrade it."
        raise TaggingError(message, grpc.StatusCode.UNIMPLEMENTED)
    version, rules = response.model_version, response.rules_hash
    return [Result(result, version, rules, coded=request.concepts) for result in response.results]


def _entity(e: pb.Entity, *, coded: bool) -> Entity:
    if not e.source:
        return Entity(e.type, e.start, e.end, e.text, e.score)
    said, redacted = e.assertion, e.HasField("redacted_start")
    cues = tuple(Cue(cue.start, cue.end) for cue in said.cues)
    concepts = tuple(Concept(c.system, c.code, c.display, c.score, c.omop_id) for c in e.concepts)
    return _ClinicalEntity(
        *(e.type, e.start, e.end, e.text, e.score),
        source=e.source,
        assertion=Assertion(said.certainty, said.time, said.subject, cues) if said.certainty else None,
        section=e.section or None,
        concepts=concepts if coded else None,
        redacted_start=e.redacted_start if redacted else None,
        redacted_end=e.redacted_end if redacted else None,
    )


def _model(model: pb.GetModelResponse) -> ModelInfo:
    return ModelInfo(
        version=model.model_version,
        types=tuple(model.types),
        task=model.task,
        device=model.device,
        precision=model.precision,
        reasons=tuple(model.reasons),
        max_note_characters=model.limits.max_note_characters,
        max_request_characters=model.limits.max_request_characters,
        max_documents=model.limits.max_documents,
        scores={name: _score(score) for name, score in sorted(model.scores.items())},
        graph=model.graph or "tuned",  # a server of release 0.1.0 sends neither
        windows=model.windows or "sentences",
        rules_hash=model.rules_hash,
        surrogate_key_id=model.surrogate_key_id,
        definitions=dict(model.definitions),
    )


def _score(score: pb.TypeScore) -> TypeScore:
    recall = score.recall if score.HasField("recall") else None
    precision = score.precision if score.HasField("precision") else None
    return TypeScore(recall, precision, score.support, score.predicted, score.correct)
