"""Output folders of the released `finer backfill`."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.compat.federation import NEW, PLAIN, write_notes
from tests.compat.growth import losses

pytestmark = pytest.mark.xdist_group("compat")

SOME_FAILED = 3
OPTIONS = {
    "defaults": [],
    "options": ["--redact", "--type", "CITY", "--type", "AGE", "--min-score", "0.3", "--offset-unit", "utf8"],
}


def rows(out):
    """What a reader of the folder finds in each file."""
    paths = [*out.glob("shards/*"), out / "failures.jsonl", out / "summary.json"]
    return {path.name: [json.loads(line) for line in path.read_bytes().splitlines()] for path in paths}


def stamps(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("shards/*")}


@pytest.fixture(scope="module", params=OPTIONS)
def job(request, released, original, tmp_path_factory):
    """A finished job of four shards, in which one note failed."""
    folder = tmp_path_factory.mktemp("backfill")
    source = write_notes(folder / "notes.jsonl", 30, seed=1, types=NEW)
    with source.open("a") as file:
        print(json.dumps({"id": "wide", "text": "😀 é sixty in lima ."}), file=file)
        print(json.dumps({"id": "long", "text": "oslo " * 100}), file=file)
    store = shutil.copytree(original.folder / PLAIN / "releases", folder / "releases")
    flags = ["--model", store, "--shard-notes", "8", "--max-note-characters", "200", "--threads", "1"]

    def run(tree, out):
        return tree.json(
            "backfill", source, "--out", out, *flags, *OPTIONS[request.param], status=SOME_FAILED
        )

    summary = run(released, out := folder / "out")
    assert (summary["shards"], summary["tagged"], summary["failed"]) == (4, 31, 1) and summary["entities"]
    return SimpleNamespace(run=run, out=out, summary=summary)


def test_a_finished_job_is_seen_as_complete(today, job, tmp_path):
    out = shutil.copytree(job.out, tmp_path / "out")

    assert losses(job.summary, job.run(today, out)) == []
    assert stamps(out) == stamps(job.out)
    assert losses(rows(job.out), rows(out)) == []


def test_a_job_that_was_cut_short_resumes_to_the_same_rows(today, job, tmp_path):
    out = shutil.copytree(job.out, tmp_path / "out")
    for path in [*out.glob("*/part-000000[23].*"), out / "summary.json", out / "failures.jsonl"]:
        path.unlink()
    kept = stamps(out)

    assert losses(job.summary, job.run(today, out)) == []
    assert len(kept) == 2 and kept.items() <= stamps(out).items()
    assert losses(rows(job.out), rows(out)) == []
