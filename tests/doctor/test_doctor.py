"""A real federation, broken in one way at a time."""

import json
import os
import shutil
import socket
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from finer.cli.main import build
from finer.doctor import credentials, findings, host, libraries, route
from finer.doctor.probe import ProbeResult
from finer_core.errors import FinerError
from finer_core.trust.sealing import Sealer
from tests.services.rig import AGGREGATOR, OLD, Federation, finer, free_address, wait_for
from tests.serving.models import save_lexicon_model
from tests.tagger.test_access import certify

ROOMY = SimpleNamespace(f_bavail=100 << 20, f_frsize=1024, f_files=10**6, f_favail=10**6)


@pytest.fixture(autouse=True)
def _healthy_host(monkeypatch):
    """So that the findings do not depend on the machine that runs the tests."""
    monkeypatch.setattr(libraries, "_try", lambda _: ProbeResult(version="1", cuda_problem="no GPU"))
    monkeypatch.setattr(libraries, "missing_gpu", lambda: "no driver")
    monkeypatch.setattr(host, "_clock_state", lambda: 0)
    monkeypatch.setattr(os, "statvfs", lambda _: ROOMY)


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    with Federation(folder, save_lexicon_model(folder / "base")) as made:
        made.annotate("a", OLD, count=5)
        made.start(AGGREGATOR)
        wait_for(lambda: route.connect(made.address).status == "ok")
        yield made


@pytest.fixture
def node(federation, tmp_path, monkeypatch):
    """A copy of a site, to break."""
    monkeypatch.setenv("FINER_NODE_KEY_FILE", str(shutil.copy(federation.folder / "a.key", tmp_path)))
    return shutil.copytree(federation.folder / "a", tmp_path / "a")


def doctor(*arguments):
    return CliRunner().invoke(build("doctor"), ["doctor", *map(str, arguments)], catch_exceptions=False)


def report(*arguments):
    result = doctor(*arguments, "--json")
    answer = json.loads(result.stdout)
    assert result.exit_code == (answer["status"] == "fail")
    assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in answer["findings"])
    return answer


def troubles(folder):
    """Each finding that is not ok, as one line."""
    listed = report("--dir", folder)["findings"]
    return ["{status} {check}: {found}. {remedy}".format(**f) for f in listed if f["status"] != "ok"]


def only_trouble(folder, start, *words):
    (line,) = troubles(folder)
    assert line.startswith(start), line
    assert all(word in line for word in words), line


def test_a_healthy_node_and_aggregator_pass_every_check_and_stay_as_they_were(federation, node):
    before = {path: path.read_bytes() for path in node.rglob("*") if path.is_file()}

    site, hub = report("--dir", node), report("--dir", federation.folder / AGGREGATOR)

    assert [(each["subject"], each["status"]) for each in (site, hub)] == [
        ("node", "ok"),
        ("aggregator", "ok"),
    ]
    shared = {"install", "clock", "keys", "charter", "certificate", "settings", "disk", "route"}
    assert {each["check"] for each in site["findings"]} == shared | {"tagger", "gpu", "ports"}
    assert {each["check"] for each in hub["findings"]} == shared | {"base_model"}
    assert any("of the aggregator's" in each["found"] for each in site["findings"])
    assert {path: path.read_bytes() for path in node.rglob("*") if path.is_file()} == before


def test_a_warning_fails_only_a_strict_run_and_comes_with_its_remedy(monkeypatch):
    monkeypatch.setattr(host, "_clock_state", lambda: 5)

    assert (doctor().exit_code, doctor("--strict").exit_code) == (0, 1)
    assert "timedatectl" in doctor().stdout
    assert report()["subject"] == "host"


def test_a_bare_host_can_try_the_route(federation, tmp_path):
    assert report("--aggregator", federation.address)["status"] == "ok"
    assert report("--aggregator", free_address())["status"] == "fail"
    with pytest.raises(FinerError, match="Check --dir"):
        doctor("--dir", tmp_path)


def test_a_lost_wrong_or_open_sealing_key_is_found(node, tmp_path):
    (key := tmp_path / "a.key").chmod(0o644)
    only_trouble(node, "warn keys", "chmod")
    key.unlink()
    only_trouble(node, "fail keys", "cannot read the sealing key", "backup")
    Sealer.create(key)
    only_trouble(node, "fail keys", "was not sealed with")


def test_a_damaged_or_foreign_private_key_is_found(federation, node):
    (own,), (other,) = (folder.glob("identity/private-*") for folder in (node, federation.folder / "b"))
    own.write_bytes(other.read_bytes())
    assert any(line.startswith("fail keys") and "is not a's" in line for line in troubles(node))
    own.write_text("")
    assert any(line.startswith("fail keys") and "damaged" in line for line in troubles(node))


def test_a_node_that_has_not_joined_is_told_its_fingerprint(federation, node):
    (node / "identity/charter.txt").unlink()
    only_trouble(node, "fail charter", federation.node("a").identity.request.fingerprint)


