import errno
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

from finer.backfill import output
from finer_core.errors import FinerError
from finer_core.export import resolve
from finer_core.files import locked
from finer_core.inference.session import Session
from finer_core.release.manifest import MANIFEST, PACKED
from finer_core.release.store import ReleaseStore
from tests.backfill.archives import (
    MARKER,
    backfill,
    failures,
    make_notes,
    shard_files,
    stamps,
    taggers_answers,
    wait_for_shards,
    without_source,
    write_jsonl,
    written,
)
from tests.serving.models import lexicon_release, save_lexicon_model

NOTES = make_notes(40)
TENS = ("--shard-notes", 10)


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "notes.jsonl", NOTES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_output_is_the_taggers(release, source, tmp_path):
    (plain,) = taggers = taggers_answers(release, NOTES, {})
    middle = float(np.median([e["score"] for line in plain for e in line["entities"] if e["type"] == "NAME"]))
    taggers += taggers_answers(
        release,
        NOTES,
        {"redaction": "mask", "offset_unit": "utf16"},
        {"redaction": "placeholder", "types": ["NAME"], "min_score": middle},
    )
    flags = [(), ("--mask", "--offset-unit", "utf16"), ("--redact", "--type", "NAME", "--min-score", middle)]

    for number, (expected, given) in enumerate(zip(taggers, flags, strict=True)):
        backfill(source, release.folder, tmp_path / str(number), *TENS, *given)
        assert without_source(written(tmp_path / str(number))) == expected
        assert any(line["entities"] for line in expected)
    assert [(e["text"], e["start"]) for e in plain[5]["entities"]] == [("Oriel Vask", 4800)]


def test_text_workers_write_the_same_shards_and_a_dead_one_stops_the_run(release, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "notes.jsonl", NOTES | {"long": "word " * 1001, "none": None})
    flags = (*TENS, "--redact", "--max-note-characters", 5000)
    monkeypatch.setattr("finer.backfill.shard_tagger._SHARE_CHARACTERS", 100)
    backfill(source, release.folder, alone := tmp_path / "alone", *flags, status=3)
    others, write = set(psutil.Process().children()), output.Output.write

    def write_and_kill(self, shard):
        write(self, shard)
        for worker in set(psutil.Process().children()) - others:
            worker.kill()

    with monkeypatch.context() as patched, pytest.raises(FinerError, match="same command resumes"):
        patched.setattr(output.Output, "write", write_and_kill)
        backfill(source, release.folder, tmp_path / "spread", *flags, "--text-workers", 2)
    backfill(source, release.folder, spread := tmp_path / "spread", *flags, "--text-workers", 2, status=3)
    assert (written(spread), failures(spread)) == (written(alone), failures(alone))
    assert set(psutil.Process().children()) <= others


def test_the_summary_counts_what_the_shards_hold(release, source, out):
    printed = backfill(source, release.folder, out, *TENS, "--precision", "fp32", "--json")

    entities = sum(len(line["entities"]) for line in written(out))
    expected = {"format": 1, "model_version": "1", "precision": "fp32", "shards": 4}
    expected |= {"tagged": 40, "failed": 0, "entities": entities}
    assert json.loads((out / "summary.json").read_text()) == json.loads(printed.splitlines()[-1]) == expected
    assert "40 of 40 notes" in printed
    assert failures(out) == []
    assert out.stat().st_mode & 0o077 == 0


def test_bad_notes_go_to_the_failures_file_without_their_text(release, source, out):
    bad = [
        f'{{"id": "cut", "text": "{MARKER}',
        json.dumps({"id": "null", "text": None, "other": MARKER}),
        json.dumps({"id": "long", "text": f"{MARKER} " * 1000}),
        json.dumps({"id": "half", "text": f"{MARKER} \ud83d"}),
        json.dumps({"id": "last", "text": "Oriel Vask"}),
    ]
    source.write_text(source.read_text() + "\n".join(bad))

    printed = backfill(source, release.folder, out, "--max-note-characters", 5000, status=3)

    assert [(f["id"], f["source"], f["error_code"]) for f in failures(out)] == [
        (None, "notes.jsonl line 41", "unreadable"),
        ("null", "notes.jsonl line 42", "no_text"),
        ("long", "notes.jsonl line 43", "too_long"),
        ("half", "notes.jsonl line 44", "unreadable"),
    ]
    assert [line["id"] for line in written(out)] == [*NOTES, "last"]
    assert "Notes not tagged: 4" in printed
    assert MARKER not in printed + "".join(path.read_text() for path in out.rglob("*") if path.is_file())


