import json
import shutil
import subprocess

import pytest
from grpc import StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st

from finer.v1 import tagging_pb2 as pb
from tests.tagger.calls import found, refusal, request

NOTE = "🙂 Oriel Vask has gout and takes torvexin"
UNITS = {
    pb.OFFSET_UNIT_UNSPECIFIED: ("utf-32-le", 4),
    pb.OFFSET_UNIT_UTF16: ("utf-16-le", 2),
    pb.OFFSET_UNIT_UTF8: ("utf-8", 1),
}
names = st.sampled_from([" Oriel ", " Vask", " Zoe\u0301 ", " Co-", " Quorn\n"])
notes = st.tuples(st.lists(st.text() | names, max_size=12), st.text()).map(
    lambda n: f"{''.join(n[0])} Quorn {n[1]}"
)


@pytest.mark.parametrize(("unit", "expected"), list(zip(UNITS, [(2, 12), (3, 13), (5, 15)], strict=True)))
def test_offsets_count_in_the_unit_asked_for(stub, unit, expected):
    entity = stub.Tag(request(NOTE, offset_unit=unit)).results[0].entities[0]
    assert (entity.start, entity.end, entity.text) == (*expected, "Oriel Vask")


@settings(max_examples=150)
@given(notes)
def test_every_entity_is_the_exact_slice_in_every_unit(stub, text):
    answers = []
    for unit, (codec, size) in UNITS.items():
        (result,) = stub.Tag(request(text, offset_unit=unit)).results
        for entity in result.entities:
            assert text.encode(codec)[size * entity.start : size * entity.end].decode(codec) == entity.text
        answers.append(found(result))
    assert answers[0]
    assert answers[0] == answers[1] == answers[2]


@settings(max_examples=150)
@given(notes, st.sampled_from(list(UNITS)))
def test_redaction_leaves_no_character_of_a_span_and_changes_no_other(stub, text, unit):
    codec, size = UNITS[unit]
    (masked,) = stub.Tag(request(text, offset_unit=unit, redaction=pb.REDACTION_MASK)).results
    (named,) = stub.Tag(request(text, offset_unit=unit, redaction=pb.REDACTION_PLACEHOLDER)).results
    stars, placeholders = bytearray(text.encode(codec)), bytearray(text.encode(codec))
    for e in reversed(stub.Tag(request(text, offset_unit=unit)).results[0].entities):
        stars[size * e.start : size * e.end] = "*".encode(codec) * (e.end - e.start)
        placeholders[size * e.start : size * e.end] = f"[{e.type}]".encode(codec)
    assert (masked.redacted_text, named.redacted_text) == (stars.decode(codec), placeholders.decode(codec))
    assert {entity.text for entity in [*masked.entities, *named.entities]} == {""}


def test_a_note_gets_one_answer_alone_in_a_batch_and_in_a_stream(stub):
    note, fields = "Quorn Oriel Vask took Co-Zelvamol.", {"redaction": pb.REDACTION_PLACEHOLDER}
    (alone,) = stub.Tag(request(note, **fields)).results
    batch = stub.Tag(request(note, " \n", "", "word " * 300, **fields)).results
    _, streamed = stub.TagStream(iter([request(NOTE * 9), request(note, **fields)]))
    assert alone == batch[0] == streamed.results[0]
    assert [result.redacted_text for result in batch[:3]] == ["[NAME] [NAME] took [DRUG].", " \n", ""]


def test_filters_apply_to_entities_and_to_redaction(stub):
    (result,) = stub.Tag(request(NOTE, types=["DRUG"], redaction=pb.REDACTION_PLACEHOLDER)).results
    assert result.redacted_text == "🙂 Oriel Vask has gout and takes [DRUG]"
    best = max(stub.Tag(request(NOTE)).results[0].entities, key=lambda entity: entity.score)
    assert list(stub.Tag(request(NOTE, min_score=best.score)).results[0].entities) == [best]


@pytest.mark.parametrize(
    "fields",
    [
        {"types": ["NAME", "name"]},
        {"min_score": 1.5},
        {"min_score": float("nan")},
        {"offset_unit": 9},
        {"redaction": 9},
        {"priority": 9},
    ],
    ids=str,
)
def test_a_malformed_request_is_refused(stub, fields):
    assert refusal(stub.Tag, request(NOTE, **fields)).code() == StatusCode.INVALID_ARGUMENT


def test_a_pinned_version_is_served_or_refused(stub):
    assert stub.Tag(request(NOTE, model_version="1")).model_version == "1"
    assert refusal(stub.Tag, request(NOTE, model_version="2")).code() == StatusCode.FAILED_PRECONDITION


def test_get_model_states_types_limits_and_what_really_runs(stub, tagger):
    model = stub.GetModel(pb.GetModelRequest())
    assert (model.types, model.device, model.precision) == (["DRUG", "NAME"], "cpu", "int8")
    assert model.limits.max_note_characters == 1_000_000
    assert tagger.metric("model_info", version="1", device="cpu", precision="int8") == 1
    assert tagger.events("serving model")[0]["reasons"] == model.reasons


def test_a_note_at_the_limit_is_tagged_and_one_over_it_fails_alone(stub):
    longest = "𝔸" * (1_000_000 - 11) + " Oriel Vask"
    too_long, whole = stub.Tag(request(longest + "!", longest)).results
    assert (too_long.error_code, found(too_long)) == (pb.ERROR_CODE_TOO_LONG, [])
    assert (whole.HasField("error"), whole.entities[0].end) == (False, 1_000_000)


@pytest.mark.parametrize(("documents", "characters"), [(1025, 0), (20, 1_000_000)])
def test_a_request_over_a_limit_is_refused_unlike_overload(stub, documents, characters):
    assert refusal(stub.Tag, request(*["x" * characters] * documents)).code() == StatusCode.INVALID_ARGUMENT


def test_an_empty_request_has_an_empty_answer(stub):
    assert stub.Tag(request()) == pb.TagResponse(model_version="1")


def test_a_stream_answers_in_order_up_to_a_bad_request(stub):
    texts = ["word " * (2000 if n % 7 == 0 else n) + "Quorn" for n in range(40)]
    replies = stub.TagStream(iter([*map(request, texts), request("x", types=["none"]), request("x")]))
    assert [next(replies).results[0].entities[0].end for _ in texts] == [len(text) for text in texts]
    assert refusal(next, replies).code() == StatusCode.INVALID_ARGUMENT


def test_nothing_that_a_caller_sends_reaches_the_log_a_metric_or_an_error(stub, tagger):
    secret = "Quorn-Secret"
    stub.Tag(pb.TagRequest(documents=[pb.Document(id=secret, text=secret)]))
    errors = [
        stub.Tag(request(secret * 100_000)).results[0].error,
        refusal(stub.Tag, request(secret, types=[secret])).details(),
        refusal(stub.Tag, request(secret, model_version=secret)).details(),
    ]
    assert "Quorn" not in "".join([*errors, tagger.log.read_text(), tagger.metrics_page()])
    assert [e["code"] for e in tagger.events("request")[-3:]] == [
        "OK",
        "INVALID_ARGUMENT",
        "FAILED_PRECONDITION",
    ]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_tags_through_reflection(tagger):
    data = json.dumps({"documents": [{"id": "a", "text": NOTE}]})
    output = subprocess.check_output(
        ["grpcurl", "-plaintext", "-d", data, tagger.address, "finer.v1.TaggingService/Tag"]
    )
    assert json.loads(output)["results"][0]["entities"][0]["text"] == "Oriel Vask"