def test_broken_settings_do_not_hide_the_other_checks(node):
    (node / "node.toml").write_text("aggregator = ")
    only_trouble(node, "fail settings", "not valid TOML")
    assert "certificate" in {each["check"] for each in report("--dir", node)["findings"]}


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (350, ["warn charter"]),
        (370, ["fail charter"]),
        (1810, ["fail charter", "warn certificate"]),
        (1830, ["fail charter", "fail certificate"]),
        (-3, ["fail clock"]),
    ],
)
def test_expiry_is_announced_a_month_ahead(node, monkeypatch, days, expected):
    later = SimpleNamespace(now=lambda _: datetime.now(UTC) + timedelta(days))
    monkeypatch.setattr(findings, "datetime", later)
    monkeypatch.setattr(credentials, "datetime", later)

    assert [line.partition(":")[0] for line in troubles(node)] == expected


@pytest.mark.parametrize(("seconds", "start"), [(600, "warn clock"), (-200_000, "fail clock")])
def test_the_clock_is_compared_with_the_aggregators(node, monkeypatch, seconds, start):
    now = route.time.time
    monkeypatch.setattr(route, "time", SimpleNamespace(time=lambda: now() + seconds))
    only_trouble(node, start, "ahead of" if seconds > 0 else "behind")


def test_the_taggers_certificate_is_checked(node, monkeypatch):
    monkeypatch.setenv("FINER_NODE_TAGGER__LISTEN", "0.0.0.0:0")
    only_trouble(node, "warn tagger", "plaintext")
    monkeypatch.setenv("FINER_NODE_TAGGER__INSECURE", "false")
    only_trouble(node, "warn tagger", "only the learner")
    monkeypatch.setenv("FINER_NODE_TAGGER__TLS_CERT", "tagger.pem")
    monkeypatch.setenv("FINER_NODE_TAGGER__TLS_KEY", "tagger.key")
    only_trouble(node, "fail tagger", "No such file")
    for days, start in [(-1, "fail tagger"), (10, "warn tagger")]:
        certify(node, "tagger", days=days)
        (node / "tagger.key").chmod(0o640)
        only_trouble(node, start, "expire")


@pytest.mark.parametrize(
    ("free", "start"),
    [({"f_bavail": 1 << 20}, "warn"), ({"f_bavail": 70 << 10}, "fail"), ({"f_favail": 3}, "fail")],
)
def test_a_disk_is_judged_by_what_a_round_needs(node, monkeypatch, free, start):
    (node / "models").mkdir(exist_ok=True)
    with (node / "models/1.safetensors").open("wb") as model:
        model.truncate(10 << 20)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(**vars(ROOMY) | free))
    only_trouble(node, f"{start} disk", "Free some space")


def test_a_taken_port_is_found(node, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("FINER_NODE_TAGGER__LISTEN", f"127.0.0.1:{taken.getsockname()[1]}")
        only_trouble(node, "warn ports", "tagger.listen")


def test_a_broken_route_is_named_by_its_stage(federation, node, monkeypatch):
    monkeypatch.setenv("FINER_NODE_AGGREGATOR", federation.address.replace("127.0.0.1", "localhost"))
    only_trouble(node, "fail route", "is for 127.0.0.1, and not for localhost", "renew --host localhost")

    monkeypatch.setenv("FINER_NODE_AGGREGATOR", free_address())
    only_trouble(node, "fail route", "the aggregator at", "refuses connections")

    monkeypatch.setattr(route, "_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("FINER_NODE_AGGREGATOR", f"127.0.0.1:{mute.getsockname()[1]}")
        only_trouble(node, "fail route", "no mutual TLS")
        monkeypatch.setenv("FINER_NODE_PROXY", f"http://ward:hunter2@127.0.0.1:{mute.getsockname()[1]}")
        only_trouble(node, "fail route", "allows CONNECT")
        assert "hunter2" not in doctor("--dir", node).output
    only_trouble(node, "fail route", "the proxy at", "refuses connections")


def test_an_aggregator_with_an_older_charter_or_one_without_this_site_is_found(federation, node):
    finer("steward", "revoke", "--dir", federation.steward, "d")
    finer("node", "join", "--dir", node, federation.steward / "charter.txt")
    only_trouble(node, "fail charter", "older", "finer aggregator charter")

    federation.install_charter()
    assert troubles(node) == []
    assert any("turns this site away" in line for line in troubles(federation.folder / "d"))


def test_an_aggregator_is_told_of_a_wrong_base_model_or_a_loopback_address(federation, tmp_path, monkeypatch):
    monkeypatch.setenv("FINER_AGGREGATOR_BASE_MODEL", str(save_lexicon_model(tmp_path / "other", {}).folder))
    only_trouble(federation.folder / AGGREGATOR, "fail base_model", "not those that the charter pins")

    finer("aggregator", "init", "--dir", tmp_path / "hub", "--host", "hub.test", "--listen", "127.0.0.1:0")
    assert any("which no other host can reach" in line for line in troubles(tmp_path / "hub"))