def test_a_note_on_which_the_model_overflows_fails_alone(release, out, tmp_path, monkeypatch):
    run = Session.run

    def overflowing(self, windows, **options):
        found = zip(windows, run(self, windows, **options), strict=True)
        return [logits * np.nan if len(window.first_pieces) == 77 else logits for window, logits in found]

    monkeypatch.setattr(Session, "run", overflowing)
    source = write_jsonl(tmp_path / "notes.jsonl", {"a": "Oriel Vask", "b": "word " * 77, "c": "torvexin"})

    backfill(source, release.folder, out, status=3)

    assert [(line["id"], len(line["entities"])) for line in written(out)] == [("a", 1), ("c", 1)]
    assert [(f["id"], f["error_code"]) for f in failures(out)] == [("b", "model_failed")]


def test_after_a_kill_each_note_is_written_exactly_once(release, out, tmp_path):
    notes = make_notes(1500)
    source = write_jsonl(tmp_path / "notes.jsonl", notes)
    command = [sys.executable, "-m", "finer", "backfill", source, "--model", release.folder, "--out", out]
    with subprocess.Popen([*command, "--shard-notes", "5"], stderr=subprocess.PIPE) as process:
        wait_for_shards(out, 3, process)
        process.kill()
    before = stamps(out)
    assert not (out / "summary.json").exists()

    backfill(source, release.folder, out, "--shard-notes", 5)

    assert [line["id"] for line in written(out)] == list(notes)
    assert list(before.items())[:3] == list(stamps(out).items())[:3]
    assert not list(out.rglob(".partial-*"))


@pytest.mark.parametrize("write", [1, 2, 3, 8, 9, 10])
def test_a_full_disk_at_any_write_loses_and_repeats_nothing(release, source, out, monkeypatch, write):
    real, count = output.write_atomic, iter(range(1, 100))

    def filling(path, data):
        if next(count) == write:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        real(path, data)

    monkeypatch.setattr(output, "write_atomic", filling)
    with pytest.raises(FinerError, match="No space left"):
        backfill(source, release.folder, out, *TENS)
    assert not (out / "summary.json").exists()

    backfill(source, release.folder, out, *TENS)

    assert [line["id"] for line in written(out)] == list(NOTES)


