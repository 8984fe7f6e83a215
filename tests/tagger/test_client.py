import asyncio
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from grpc import StatusCode

from finer.client import AsyncClient, TaggingError
from tests.tagger.calls import found

MANUAL = Path(__file__).parents[2] / "docs/tagging.md"
NOTE = "Café: Oriel Vask\r\ntakes torvexin"
FOUND = [("NAME", "Oriel Vask"), ("DRUG", "torvexin")]


def test_the_client_tags_notes_batches_and_streams(client):
    results = [client.tag(NOTE), *client.tag_batch([NOTE]), *client.tag_stream(NOTE for _ in range(40))]
    assert [found(result) for result in results] == [FOUND] * 42
    assert client.get_model().types == ("DRUG", "NAME")
    assert "Oriel" not in repr(results[0])


def test_the_async_client_does_the_same(tagger):
    async def notes():
        yield NOTE

    async def calls():
        async with AsyncClient(tagger.address, insecure=True) as client:
            streamed = [result for texts in (notes(), [NOTE]) async for result in client.tag_stream(texts)]
            with pytest.raises(TaggingError, match="FAILED_PRECONDITION"):
                await client.tag(NOTE, model_version="0")
            version = (await client.get_model()).version
            return [await client.tag(NOTE, model_version=version), *await client.tag_batch([NOTE]), *streamed]

    assert [found(result) for result in asyncio.run(calls())] == [FOUND] * 4


def test_options_reach_the_server(client):
    result = client.tag(NOTE, types=["NAME"], offset_unit="utf8", redaction="mask", priority="low")
    assert (result.entities[0].start, result.redacted_text) == (7, "Café: **********\r\ntakes torvexin")


def test_a_failed_note_cannot_be_read_as_a_clean_one(client):
    failed, fine = client.tag_batch(["x" * 1_000_001, NOTE])
    assert (bool(failed.error), fine.error) == (True, None)
    for read in (lambda: failed.entities, lambda: failed.redacted_text, lambda: client.tag("x" * 1_000_001)):
        with pytest.raises(TaggingError, match="over 1,000,000 characters"):
            read()


def test_a_message_too_large_for_grpc_is_not_taken_for_overload(client):
    with pytest.raises(TaggingError, match="too large") as caught:
        client.tag(" " * (65 << 20))
    assert caught.value.code == StatusCode.INVALID_ARGUMENT


def test_misuse_is_refused_before_anything_is_sent(client):
    for call in (
        lambda: client.tag(NOTE, redact=True),
        lambda: client.tag_batch(NOTE),
        lambda: client.tag(None),
    ):
        with pytest.raises(TypeError):
            call()
    for text, options in ((NOTE, {"redaction": "yes"}), ("Quorn \ud800", {})):
        with pytest.raises(TaggingError) as caught:
            client.tag(text, **options)
        assert "Quorn" not in str(caught.value)


def test_a_failing_source_ends_a_stream_with_its_own_error_after_the_answers(client):
    results = client.tag_stream(NOTE * (1 // n) for n in (1, 0))
    assert found(next(results)) == FOUND
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_the_client_ignores_proxies_and_needs_no_heavy_library(tagger):
    script = f"""
import sys
from pathlib import Path
from finer.client import Client
Client({tagger.address!r}, insecure=True, retries=0).tag("x")
print(sorted({{"torch", "onnx", "onnxruntime", "transformers", "numpy"}} & set(sys.modules)))
"""
    bare = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    proxied = bare | {"https_proxy": f"http://{tagger.events('serving metrics')[0]['address']}"}
    assert subprocess.check_output([sys.executable, "-c", script], env=proxied, text=True) == "[]\n"


def finer_tag(tagger, *arguments, stdout=subprocess.PIPE, **options):
    command = [sys.executable, "-m", "finer", "tag", "--server", tagger.address, "--insecure", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, check=False, **options)


def test_finer_tag_redacts_standard_input_and_keeps_the_rest_exactly(tagger):
    assert (
        finer_tag(tagger, "--redact", input=NOTE.encode()).stdout.decode() == "Café: [NAME]\r\ntakes [DRUG]"
    )


def test_finer_tag_lists_entities_for_a_pipe(tagger):
    (row,) = finer_tag(tagger, "--type", "NAME", input=b"Oriel\nVask, torvexin").stdout.decode().splitlines()
    assert row.split("\t")[:4] + row.split("\t")[5:] == ["-", "0", "10", "NAME", "Oriel\\nVask"]


def test_finer_tag_reads_any_encoding_and_goes_on_after_a_bad_file(tagger, tmp_path):
    (tmp_path / "scan.pdf").write_bytes(b"%PDF-1.7")
    (tmp_path / "long").write_text("x" * 1_000_001)
    encodings = ("utf-8-sig", "utf-16", "cp1252")
    for encoding in encodings:
        (tmp_path / encoding).write_bytes(NOTE.encode(encoding))
    done = finer_tag(tagger, "--json", "absent", "scan.pdf", "long", *encodings, cwd=tmp_path)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["id"], r["entities"][0]["start"]) for r in records] == [(name, 6) for name in encodings]
    *failures, guess = done.stderr.decode().splitlines()
    assert (done.returncode, len(failures)) == (1, 3)
    assert "Guessed the encoding Windows-1252 for cp1252" in guess


def test_finer_tag_lets_no_note_control_the_terminal(tagger):
    reading, terminal = pty.openpty()
    finer_tag(tagger, input=b"\x1b[2J [bold] Quorn", stdout=terminal)
    shown = os.read(reading, 4096)
    for end in (reading, terminal):
        os.close(end)
    assert b"\\x1b[2J [bold] " in shown
    assert b"[NAME]" in shown


def test_the_manuals_python_example_runs(tagger, capsys):
    example = MANUAL.read_text().partition("```python\n")[2].partition("```")[0]
    exec(example.replace("127.0.0.1:50051", tagger.address), {})
    assert capsys.readouterr().out.splitlines() == ["NAME 8 18 Oriel Vask", "Seen by [NAME].", "0", "0"]
