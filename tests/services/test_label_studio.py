"""The annotation loop through a real Label Studio and a real browser.

`FINER_LABEL_STUDIO` names the `label-studio` program of an environment of its own.
"""

import json
import os
import socket
import subprocess
from dataclasses import replace

import pytest

from benchmarks.tagbench.process import running_tagger
from finer.client import Client
from finer.runtime.children import stop_children
from finer_core.corpus.writers import label_studio
from finer_core.corpus.writers.outgoing import Outgoing
from finer_core.text.spans import Span
from tests.clinical.browser import browser_page
from tests.learning.tiny import notes
from tests.ops.rendering import needs
from tests.services.rig import LEARNS_AT_ONCE, OLD, free_address, wait_for
from tests.tagger.calls import SMALL, found

PROGRAM = os.environ.get("FINER_LABEL_STUDIO")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not PROGRAM, reason="FINER_LABEL_STUDIO is not set"),
    needs("chromium"),
]

USER, PASSWORD = "annotator@example.org", "only-for-this-test"
START = "😀😀\r\n\r\n"
TYPES = (*OLD, "DRUG")


@pytest.fixture
def studio(tmp_path):
    host, _, port = free_address().partition(":")
    off = dict.fromkeys(
        ("COLLECT_ANALYTICS", "LATEST_VERSION_CHECK", "ML_BLOCK_LOCAL_IP", "SSRF_PROTECTION_ENABLED"), "false"
    )
    settings = off | {"SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": "", "HOME": str(tmp_path), "PATH": os.defpath}
    command = [PROGRAM, "start", "--no-browser", "--internal-host", host, "--port", port]
    command += ["--data-dir", tmp_path / "studio", "--username", USER, "--password", PASSWORD]
    with (tmp_path / "studio.log").open("wb") as log:
        process = subprocess.Popen(command, env=settings, stdout=log, stderr=log, cwd=tmp_path)

    def listens():
        assert process.poll() is None, (tmp_path / "studio.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0

    try:
        wait_for(listens, 400)
        yield f"http://{host}:{port}"
    finally:
        stop_children([process], seconds=10)


def after_start(note):
    spans = tuple(Span(s.start + len(START), s.end + len(START), s.type) for s in note.spans)
    return replace(note, text=START + note.text, spans=spans, patient=note.id)


def test_suggestions_are_shown_corrected_imported_and_learned(federation, studio, tmp_path):
    federation = federation(aggregator=LEARNS_AT_ONCE, charter=("--min-sites-per-type", 1))
    federation.start()
    for _ in range(2):
        federation.round()
    federation.gated("a")
    truth = {note.id: after_start(note) for note in notes(120, seed=99, types=TYPES)}
    archive = [{"id": note.id, "text": note.text, "patient": note.patient} for note in truth.values()]
    (tmp_path / "archive.jsonl").write_text("".join(json.dumps(each) + "\n" for each in archive))
    federation.command("a", "add", tmp_path / "archive.jsonl", "--unannotated", "--patient-field", "patient")
    batch, asked = tmp_path / "batch", [word for name in TYPES for word in ("--type", name)]
    federation.command("a", "suggest", "--out", batch, "--count", 90, *asked)

    serving = running_tagger(federation.node("a").releases.folder, *SMALL, "--http-listen", "127.0.0.1:0")
    with serving as tagger, browser_page() as (page, _), Client(tagger.address, insecure=True) as client:

        def api(path, body=None):
            answer = page.request.fetch(f"{studio}/api/{path}", method="POST" if body else "GET", data=body)
            assert answer.ok, answer.text()
            return answer.json()

        page.goto(f"{studio}/user/login/")
        page.fill("[name=email]", USER)
        page.fill("[name=password]", PASSWORD)
        page.click("button[type=submit]")
        page.wait_for_url(lambda url: "login" not in url)
        project = api(
            "projects", {"title": "Notes", "label_config": (batch / label_studio.CONFIG).read_text()}
        )["id"]
        api(f"projects/{project}/import", json.loads((batch / label_studio.TASKS).read_text()))
        shown, unreviewed, *rest = sorted(
            api(f"projects/{project}/export?exportType=JSON&download_all_tasks=true"),
            key=lambda task: -len(client.tag(task["data"]["text"]).entities),
        )

        page.goto(f"{studio}/projects/{project}/data?task={shown['id']}")
        page.locator(".htx-highlight").first.wait_for()
        page.screenshot(path=tmp_path / "studio.png")
        suggested = found(client.tag(shown["data"]["text"]))
        assert len(suggested) == 2
        assert page.locator(".htx-highlight").all_text_contents() == [text for _, text in suggested]
        with page.expect_response(
            lambda answer: "/annotations" in answer.url and answer.request.method == "POST"
        ):
            page.get_by_role("button", name="submit").first.click()

        for task in rest:
            api(
                f"tasks/{task['id']}/annotations",
                label_studio.task(Outgoing(truth[task["data"]["doc_id"]]))["annotations"][0],
            )
        export = api(f"projects/{project}/export?exportType=JSON&download_all_tasks=true")

        api("ml", {"project": project, "url": f"http://{tagger.http_address}", "title": "FINER"})
        fresh = api(f"projects/{project}/tasks", {"data": {"text": f"{START}seen with oslo today ."}})["id"]
        selected = {"selectedItems": {"all": False, "included": [fresh]}}
        api(f"dm/actions?id=retrieve_tasks_predictions&project={project}", selected)
        ((region,),) = (each["result"] for each in api(f"predictions?task={fresh}"))
        assert region["value"] == {"start": 16, "end": 20, "text": "oslo", "labels": ["CITY"]}

        (tmp_path / "export.json").write_text(json.dumps(export))
        federation.command("a", "add", tmp_path / "export.json", "--covers", ",".join(TYPES))
        stored = {note.text: note.spans for note in federation.node("a").examples.training()}
        text = shown["data"]["text"]
        assert [(span.type, text[span.start : span.end]) for span in stored[text]] == suggested
        assert unreviewed["data"]["text"] not in stored

        assert "DRUG" not in client.get_model().types
        for _ in range(2):
            federation.round()
        federation.gated("a")
        wait_for(
            lambda: ("DRUG", "zelvamol") in found(client.tag("the patient was seen with zelvamol .")), 60
        )
