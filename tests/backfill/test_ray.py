"""A Ray cluster of two nodes, only ever in a sandbox whose one interface is loopback."""

import json
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.backfill.archives import (
    MARKER,
    make_notes,
    stamps,
    taggers_answers,
    wait_for_shards,
    without_source,
    write_jsonl,
    written,
)
from tests.manual.namespaces import sandbox

pytestmark = pytest.mark.slow

HOST = "127.0.0.2"  # Ray would replace 127.0.0.1 with an outward address, and there is none
HEAD = f"{HOST}:6379"
NODE = ("--disable-usage-stats", "--object-store-memory", 200 << 20, "--node-ip-address", HOST)


@pytest.fixture(scope="module")
def cluster():
    """The head has no CPU to give, so the tagging can only happen on the other node."""
    pytest.importorskip("ray", reason="needs the `ray` extra")
    # A short path, as Ray's sockets go under it.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home,
        sandbox(HOME=home, TMPDIR=home, RAY_USAGE_STATS_ENABLED=0) as box,
    ):
        assert [link["ifname"] for link in json.loads(box.run("ip", "-json", "link"))] == ["lo"]
        box.run("ray", "get-auth-token", "--generate")
        for role in (
            ("--head", "--include-dashboard=false", "--num-cpus", 0),
            ("--address", HEAD, "--num-cpus", 2),
        ):
            with Path(home, "start.log").open("w+") as log:  # the daemons would hold a pipe open
                status = box.start("ray", "start", *role, *NODE, stdout=log).wait()
                assert status == 0, Path(log.name).read_text()
        yield box


def command(source, release, out, *flags, address=HEAD):
    return ("finer", "backfill", source, "--model", release.folder, "--out", out, "--ray", address, *flags)


def workers(cluster):
    found = psutil.Process(cluster.pid).children(recursive=True)
    return [p for p in found if "MapWorker" in " ".join(p.as_dict(["cmdline"])["cmdline"] or ())]


def test_ray_gives_the_taggers_output_and_each_note_once_after_kills(cluster, release, tmp_path):
    notes, out = make_notes(6000), tmp_path / "out"
    backfill = command(
        write_jsonl(tmp_path / "notes.jsonl", notes), release, out, "--shard-notes", 20, "--redact"
    )

    first = cluster.start(*backfill)
    wait_for_shards(out, 3, first)
    psutil.Process(first.pid).children()[0].kill()
    printed = first.communicate()[0]
    done = {name for name in stamps(out) if (out / "receipts" / name.removesuffix("l")).exists()}
    before = {name: stamp for name, stamp in stamps(out).items() if name in done}
    assert not (out / "summary.json").exists()

    second = cluster.start(*backfill)
    wait_for_shards(out, len(before) + 3, second)
    max(workers(cluster), key=lambda worker: worker.create_time()).kill()
    assert not (out / "summary.json").exists()
    printed += second.communicate()[0]

    assert second.returncode == 0, printed
    assert "up to 2 of Ray's workers" in printed
    assert [without_source(written(out))] == taggers_answers(release, notes, {"redaction": "placeholder"})
    assert before.items() <= stamps(out).items()
    left = [path for path in Path(cluster.environment["HOME"]).rglob("*") if path.is_file()]
    assert left
    assert MARKER not in printed
    assert [path for path in left if MARKER.encode() in path.read_bytes()] == []


def test_a_ray_worker_feeds_its_model_from_text_workers(cluster, release, tmp_path):
    notes, out = make_notes(200), tmp_path / "out"
    flags = ("--shard-notes", 20, "--text-workers", 1)
    printed = cluster.run(*command(write_jsonl(tmp_path / "notes.jsonl", notes), release, out, *flags))
    assert "up to 1 of Ray's workers, each with 2 CPUs" in printed
    assert [without_source(written(out))] == taggers_answers(release, notes, {})


def test_a_cluster_that_cannot_do_the_work_is_refused_at_once(cluster, release, tmp_path):
    given = write_jsonl(tmp_path / "notes.jsonl", make_notes(10)), release, tmp_path / "out"

    assert "no Ray cluster answers" in cluster.run(*command(*given, address="127.0.0.1:1"), status=1)
    assert "no room for a worker with 1 CPU and a GPU" in cluster.run(
        *command(*given, "--device", "cuda"), status=1
    )


def test_what_ray_carries_holds_no_note_text():
    pytest.importorskip("ray", reason="needs the `ray` extra")
    from finer.backfill.notes import Batch, Note
    from finer.backfill.ray_runner import _Envelope, _failed

    batch, envelope = Batch(number=0, notes=(Note(source="a", text=MARKER),)), _Envelope(bytes(32))

    assert MARKER not in repr([envelope.seal(batch), _failed(ValueError(MARKER)), batch])
    assert Batch.decode(envelope.open(envelope.seal(batch)), place="here") == batch
