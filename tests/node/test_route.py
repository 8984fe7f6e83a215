import base64
import selectors
import shutil
import socket
import socketserver
import threading
from contextlib import closing
from urllib.parse import quote

import pytest

from finer.node.process.learner import Learner
from finer.node.remote import client
from finer.node.remote.base_model import obtain_base_model
from finer.runtime.member import MemberDirectory
from finer_core.errors import FinerError
from tests.privacy.sites import updates_sent
from tests.services.rig import AGGREGATOR, OLD, wait_for

PASSWORD = "hunter2@:/ å"
LOGIN = base64.b64encode(f"ward:{PASSWORD}".encode())


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP CONNECT proxy that wants a password, and leads only to the test's aggregator."""

    def handle(self):
        lines = list(iter(lambda: self.rfile.readline().strip(), b""))
        if lines[0].split()[:2] != [b"CONNECT", self.server.target.encode()] or not any(
            line.lower().startswith(b"proxy-authorization:") and line.endswith(b"Basic " + LOGIN)
            for line in lines
        ):
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        with (
            socket.create_connection(self.server.target.split(":")) as far,
            selectors.DefaultSelector() as ends,
        ):
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            ends.register(far, selectors.EVENT_READ, data=self.connection)
            ends.register(self.connection, selectors.EVENT_READ, data=far)
            while data := (ready := ends.select()[0][0]).fileobj.recv(1 << 16):
                ready.data.sendall(data)
                self.server.carried += len(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.carried = True, 0
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def tiny_base(tiny_base, tmp_path):
    """A copy that a test may take away."""
    return type(tiny_base)(shutil.copytree(tiny_base.folder, tmp_path / "pinned"))


def offline(federation, tmp_path, **options):
    """A federation in which only the aggregator has the base model."""
    federation = federation(count=10, aggregator={"base_model": str(tmp_path / "kept")}, **options)
    return federation, lambda: federation.base.folder.rename(tmp_path / "kept")


def test_a_site_with_only_a_proxy_gets_the_base_model_trains_and_mends_itself_when_cut_off(
    federation, proxy, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    federation, take_away = offline(federation, tmp_path, sites=("a", "b"))
    url = f"http://ward:{quote(PASSWORD, safe='')}@{proxy.address}"
    federation.admit("c", settings={"proxy": url, "gate.tolerance": 100})  # so that it serves a model
    federation.annotate("c", OLD, count=10)
    proxy.target, weights = federation.address, take_away() / "model.safetensors"
    federation.start(AGGREGATOR, "a", "b")
    federation.aggregator.rounds.request("operator")
    with closing(Learner(federation.node("c"))) as learner:
        wait_for(lambda: learner.poll_once() and federation.node("c").journal.gate.last_report())

    assert updates_sent(federation, "c") == [1] and len(federation.audit("c", "base_model_fetched")) == 1
    assert proxy.carried > 2 * weights.stat().st_size
    assert obtain_base_model(federation.node("c"), client=None).folder == federation.folder / "c/base/model"
    proxy.target, store, release = "nowhere", federation.node("c").releases, federation.gated("c").release
    (store.folder / release / "tensors.bin").write_bytes(b"")
    (federation.node("c").models / "1.safetensors").unlink()
    monkeypatch.setattr(client, "_TRIES", 1)
    with closing(Learner(federation.node("c"))) as cut_off:
        assert not cut_off.poll_once()
    assert store.is_intact(release)
    assert not list(federation.node("c").models.glob("*.safetensors"))  # which the aggregator could sense

    said = federation.command("c", "status", "--json") + federation.command("c", "report")
    assert "hunter2" not in said + (federation.folder / "c/audit.log").read_text()


def test_a_proxy_that_refuses_is_not_bypassed_and_its_password_is_not_shown(
    federation, proxy, capfd, monkeypatch
):
    monkeypatch.setattr(client, "_TRIES", 1)
    federation = federation(sites=("a",), count=1)
    federation.start(AGGREGATOR)
    proxy.target, tls = federation.address, federation.node("a").identity.tls()

    with pytest.raises(client.AggregatorUnreachable, match=r"through the proxy.*407") as caught:
        client.AggregatorClient(
            federation.address, tls, proxy=f"http://ward:hunter2@{proxy.address}"
        ).charter()
    shown = f"{caught.value}{capfd.readouterr()}"
    assert "hunter2" not in shown and base64.b64encode(b"ward:hunter2").decode() not in shown


def test_a_base_model_that_the_charter_does_not_pin_is_refused_and_not_kept(
    federation, tmp_path, monkeypatch
):
    federation, take_away = offline(federation, tmp_path, sites=("a",))
    home, kept = federation.node("a"), type(federation.base)(take_away())
    monkeypatch.setattr(MemberDirectory, "open_base_model", lambda *_: kept)  # the aggregator does not check
    federation.start(AGGREGATOR)
    route = client.AggregatorClient(federation.address, home.identity.tls())
    obtain_base_model(home, lambda: route)
    for folder in (kept.folder, home.base / "model"):
        (folder / "config.json").write_text((folder / "config.json").read_text() + " ")

    with pytest.raises(FinerError, match="not the one that the charter pins"):
        obtain_base_model(home, lambda: route)
    assert list(home.base.iterdir()) == []
    with pytest.raises(FinerError, match="over 1,000 bytes"):
        route.base_model(tmp_path / "large", max_bytes=1000)