@pytest.mark.parametrize("name", ["job.json", "part-0000001.jsonl", "part-0000001.json", "failures.jsonl"])
def test_a_full_disk_is_named_with_its_remedy(release, source, out, monkeypatch, name):
    def sync(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").readlink().name.endswith(name):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(FinerError, match=rf"^{out}/(\w+/)?{name}: No space left on device. Make room"):
        backfill(source, release.folder, out, *TENS)


def test_only_a_lost_or_damaged_shard_is_tagged_again(release, source, out):
    backfill(source, release.folder, out, *TENS)
    expected, before, files = written(out), stamps(out), shard_files(out)
    files[0].unlink()
    files[2].write_bytes(files[2].read_bytes()[:-5])

    assert "20 notes are done already" in backfill(source, release.folder, out, *TENS)

    assert written(out) == expected
    assert [before[name] == stamp for name, stamp in stamps(out).items()] == [False, True, False, True]


def test_a_resumed_backfill_keeps_its_model_although_the_store_has_moved_on(source, out, tmp_path):
    store = ReleaseStore(lexicon_release(tmp_path, "1").folder.parent)
    store.promote("1")
    backfill(source, store.folder, out, *TENS)
    shard_files(out)[1].unlink()
    store.promote(lexicon_release(tmp_path, "2", {"word": "B-DRUG"}).version)

    backfill(source, store.folder, out, *TENS)
    assert [line["model_version"] for line in written(out)] == ["1"] * 40

    store.discard("1")
    with pytest.raises(FinerError, match="was begun with model 1, which"):
        backfill(source, store.folder, out, *TENS)
    impostor = lexicon_release(tmp_path / "other", "1", {"word": "B-DRUG"})
    with pytest.raises(FinerError, match="was begun with model 1, which"):
        backfill(source, impostor.folder, out, *TENS)


def test_a_resumed_backfill_keeps_its_options(release, source, out):
    backfill(source, release.folder, out, "--redact", "--precision", "fp32")
    expected = written(out)

    for flags, words in [
        ((), "--redact or --mask at placeholder"),
        (("--redact", "--type", "NAME"), "--type unset"),
        (("--redact", "--precision", "int8"), "--precision at fp32"),
        (("--redact", *TENS), "--shard-notes at 1000"),
        (("--redact", "--encoding", "cp1250"), "--encoding unset"),
    ]:
        with pytest.raises(FinerError, match=words):
            backfill(source, release.folder, out, *flags)
    shard_files(out)[0].unlink()
    assert "in fp32" in backfill(source, release.folder, out, "--redact")
    assert written(out) == expected


def test_changed_notes_replace_their_shards_only_when_asked(release, source, out):
    backfill(source, release.folder, out, *TENS)
    before = stamps(out)
    fewer = dict(list(NOTES.items())[:28]) | {"n00012": "torvexin"}
    write_jsonl(source, fewer)

    with pytest.raises(FinerError, match=r"3 of its 4 shards.*--retag-changed"):
        backfill(source, release.folder, out, *TENS)
    assert stamps(out) == before

    backfill(source, release.folder, out, *TENS, "--retag-changed")
    assert [line["id"] for line in written(out)] == list(fewer)
    assert [entity["text"] for entity in written(out)[12]["entities"]] == ["torvexin"]
    assert [before[name] == stamp for name, stamp in stamps(out).items()] == [True, False, False]


@pytest.mark.parametrize("later", [NOTES | {"n00012": "other"}, dict(list(NOTES.items())[:20])])
def test_an_input_that_changes_during_the_run_never_looks_complete(release, source, out, monkeypatch, later):
    begin = output.Output.begin
    monkeypatch.setattr(output.Output, "begin", lambda *given: write_jsonl(source, later) and begin(*given))

    with pytest.raises(FinerError, match="changed while it was being tagged"):
        backfill(source, release.folder, out, *TENS)
    assert not (out / "summary.json").exists()


def test_an_unfit_output_folder_or_option_is_refused(release, source, out, tmp_path):
    with pytest.raises(FinerError, match="holds other files"):
        backfill(source, release.folder, tmp_path)
    with pytest.raises(FinerError, match="is inside the input"):
        backfill(tmp_path, release.folder, out)
    with locked(out / ".lock"), pytest.raises(FinerError, match="another backfill"):
        backfill(source, release.folder, out)
    with pytest.raises(FinerError, match=r"no type CITY\. It has: .*NAME"):
        backfill(source, release.folder, out, "--type", "CITY")
    with pytest.raises(FinerError, match="--workers is for a Ray cluster"):
        backfill(source, release.folder, out, "--workers", 2)
    (out / "job.json").write_text('{"format": 2}')
    with pytest.raises(FinerError, match="Upgrade FINER"):
        backfill(source, release.folder, out)


def test_memory_does_not_grow_with_the_archive(release, tmp_path):
    def peak(count):
        source = write_jsonl(tmp_path / "notes.jsonl", {str(n): "Oriel" + "x" * 20_000 for n in range(count)})
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        tracemalloc.start()
        try:
            backfill(source, release.folder, tmp_path / "out", "--shard-notes", 20, "--precision", "fp32")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) < peak(60) + 1_000_000  # the archive grows by 6.8 MB


def test_a_run_on_a_classifier_resumes_after_an_upgrade_has_exported_it_afresh(
    source, out, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    classifier = save_lexicon_model(tmp_path / "classifier").folder
    with monkeypatch.context() as earlier:
        earlier.setattr(resolve, "_EXPORTS", "exports-1")
        release = resolve.resolve_release(classifier)
        files = {name: digest for name, digest in release.manifest.files.items() if name != PACKED}
        (release.folder / MANIFEST).write_bytes(release.manifest.model_copy(update={"files": files}).encode())
        backfill(source, classifier, out, *TENS)
    whole = written(out)
    shard_files(out)[-1].unlink()

    backfill(source, classifier, out, *TENS)

    assert written(out) == whole
