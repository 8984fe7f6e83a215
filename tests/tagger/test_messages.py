"""Requests and answers that are too long to be handled whole, and malformed ones."""

import grpc
import pytest
from grpc import StatusCode

from finer.tagger.errors import RequestError
from finer.tagger.messages import SHORT_BYTES, parse_request
from finer.tagger.settings import TaggerSettings
from finer.v1 import tagging_pb2 as pb
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import TagOptions, tag_notes
from tests.tagger.calls import refusal, request

LIMITS = TaggerSettings(max_note_characters=100)
# Fields of a newer caller, one of each wire type. The last makes any message a long one.
UNKNOWN = b"\x78\x81\x01" + b"\x79" + bytes(8) + b"\x7d" + bytes(4) + b"\x7a\x80\x80\x04" + bytes(SHORT_BYTES)


@pytest.fixture(scope="module")
def channel(tagger):
    with grpc.insecure_channel(tagger.address, [("grpc.enable_http_proxy", 0)]) as made:
        yield made


def test_a_long_message_is_read_as_a_short_one_is():
    options = {"types": ["NAME", ""], "min_score": 0.5, "model_version": "1", "priority": pb.PRIORITY_LOW}
    data = request("", "🙂" * 100, "é" * 101, "Quorn", **options).SerializeToString()
    parsed = parse_request(data + UNKNOWN, LIMITS)
    assert parsed == parse_request(data, LIMITS)
    assert parsed.texts == ["", "🙂" * 100, None, "Quorn"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (request("Quorn").SerializeToString()[:-1], "not a TagRequest"),
        (b"\x0a\xff", "not a TagRequest"),
        (b"\x00\x00", "not a TagRequest"),
        (request("a" * 500 + "?").SerializeToString().replace(b"?", b"\xe9"), "UTF-8"),
        (b"\x0a\x00" * 1025, "more than 1,024 documents"),
        (b"\x0a\x00" * 100_000, "too many documents"),
        (pb.TagRequest(documents=[{"id": "a" * 8_000_001}]).SerializeToString(), "2,000,000 characters"),
    ],
    ids=["cut text", "cut length", "field 0", "Latin-1", "documents", "endless documents", "id"],
)
def test_a_bad_long_message_is_refused_with_its_cause(data, cause):
    with pytest.raises(RequestError, match=cause):
        parse_request(UNKNOWN + data, LIMITS)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"offset_unit": pb.OFFSET_UNIT_UTF16}, {"offset_unit": "utf16"}),
        (
            {"offset_unit": pb.OFFSET_UNIT_UTF8, "redaction": pb.REDACTION_MASK, "types": ["NAME"]},
            {"offset_unit": "utf8", "redaction": "mask", "types": ("NAME",)},
        ),
    ],
)
def test_an_answer_made_in_slices_is_the_one_made_whole(stub, release, fields, options):
    texts = ["🙂 Oriel Vask。torvexin " * 700, "", "Oriel" + " Vask" * 9000, "word " * 5000 + "Quorn é"]
    engine = load_engine(release, EngineOptions(device="cpu", threads=1))
    whole = list(tag_notes(engine, texts, TagOptions(**options)))
    results = stub.Tag(request(*texts, **fields)).results
    assert all(whole[n].entities for n in (0, 2, 3))
    for result, note in zip(results, whole, strict=True):
        assert [(e.type, e.start, e.end, e.text, e.score) for e in result.entities] == list(note.entities)
        assert result.redacted_text == (note.redacted_text or "")


@pytest.mark.parametrize("method", ["Tag", "TagStream", "GetModel"])
def test_a_malformed_message_is_refused_counted_and_logged_without_being_quoted(tagger, channel, method):
    data = request("Quorn?").SerializeToString().replace(b"?", b"\xe9") + b"\xff" * (method == "GetModel")
    before = tagger.metric("requests_total", method=method, code="INVALID_ARGUMENT")
    error = refusal(next, channel.stream_stream(f"/finer.v1.TaggingService/{method}")(iter([data])))
    assert error.code() == StatusCode.INVALID_ARGUMENT
    assert ("GetModelRequest" if method == "GetModel" else "UTF-8") in error.details()
    assert "Quorn" not in error.details()
    assert tagger.metric("requests_total", method=method, code="INVALID_ARGUMENT") == before + 1
    assert {"method": method, "code": "INVALID_ARGUMENT"}.items() <= tagger.events("request")[-1].items()


@pytest.mark.parametrize(
    "method",
    [
        "health.v1.Health/Check",
        "health.v1.Health/Watch",
        "reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_so_is_text_that_is_not_utf8_in_any_other_service(tagger, channel, method):
    error = refusal(next, channel.stream_stream(f"/grpc.{method}")(iter([b"\x0a\x01\xe9"])))
    assert (error.code(), "UTF-8" in error.details()) == (StatusCode.INVALID_ARGUMENT, True)
    assert tagger.events("malformed request")[-1]["method"] == f"/grpc.{method}"
