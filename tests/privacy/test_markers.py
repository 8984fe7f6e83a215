"""Markers planted in notes and ids reach nothing but the sealed store and the caller of the tagger."""

import os
import threading
from dataclasses import replace

import psutil
import pytest

from finer.client import Client
from finer.demo.cluster import scrape
from finer.node.remote.client import AggregatorClient
from finer_core.errors import FinerError
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.spans import Span
from tests.privacy.sites import PRIVATE, add, patients
from tests.services.rig import AGGREGATOR, free_address, wait_for

MARKER = "zq9xmarker"
# Python's own sockets and look-ups are all seen by this hook; those of C libraries, by polling.
HOOK = """
import os, sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        with open(os.environ["SOCKET_LOG"], "a") as log:
            print(arguments[1][0] if event in ("socket.connect", "socket.sendto") else arguments[0], file=log)
sys.addaudithook(hook)
with open(os.environ["SOCKET_LOG"], "a") as log:
    print("hooked", file=log)
"""


def marked(seed):
    return [
        replace(
            note,
            id=f"{MARKER}-{note.id}",
            patient=f"{MARKER}-{note.patient}",
            text=f"{note.text} {MARKER}",
            spans=(*note.spans, Span(len(note.text) + 1, len(note.text) + 1 + len(MARKER), "CITY")),
        )
        for note in patients(20, seed=seed)
    ]


def watch_connections(processes, seen, stop):
    """Note the far end of every connection that a process made, as against accepted."""
    while not stop.wait(0.05):
        for parent in list(processes.values()):
            try:
                for process in [psutil.Process(parent.pid), *psutil.Process(parent.pid).children(True)]:
                    sockets = process.net_connections("inet")
                    listening = {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}
                    made = [s.raddr for s in sockets if s.raddr and s.laddr.port not in listening]
                    seen.update(f"{end.ip.removeprefix('::ffff:')}:{end.port}" for end in made)
            except psutil.NoSuchProcess:
                continue


def test_no_marker_leaks_and_the_processes_connect_only_to_each_other(
    empty, tmp_path, tmp_path_factory, monkeypatch, capfd, caplog
):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "sitecustomize.py").write_text(HOOK)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(outside), os.getenv("PYTHONPATH")])))
    monkeypatch.setenv("SOCKET_LOG", str(outside / "sockets"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    sent, reply, upload = [], AggregatorClient.reply, AggregatorClient.upload
    monkeypatch.setattr(
        AggregatorClient, "reply", lambda s, r: (sent.append(r.SerializeToString()), reply(s, r))[1]
    )
    monkeypatch.setattr(
        AggregatorClient, "upload", lambda s, i, chunks: (sent.extend(chunks), upload(s, i, chunks))[1]
    )

    metrics = {name: free_address() for name in (AGGREGATOR, "learner", "tagger")}
    federation = empty(sites=("c",), aggregator={"metrics_listen": metrics[AGGREGATOR]})
    federation.admit(
        "a",
        settings={f"{part}.metrics_listen": metrics[part] for part in ("learner", "tagger")}
        | {"gate.tolerance": 100},
    )
    federation.admit("b", settings=PRIVATE)
    said = [add(federation, site, marked(seed)) for seed, site in enumerate(federation.sites)]
    for broken in (f'{{"id": "{MARKER}", "text": "{MARKER}', f'{{"id": "{MARKER}", "text": ["{MARKER}"]}}'):
        (outside / "broken.jsonl").write_text(broken)
        with pytest.raises(FinerError) as refused:
            federation.command("a", "add", outside / "broken.jsonl")
        said.append(str(refused.value))
    (tmp_path / "private.jsonl").unlink()

    connections, stop = set(), threading.Event()
    threading.Thread(target=watch_connections, args=(federation.processes, connections, stop)).start()
    federation.callback(stop.set)
    federation.spawn(AGGREGATOR)
    federation.spawn("a")
    federation.start("b", "c")
    assert federation.round().state == "published"
    federation.gated("a")

    with Client(federation.node("a").settings.tagger.listen, insecure=True) as client:
        wait_for(lambda: answers(client))
        assert client.tag(f"seen in {MARKER}").model_version
        for failing in (
            lambda: client.tag(f"{MARKER} " * 300_000),
            lambda: client.tag(MARKER, types=["UNKNOWN"]),
            lambda: client.tag(MARKER, model_version="0"),
        ):
            with pytest.raises(FinerError) as refused:
                failing()
            said.append(str(refused.value))

    def crash(self, documents, **_):
        raise RuntimeError(documents[0].text)

    monkeypatch.setattr(LocalTrainer, "train", crash)
    assert federation.round().dropped == {"c": "update.prepare: site_error"}

    patient = federation.node("a").examples.training()[0].patient
    said.append(federation.command("a", "forget", "--patient", patient))
    said += [federation.command(site, command) for site in "ab" for command in ("status", "report")]
    samples = [scrape(address) for address in metrics.values()]
    assert all(samples) and sent
    stop.set()

    places = {str(path): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    places |= {"messages": b"".join(sent), "said": repr([said, samples, capfd.readouterr()]).encode()}
    places["records"] = repr([vars(record) for record in caplog.records]).encode()
    forms = [MARKER.encode(), MARKER.encode("utf-16-le"), MARKER.encode().hex().encode()]
    assert [place for place, data in places.items() if any(form in data for form in forms)] == []
    assert b"round ended" in places[str(tmp_path / "aggregator.log")] and b"RuntimeError" in b"".join(
        places.values()
    )
    assert connections == {federation.address}
    assert set((outside / "sockets").read_text().split()) - {"127.0.0.1"} == {"hooked"}


def answers(client):
    try:
        return client.get_model()
    except FinerError:
        return None
