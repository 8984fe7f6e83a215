"""The commands, environment and settings that each way of deploying renders really run FINER."""

import json
import os
import re
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest

from finer.client import Client
from finer.demo.cluster import scrape
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.trust.charter import SignedCharter
from tests.learning.tiny import NAMES, RECIPE, notes
from tests.ops.hosts import Host, service, units
from tests.ops.rendering import HUB, ROOT, SITE, chart, compose, needs, output
from tests.services.rig import finer

pytestmark = needs("helm")

MANUAL = ROOT / "docs/deployment.md"
KEY = "/etc/finer/key/sealing.key"


def make_key(host):
    """Fill the Secret by the manual's line."""
    (line,) = re.findall(r"^printf .*sealing\.key$", MANUAL.read_text(), re.M)
    output("sh", "-c", line, cwd=host.volume("finer-sealing-key"))


class Consortium(ExitStack):
    """Only the aggregator has the base model, as the chart's network policies have it."""

    def __init__(self, folder, base):
        super().__init__()
        self.folder, self.steward = folder, folder / "steward"
        shutil.copytree(base.folder, folder / "base")
        types = [part for name in NAMES for part in ("--type", name)]
        finer(
            "steward", "init", "--dir", self.steward, "--name", "Test", "--encoder", folder / "base", *types
        )
        self.base = (folder / "base").rename(folder / "the-aggregators-base")

    def host(self, name):
        return self.enter_context(Host(self.folder / name))

    def admit(self, name, request):
        (path := self.folder / "request.txt").write_text(request)
        finer("steward", "admit", "--dir", self.steward, path)
        return (self.steward / f"welcome/{name}.txt").read_text()

    def install(self, host, part, name, *values):
        """Install the chart, send the request in its log to the steward, and upgrade it with the answer."""
        waiting = host.start("enrol", host.pod(chart(*values), part, init=True))
        host.wait("enrol", waiting, lambda: "END FINER REQUEST" in host.log("enrol").read_text())
        welcome = self.admit(name, host.log("enrol").read_text())
        waiting.terminate()
        assert waiting.wait() == 1
        fingerprint = SignedCharter.read(self.steward / "charter.txt").charter.fingerprint
        objects = chart(*values, {"welcome": welcome, "stewardFingerprint": fingerprint})
        host.run(host.pod(objects, part, init=True))
        return objects

    def install_hub(self, *values):
        host = self.host("hub")
        settings = {"base_model": str(self.base), "recipe": RECIPE.model_dump(exclude_unset=True)}
        return host, self.install(
            host, "aggregator", "aggregator", HUB, {"aggregator": {"settings": settings}}, *values
        )

    def install_site(self, hub):
        host = self.host("north")
        make_key(host)
        host.give_certificate("finer-tagger-tls")
        settings = {"learner": {"threads": 1, "yield_cpu": False}, "policy": {"max_updates_per_model": 7}}
        values = {"learner": {"aggregator": hub.address(50050), "settings": settings}}
        return host, self.install(host, "learner", "north", SITE, values)

    def enrol(self, host, workload, member, name, *flags):
        """By hand, as with compose and systemd."""
        host.run(workload.running("finer", member, "init", *flags))
        request = host.run(workload.running("cat", f"/var/lib/finer/{member}/identity/request.txt"))
        host.run(workload.running("finer", member, "join", "/dev/stdin"), input=self.admit(name, request))

    def tell(self, hub, aggregator):
        charter = (self.steward / "charter.txt").read_text()
        hub.run(aggregator.running("finer", "aggregator", "charter", "/dev/stdin"), input=charter)


@pytest.fixture
def consortium(tmp_path, tiny_base):
    with Consortium(tmp_path, tiny_base) as made:
        yield made


def container(objects, part):
    return objects["Deployment", part]["spec"]["template"]["spec"]["containers"][0]


def start_pod(host, objects, part):
    process = host.start(part, host.pod(objects, part))
    host.wait(part, process, lambda: host.probe(container(objects, part), "startup") == 200)
    return process


@needs("openssl")
@pytest.mark.slow
def test_the_chart_enrols_and_starts_each_part(consortium):
    hub, central = consortium.install_hub()
    north, local = consortium.install_site(hub)
    consortium.tell(hub, hub.pod(central, "aggregator"))
    hub.run(
        hub.pod(central, "aggregator", init=True)
    )  # a restart, with a welcome file that is now out of date
    assert not north.is_healthy(north.pod(local, "learner"))

    parts = [(hub, central, "aggregator"), (north, local, "learner"), (north, local, "tagger")]
    _, learner, tagger = processes = [start_pod(*part) for part in parts]

    north.wait("learner", learner, lambda: scrape(north.address(9461)).get("finer_learner_connected"))
    north.wait("tagger", tagger, lambda: "no release is promoted" in north.log("tagger").read_text())
    probes = [
        [host.probe(container(*part), kind) for kind in ("liveness", "readiness")] for host, *part in parts
    ]
    assert probes == [[200, 200], [200, 200], [200, 503]]
    assert north.is_healthy(north.pod(local, "learner"))
    assert "max_updates_per_model = 7" in (north.volume("finer-learner") / "node/node.toml").read_text()
    for process in processes:
        process.terminate()
    assert [process.wait() for process in processes] == [0, 0, 0]


