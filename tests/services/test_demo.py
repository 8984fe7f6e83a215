"""The demo as a new user runs it, then the README's lines, the alerts and the dashboard against it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from finer.demo import notes
from finer.demo.cluster import scrape
from finer.demo.scenario import corpus_scenario, synthetic_scenario
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from tests.learning.tiny import notes as toy_notes
from tests.ops.queries import Query, alert_queries, documented, panel_queries
from tests.ops.rendering import needs, output
from tests.ops.watching import exposed, fetch, targets, watching
from tests.services.rig import finer, wait_for

ROOT = Path(__file__).parents[2]
FIRST, SECOND = notes.TASKS

pytestmark = [pytest.mark.xdist_group("demo"), pytest.mark.timeout(1500)]


@contextmanager
def running_demo(folder, *flags):
    with (folder / "screen").open("wb") as screen:
        command = [sys.executable, "-m", "finer", "demo", "--dir", folder / "demo", *flags]
        process = subprocess.Popen(command, stdout=screen, stderr=screen, start_new_session=True)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def wait_for_screen(folder, process, words):
    """Wait for as long as the demo goes on printing, since other tests decide its share of the CPU."""
    shown, changed = "", time.monotonic()
    while words not in shown:
        time.sleep(0.2)
        if (now := (folder / "screen").read_text()) != shown:
            shown, changed = now, time.monotonic()
        assert process.poll() is None, shown
        assert time.monotonic() - changed < 360, f"the demo has stalled after:\n{shown}"


def processes_of(folder):
    found = psutil.process_iter(["cmdline"])
    return [p for p in found if any(str(folder / "demo") in part for part in p.info["cmdline"] or ())]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with running_demo(folder, "--keep") as process:
        wait_for_screen(folder, process, "stays up")
        yield folder
        assert len(processes_of(folder)) == 1 + 1 + 5 * 3  # the demo, the aggregator, and three for each node
        process.terminate()
        assert process.wait() == 0
    assert processes_of(folder) == []


def addresses(demo):
    return json.loads((demo / "demo/addresses.json").read_text())


def test_the_demo_learns_new_types_and_keeps_the_old(demo):
    result = json.loads((demo / "demo/result.json").read_text())
    before, after = result["steps"]

    assert (before["types"], after["types"]) == ([*FIRST], [*FIRST, *SECOND])
    # Each run's keys choose other hold-outs, so scores move by a few points.
    assert min(after["per_type"].values()) > 65
    assert after["first_task_micro_f1"] > 88
    assert result["mean_micro_f1"] == pytest.approx((before["micro_f1"] + after["micro_f1"]) / 2, abs=0.01)
    screen = (demo / "screen").read_text()
    assert "is the teacher" in screen
    assert all(f"[{name}]" in screen for name in ("NAME", "DRUG"))
    assessed, _, hidden = screen.partition("with surrogates and shifted dates")
    assert "[DISEASE, absent]" in assessed
    assert "4471902" in assessed
    assert not re.search("4471902|555-0142|12 March 2024", hidden)


def test_the_second_task_is_learned_without_the_first_tasks_examples(demo):
    for site in ("site-1", "site-2", "site-3", "site-4"):
        status = json.loads(finer("node", "status", "--dir", demo / "demo" / site, "--json"))
        first = (demo / f"demo/exports/{site}-task-1.jsonl").read_text().splitlines()

        # What is left is the odd sentence that recurs in the second task, and was annotated again there.
        assert max(status["examples"]["covering"].get(name, 0) for name in FIRST) < len(first) / 20
        assert finer("audit", "verify", "--dir", demo / "demo" / site)


def readme_line(start, demo):
    (line,) = re.findall(rf"^{start}.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    at = addresses(demo)["site-1"]
    return line.replace("127.0.0.1:50051", at["tagger"]).replace("127.0.0.1:8080", at["http"])


@needs("curl")
def test_the_readmes_curl_line_gives_assertions(demo):
    command = [*shlex.split(readme_line("curl ", demo)), "--noproxy", "*"]

    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["results"]

    said = {entity["text"]: entity["assertion"]["certainty"] for entity in result["entities"]}
    assert said["asthma"] == "absent"


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_readmes_grpcurl_line_tags_a_note_through_reflection(demo):
    answer = subprocess.run(shlex.split(readme_line("grpcurl ", demo)), capture_output=True, check=True)

    (result,) = json.loads(answer.stdout)["results"]
    found = {entity["type"] for entity in result["entities"]}
    assert "NAME" in found
    assert found & set(SECOND)


def test_the_readmes_tag_line_redacts_a_note(demo):
    line = readme_line("echo ", demo).replace(".venv/bin/finer", f"{shlex.quote(sys.executable)} -m finer")

    redacted = subprocess.run(["sh", "-c", line], capture_output=True, check=True, text=True).stdout

    assert "[NAME]" in redacted
    assert "Oriel Vask" not in redacted


def test_all_three_services_show_the_work_in_their_metrics(demo):
    at = addresses(demo)
    rounds = 2 * synthetic_scenario().rounds

    assert scrape(at["aggregator"]["metrics"])['finer_aggregator_rounds_total{outcome="published"}'] == rounds
    assert scrape(at["site-5"]["learner_metrics"])["finer_learner_task"] == 2
    tagger = scrape(at["site-1"]["tagger_metrics"])
    assert any(name.startswith("finer_tagger_requests_total") and count for name, count in tagger.items())


@pytest.fixture(scope="module")
def pages(demo):
    return [fetch(group["targets"][0], "/metrics") for group in targets(addresses(demo))[:3]]


@pytest.fixture(scope="module")
def prometheus(demo, tmp_path_factory):
    with watching(tmp_path_factory.mktemp("prometheus"), addresses(demo)) as running:
        yield running


def test_the_manual_lists_each_metric_with_its_type_and_labels(pages):
    assert documented() == exposed(pages)


@needs("promtool")
def test_the_metrics_follow_prometheuss_conventions(pages):
    assert [output("promtool", "check", "metrics", input=page) for page in pages] == [""] * 3


@needs("prometheus")
def test_every_alert_and_panel_asks_only_for_metrics_and_labels_that_exist(prometheus):
    queries = [*alert_queries(), *panel_queries()]

    assert [fault for query in queries for fault in prometheus.faults(query)] == []

    wrong = Query("x", 'sum by (kind) (finer_learner_examples{side="test", s="a"}) / finer_tasks', ("name",))
    assert len(prometheus.faults(wrong)) == 5


@needs("prometheus")
def test_every_panel_has_data_unless_there_is_nothing_to_show(prometheus):
    empty = {query.place for query in panel_queries() if not prometheus.query(query.text)}

    idle = {"Next round in", "Round has run for", "Waiting for", "Drop-outs and failures by step"}
    assert empty == idle | {"Alerts", "Epsilon", "Backup age", "Gate verdicts and declined steps"}


@needs("prometheus")
def test_a_sound_federation_raises_no_false_alarm(prometheus):
    rules = prometheus.rules()

    assert [rule["health"] for rule in rules] == ["ok"] * len(alert_queries())
    raised = {rule["name"] for rule in rules if rule["alerts"]}
    # The demo makes no backup. Its gates may refuse a model, and its host may be short of disk.
    assert raised - {"FinerGateRefusing", "FinerModelRefused", "FinerDiskLow"} == {"FinerBackupOld"}


@pytest.mark.slow
def test_ctrl_c_while_starting_stops_every_process(tmp_path, tiny_base):
    with running_demo(tmp_path, "--encoder", tiny_base.folder) as process:
        wait_for_screen(tmp_path, process, "The steward has put")
        wait_for(lambda: len(processes_of(tmp_path)) > 10)

        os.killpg(process.pid, signal.SIGINT)

        assert process.wait() == 130
    assert processes_of(tmp_path) == []
    assert "Traceback" not in (tmp_path / "screen").read_text()


def test_the_demo_replaces_no_file_that_it_did_not_make(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "aggregator").mkdir()

    with pytest.raises(FinerError, match="not from an earlier demo"):
        finer("demo", "--dir", tmp_path)

    assert (tmp_path / "aggregator").exists()


@pytest.mark.parametrize("count", [2, 3, 4])
def test_any_corpus_is_dealt_so_that_each_type_has_two_hospitals(tmp_path, count):
    types = ("AGE", "CITY", "DRUG", "SIGN")[:count]
    write_jsonl(path := tmp_path / "corpus.jsonl", toy_notes(90, types=types))

    stages = corpus_scenario(path, path).stages

    assert [len(stage.holdings) for stage in stages] == [4, 5]
    assert stages[0].types + stages[1].types == types
    assert sum(len(held) for stage in stages for held in stage.holdings.values()) == 90
    for stage in stages:
        for name in stage.types:
            assert sum(name in held[0].types for held in stage.holdings.values()) >= 2


def test_a_corpus_of_one_type_is_refused_at_once(tmp_path):
    write_jsonl(path := tmp_path / "corpus.jsonl", toy_notes(90, types=("AGE",)))

    with pytest.raises(FinerError, match="1 of the 2 types"):
        corpus_scenario(path, path)
