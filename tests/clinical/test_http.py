"""The HTTP port of a real tagger."""

import json
import socket
import ssl
import subprocess
import sys
from http.client import HTTPSConnection
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict

from benchmarks.tagbench.process import running_tagger
from finer.v1 import tagging_pb2 as pb
from tests.clinical.site import NOTE, call
from tests.tagger.calls import connected
from tests.tagger.test_access import certify, tls_flags

pytestmark = pytest.mark.xdist_group("clinical")

MARKER = "Xylomarker"
CONFIG = """<View><Labels name="tags" toName="note"><Label value="drug"/><Label value="Age"/></Labels>
<Text name="note" value="$body"/></View>"""


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"offsetUnit": "OFFSET_UNIT_UTF8", "types": ["NAME"], "redaction": "REDACTION_MASK"},
        {"assertions": True, "concepts": True, "identifiers": True, "offset_unit": "OFFSET_UNIT_UTF16"},
        {"surrogates": True},
    ],
)
def test_http_and_grpc_give_the_same_answers(tagger, options):
    texts = [NOTE, "", NOTE * 250, "x" * 100_001]
    body = {"documents": [{"id": str(n), "text": text} for n, text in enumerate(texts)], **options}

    status, answer = call(tagger, "/v1/tag", body)

    with connected(tagger) as stub:
        assert (status, ParseDict(answer, pb.TagResponse())) == (
            200,
            stub.Tag(ParseDict(body, pb.TagRequest())),
        )
        assert ParseDict(call(tagger, "/v1/model")[1], pb.GetModelResponse()) == stub.GetModel(
            pb.GetModelRequest()
        )
    assert answer["results"][0]["entities"]
    assert answer["results"][3]["errorCode"] == "ERROR_CODE_TOO_LONG"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"documents": [{"text": "' + MARKER.encode() + b'\n"}]}', 400, "line 1, column 36"),
        (f'{{"documents": [{{"text": "{MARKER} é"}}]}}'.encode("latin-1"), 400, "UTF-8"),
        ([MARKER], 400, "not a JSON object"),
        ({MARKER: 1}, 400, "spelling"),
        ({"documents": MARKER}, 400, "`documents`"),
        ({"documents": [{"text": MARKER, MARKER: 1}]}, 400, "`documents`"),
        ({"documents": [{"text": f"{MARKER}\ud800"}]}, 400, "half a character"),
        ({"documents": [{"text": "a", "known": [{"text": MARKER}]}]}, 400, "needs a type"),
        ({"types": [MARKER]}, 400, "does not have"),
        ({"redaction": MARKER}, 400, "`redaction`"),
        ({"modelVersion": MARKER}, 409, "version"),
        (b"[" * 100_000, 400, "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why_and_nothing_of_it_is_repeated_or_logged(tagger, body, status, words):
    got, answer = call(tagger, f"/v1/tag?{MARKER}", body)

    assert (got, words in answer["message"]) == (status, True), answer
    assert MARKER not in json.dumps(answer) + tagger.log.read_text() + tagger.metrics_page()


@pytest.mark.parametrize(
    "sent",
    [
        f"{MARKER} has gout\r\n\r\n",
        f"POST /v1/tag HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{{}}{MARKER} has gout\r\n\r\n",
        f"POST /v1/tag HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{MARKER}\r\n",
        f"GET /{MARKER} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
    ],
    ids=["no HTTP", "too short a length", "no chunks", "a path"],
)
def test_a_note_sent_as_broken_http_reaches_neither_the_log_nor_the_answer(tagger, sent):
    host, _, port = tagger.http_address.partition(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(sent.encode())
        answer = connection.makefile("rb").read().decode()

    assert " 40" in answer
    assert MARKER not in answer + tagger.log.read_text()


def test_calls_share_the_metrics_and_the_access_log(tagger):
    before = tagger.metric("requests_total", method="HttpTag", code="OK")

    call(tagger, "/v1/tag", {"documents": [{"text": "12345"}]})

    assert tagger.metric("requests_total", method="HttpTag", code="OK") == before + 1
    assert tagger.wait_for(lambda: [e for e in tagger.events("request") if e.get("characters") == 5])
    assert [call(tagger, path)[0] for path in ("/v1/tag", "/v2", "/openapi.json")] == [405, 404, 200]


def test_label_studio_gets_a_prediction_for_every_task_under_its_own_names(tagger):
    tasks = [
        {"data": {"body": "😀\r\nOriel Vask takes torvexin"}},
        {"data": {"body": "Stable"}},
        {"data": {}},
    ]

    assert call(tagger, "/health") == (200, {"status": "UP"})
    assert call(tagger, "/setup", {"access_token": MARKER}) == (200, {"model_version": "1"})
    _, answer = call(tagger, "/predict", {"tasks": tasks, "label_config": CONFIG})

    (region,), nothing, neither = (each["result"] for each in answer["results"])
    assert (region["from_name"], region["to_name"], nothing, neither) == ("tags", "note", [], [])
    assert region["value"] == {"start": 20, "end": 28, "text": "torvexin", "labels": ["drug"]}
    assert call(tagger, "/predict", {"tasks": tasks, "label_config": "<View/>"})[0] == 400
    assert MARKER not in tagger.log.read_text()


def test_tls_and_the_allow_list_are_those_of_grpc(release, tmp_path):
    authority = certify(tmp_path, "ca")
    for name in ("tagger", "ward", "kiosk"):
        certify(tmp_path, name, authority)
    flags = ("--client-ca", tmp_path / "ca.pem", "--allow", "ward", "--http-listen", "127.0.0.1:0")

    with running_tagger(release.folder, *tls_flags(tmp_path), *flags) as tagger:

        def status(name, path, body):
            context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if name:
                context.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
            return call(tagger, path, body, connection=HTTPSConnection(tagger.http_address, context=context))[
                0
            ]

        body = {"documents": [{"text": NOTE}]}
        assert status("ward", "/v1/tag", body) == 200
        routes = {"/v1/tag": body, "/v1/fhir": body, "/predict": {}, "/setup": {}, "/v1/model": None}
        assert {status("kiosk", *route) for route in routes.items()} == {403}
        with pytest.raises(OSError):
            status(None, "/v1/tag", body)
        with pytest.raises(OSError):
            call(tagger, "/v1/tag", body)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_description(tagger, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    program, url = (
        Path(sys.executable).with_name("schemathesis"),
        f"http://{tagger.http_address}/openapi.json",
    )
    command = [program, "run", url, "--checks", checks, "--max-examples", "200", "--seed", "1"]

    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env={"NO_PROXY": "*"})

    assert done.returncode == 0, done.stdout
    assert tagger.metric("requests_total", method="HttpTag", code="OK") > 20
    assert not tagger.events("call failed")
