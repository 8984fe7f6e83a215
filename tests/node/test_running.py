"""What `node status` says of the tagger, and a second `node run`."""

import signal
import socket
from contextlib import contextmanager

import pytest

from finer.node.admin import tagger_probe
from finer.runtime import supervisor
from finer_core.errors import FinerError
from finer_core.files import locked
from tests.node.lexicon import GOOD
from tests.services.rig import free_address, wait_for
from tests.tagger.test_access import certify

TLS = {"tagger.insecure": False, "tagger.tls_cert": "../tagger.pem", "tagger.tls_key": "../tagger.key"}
MUTUAL = TLS | {"tagger.client_ca": "../ca.pem"}


@contextmanager
def running(site, *flags):
    site.federation.spawn("a", *flags)
    with site.federation.processes["a"] as process:
        try:
            yield process
        finally:
            process.kill()


def reaches(site, state):
    return wait_for(lambda: (tagger := site.status()["tagger"])["state"] == state and tagger)


def test_status_says_serving_only_while_the_tagger_answers_with_the_promoted_release(site, monkeypatch):
    site = site({"tagger.listen": ":0"})
    assert site.status()["tagger"] == {
        "state": "not_asked",
        "answers": None,
        "address": None,
        "release": None,
    }

    with running(site, "--only", "tagger") as process:
        reaches(site, "no_model")
        release = site.publish(GOOD)
        assert reaches(site, "serving")["release"] == release
        assert f"Serving: {release}\nTagger: answers at 127.0.0.1:" in site.run("status")
        with pytest.raises(FinerError, match="a tagger is already running"):
            site.run("run")

        journal = site.home.journal.serving
        with monkeypatch.context() as patch:
            behind = journal.state().replace(served=(release, "2-00000000"))
            patch.setattr(type(journal), "state", lambda _: behind)
            said = site.run("status")
        assert "Serving" not in said and f"with {release}, which is NOT the promoted release" in said

        monkeypatch.setattr(tagger_probe, "_SECONDS", 0.2)
        process.send_signal(signal.SIGSTOP)
        said = site.run("status")
        assert "Serving" not in said and f"Promoted: {release}\nTagger: does NOT answer" in said

    assert site.status()["tagger"]["state"] == "not_asked"


@pytest.mark.parametrize("settings", [{}, TLS], ids=["plain", "TLS"])
def test_a_port_that_takes_no_call_is_no_tagger(site, tmp_path, settings):
    certify(tmp_path, "tagger")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        tagger = site(settings | {"tagger.listen": address}).status()["tagger"]

    assert tagger == {"state": "silent", "answers": False, "address": address, "release": None}


@pytest.mark.parametrize(
    ("settings", "scraped", "state"),
    [
        pytest.param(TLS, False, "serving", marks=pytest.mark.slow),
        (MUTUAL, True, "serving"),
        pytest.param(MUTUAL, False, "listening", marks=pytest.mark.slow),
    ],
)
def test_a_tagger_with_tls_on_every_interface_is_asked_too(site, tmp_path, settings, scraped, state):
    authority = certify(tmp_path, "ca")
    certify(tmp_path, "tagger", authority)
    ports = {"tagger.listen": ":0", "tagger.metrics_listen": free_address() if scraped else ""}
    site = site(settings | ports)
    release = site.publish(GOOD)

    with running(site, "--only", "tagger"):
        tagger = reaches(site, state)
        assert (tagger["answers"], tagger["release"]) == (True, release if state == "serving" else None)
        assert ("Serving" in site.run("status")) == (state == "serving")

        (tmp_path / "tagger.pem").write_bytes((tmp_path / "ca.pem").read_bytes())
        assert site.status()["tagger"]["state"] == "other_certificate"


def test_a_second_run_starts_nothing_even_while_no_part_of_the_first_is_up(site, monkeypatch):
    site, started = site(), []

    def first(commands):
        started.append(commands)
        if len(started) == 1:
            with pytest.raises(FinerError, match="`finer node run` is already running on this folder"):
                site.run("run")

    monkeypatch.setattr(supervisor, "supervise", first)
    monkeypatch.setattr("finer.runtime.logs.start_logging", lambda service: None)
    site.run("run")
    with locked(site.home.lock), pytest.raises(FinerError, match="a learner is already running"):
        site.run("run")

    assert len(started) == 1
