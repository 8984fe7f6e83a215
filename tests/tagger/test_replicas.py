import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from benchmarks.tagbench.process import running_tagger
from finer.client import Client
from finer_core.release.store import ReleaseStore
from tests.serving.models import lexicon_release
from tests.tagger.calls import SMALL, connected, found, request


def read_only(folder):
    """A command that runs its arguments with `folder` mounted read-only, for that process alone."""
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]


def probe(tagger, path):
    url = f"http://{tagger.events('serving metrics')[0]['address']}{path}"
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.fixture
def store(tmp_path):
    lexicon_release(tmp_path, "name", {"Quorn": "B-NAME"})
    return ReleaseStore(tmp_path / "store")


def test_two_taggers_on_a_read_only_mount_both_follow_promotions(store, tmp_path):
    try:
        subprocess.run([*read_only(store.folder), "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this host gives no mount namespace")
    command = [*read_only(store.folder), sys.executable, "-m", "finer"]
    program = ("-c", f"import os, sys; os.execvp('unshare', {command!r} + sys.argv[1:])")

    with (
        running_tagger(store.folder, *SMALL, program=program) as first,
        running_tagger(store.folder, *SMALL, program=program) as second,
    ):
        lexicon_release(tmp_path, "drug", {"Quorn": "B-DRUG"})
        for version in ("name", "drug", "name"):
            store.promote(version)
            for tagger in (first, second):
                assert f"{store.folder} ro," in Path(f"/proc/{tagger.process.pid}/mountinfo").read_text()
                tagger.wait_for(lambda t=tagger, v=version: t.metric("model_info", version=v))
                with connected(tagger) as stub:
                    reply = stub.Tag(request("Quorn"))
                assert (reply.model_version, found(reply.results[0])) == (
                    version,
                    [(version.upper(), "Quorn")],
                )


def test_a_replica_is_ready_only_with_a_model_and_its_callers_reconnect(store):
    with running_tagger(store.folder, *SMALL, "--max-connection-seconds", 1) as tagger:
        assert (probe(tagger, "/healthz"), probe(tagger, "/readyz")) == (200, 503)
        created = store.promote("name").manifest.created.timestamp()
        tagger.wait_for(lambda: probe(tagger, "/readyz") == 200)
        assert tagger.metric("model_created_timestamp_seconds") == pytest.approx(created, abs=1)

        with connected(tagger) as stub:

            def connections():
                stub.Tag(request("Quorn"))
                return len({line["peer"] for line in tagger.events("request")})

            tagger.wait_for(lambda: connections() > 1)
        answered = tagger.metric("requests_total", code="OK")
        assert tagger.metric("queue_wait_seconds_count") == answered
        assert tagger.metric("stage_duration_seconds_count") == 3 * answered


def test_the_client_shares_its_calls_among_replicas_and_outlives_one(store, tagger):
    store.promote("name")
    with (
        running_tagger(store.folder, *SMALL) as other,
        Client(f"ipv4:{tagger.address},{other.address}", insecure=True) as client,
    ):
        other.wait_for(lambda: {client.tag("Quorn").model_version for _ in range(4)} == {"1", "name"})
        assert [client.tag("Quorn").model_version for _ in range(40)].count("name") == 20
        other.process.kill()
        other.process.wait()
        assert {client.tag("Quorn").model_version for _ in range(10)} == {"1"}