@pytest.mark.slow
@needs("docker-compose", "openssl")
def test_sites_run_by_helm_compose_and_systemd_train_together_and_serve(consortium):
    hub, central = consortium.install_hub()
    north, local = consortium.install_site(hub)
    south, west, services = consortium.host("south"), consortium.host("west"), compose("node")
    sites = {
        north: (
            north.pod(local, "learner"),
            north.pod(local, "tagger"),
            north.folder / "finer-tagger-tls/ca.pem",
        ),
        south: (service(services, "learner"), service(services, "tagger"), south.give_certificate("tls")),
        west: (*units("learner"), *units("tagger"), west.give_certificate("etc-finer-tls")),
    }
    for host, flags in ((south, ()), (west, ("--set", "releases=/srv/finer/releases"))):
        flags += ("--name", host.folder.name, "--aggregator", hub.address(50050), "--key-file", KEY)
        flags += ("--set", "learner.yield_cpu=false", "--set", "learner.threads=1")
        flags += ("--set", "learner.metrics_listen=127.0.0.1:9461")  # the default, named so that it is moved
        consortium.enrol(host, sites[host][0], "node", host.folder.name, *flags)
    aggregator = hub.pod(central, "aggregator")
    consortium.tell(hub, aggregator)
    start_pod(hub, central, "aggregator")
    taggers = {}
    for seed, (host, (learner, tagger, _)) in enumerate(sites.items()):
        write_jsonl(
            export := host.folder / "notes.jsonl", [replace(d, patient=d.id) for d in notes(60, seed=seed)]
        )
        host.run(learner.running("finer", "node", "add", export))
        taggers[host] = host.start("tagger", tagger)
        host.wait("learner", host.start("learner", learner), lambda h=host: h.get(9461, "/readyz") == 200)

    assert "published" in hub.run(aggregator.running("finer", "aggregator", "round"))

    for host, (_, _, authority) in sites.items():
        host.wait("tagger", taggers[host], lambda h=host: h.get(9462, "/readyz") == 200)
        with Client(host.address(50051), ca=authority) as client:
            assert client.tag("the patient was seen with fever .").model_version.startswith("1-")
    assert south.is_healthy(sites[south][0]) and south.is_healthy(sites[south][1])
    (stale := west.volume("var-backups-finer") / "node-old.tar").touch()
    os.utime(stale, (0, 0))
    for command in units("backup@", instance="node"):
        west.run(command)
    (backup,) = west.volume("var-backups-finer").iterdir()
    assert backup != stale
    assert scrape(west.address(9461))["finer_learner_last_backup_timestamp_seconds"] > 0


@pytest.mark.slow
@needs("docker-compose")
@pytest.mark.parametrize("way", ["compose", "systemd"])
def test_compose_and_systemd_start_the_aggregator(consortium, way):
    host = consortium.host("hub")
    (aggregator,) = (
        units("aggregator") if way == "systemd" else [service(compose("aggregator"), "aggregator")]
    )
    flags = ("--host", "127.0.0.1", "--listen", "0.0.0.0:50050", "--set", f"base_model={consortium.base}")
    flags += ("--key-file", KEY)
    consortium.enrol(
        host, aggregator, "aggregator", "aggregator", *flags, "--set", "metrics_listen=127.0.0.1:9460"
    )

    host.wait("aggregator", host.start("aggregator", aggregator), lambda: host.get(9460, "/readyz") == 200)

    assert json.loads(host.run(aggregator.running("finer", "aggregator", "status", "--json")))["running"]
    timer, _ = units("backup@", instance="aggregator")
    by_hand = aggregator.running("finer", "aggregator", "backup", host.folder / "hub.tar")
    assert "It opens only with" in host.run(timer if way == "systemd" else by_hand)


@pytest.mark.slow
@needs("openssl")
@pytest.mark.parametrize("secret", ["finer-sealing-key", ""])
def test_the_charts_aggregator_seals_its_backups_and_a_new_cluster_needs_the_key(consortium, secret):
    values = {"aggregator": {"keySecret": secret}}
    make_key(consortium.host("hub"))
    hub, central = consortium.install_hub(values)
    running = start_pod(hub, central, "aggregator")
    hub.wait("aggregator", running, lambda: hub.get(9460, "/readyz") == 200)
    file, volume = hub.folder / "hub.tar", hub.volume("finer-aggregator")
    hub.run(hub.pod(central, "aggregator").running("finer", "aggregator", "backup", file))
    running.terminate()
    assert running.wait() == 0
    if not secret:
        shutil.copy(volume / "aggregator.key", hub.volume("finer-sealing-key") / "sealing.key")
    shutil.rmtree(volume)

    values = {"aggregator": {"keySecret": "finer-sealing-key"}, "maintenance": True}
    restore = ["finer", "aggregator", "restore", file, "--only-authenticated", "--key-file", KEY]
    assert "Authenticated" in hub.run(hub.pod(chart(HUB, values), "aggregator").running(*restore))


@pytest.mark.slow
@needs("openssl")
def test_the_manuals_lines_move_a_site_to_a_new_cluster(consortium):
    north, local = consortium.install_site(consortium.host("hub"))
    back_up, restore = re.findall(r"^ +('cd; .*node\.tar)$", MANUAL.read_text(), re.MULTILINE)
    write_jsonl(export := north.folder / "notes.jsonl", notes(20))
    north.run(north.pod(local, "learner").running("finer", "node", "add", export))
    status = north.pod(local, "learner").running("finer", "node", "status", "--json")
    before = json.loads(north.run(status))["examples"]
    north.run(north.pod(local, "learner").running("sh", "-c", f"sh -ec {back_up}"))
    shutil.rmtree(north.volume("finer-learner"))

    stopped = north.pod(chart(SITE, {"maintenance": True}), "learner")
    north.run(stopped.running("sh", "-c", f"sh -ec {restore}"))
    north.run(north.pod(local, "learner", init=True), timeout=120)  # it would wait if it had not joined

    assert json.loads(north.run(status))["examples"] == before
    assert not (north.volume("finer-learner") / "backup.tar").exists()
