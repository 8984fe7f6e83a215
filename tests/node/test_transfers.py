"""Uploads and downloads over a link that keeps breaking."""

import random
import selectors
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from queue import SimpleQueue
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from finer.aggregator import server, servicer
from finer.aggregator.mailbox import InstructionMailbox
from finer.node.remote import client
from finer.node.remote.base_model import obtain_base_model
from finer.node.remote.model_cache import ModelCache
from finer.runtime.wire import CHUNK_BYTES, FileChunks
from finer.v1 import federation_pb2 as pb
from finer.v1.federation_pb2_grpc import FederationServiceStub
from finer_core.federation.averaging import encode_update
from finer_core.federation.bound import NO_BOUND
from finer_core.federation.coordinator import Total, publish_sum
from finer_core.federation.narrow import narrowed
from finer_core.federation.plan import TrainPlan
from finer_core.federation.published import Task, model_digest
from finer_core.federation.quantiser import Quantiser
from finer_core.files import resumable_path, write_atomic
from finer_core.secagg.masks import MaskedInput
from finer_core.weights.model import grow
from tests.learning.tiny import RECIPE
from tests.services.rig import AGGREGATOR, OLD, Federation, wait_for

DATA = random.Random(0).randbytes(6 << 20)
LIFE = 1 << 20


class Link(socketserver.BaseRequestHandler):
    """Relays to the test's aggregator, and hangs up after `life` bytes. After `lives` times it is down."""

    def handle(self):
        relay, passed, before = self.server, 0, self.server.stored()
        relay.connections += 1
        if relay.connections > relay.lives:
            return
        with socket.create_connection(relay.target) as far, selectors.DefaultSelector() as ends:
            ends.register(far, selectors.EVENT_READ, data=self.request)
            ends.register(self.request, selectors.EVENT_READ, data=far)
            with suppress(OSError):
                while passed < relay.life and (data := (end := ends.select()[0][0]).fileobj.recv(4096)):
                    relay.carried += len(data)
                    passed += len(data)
                    end.data.sendall(data)
            if passed >= relay.life:  # loopback outruns the disk, which a link between hospitals does not
                wait_for(lambda: relay.stored() > before + relay.life - relay.slack, seconds=30)


def stored(*folders):
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def hub(tiny_base, tmp_path_factory):
    """A running aggregator with its mailbox. Only it has the base model, which is padded with DATA."""
    folder, mailboxes = tmp_path_factory.mktemp("hub"), SimpleQueue()
    base = type(tiny_base)(shutil.copytree(tiny_base.folder, folder / "pinned"))
    (base.folder / "merges.txt").write_bytes(DATA)

    def mailbox(*arguments):
        mailboxes.put(made := InstructionMailbox(*arguments))
        return made

    settings = {"base_model": str(folder / "kept")}
    with Federation(folder, base, sites=("a",), aggregator=settings) as federation:
        federation.base = type(base)(base.folder.rename(folder / "kept"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(server, "InstructionMailbox", mailbox)
            federation.start(AGGREGATOR)
            federation.mailbox = mailboxes.get(timeout=60)
        federation.tls = federation.node("a").identity.tls()
        with client.open_channel(federation.address, federation.tls) as channel:
            grpc.channel_ready_future(channel).result(60)
            federation.stub = FederationServiceStub(channel)
            yield federation


@pytest.fixture
def link(hub, monkeypatch):
    monkeypatch.setattr(client, "_FIRST_PAUSE", 0.02)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Link) as relay:
        relay.daemon_threads, relay.target = True, hub.address.split(":")
        relay.life, relay.lives, relay.connections, relay.carried = LIFE, 100, 0, 0
        relay.slack, home = 1.25 * CHUNK_BYTES, hub.node("a")
        relay.stored = lambda: stored(hub.aggregator.uploads, home.base, home.models)
        relay.dial = lambda: client.AggregatorClient(f"127.0.0.1:{relay.server_address[1]}", hub.tls)
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def ask(hub):
    """Opens an instruction to upload DATA. `received` gives what arrived, and `expire` ends the step."""
    expired = threading.Event()

    def watch():
        if expired.is_set():
            raise TimeoutError

    def wait(instruction):
        [(_, path)] = hub.mailbox.ask({"a": instruction}, seconds=120, watch=watch)
        data = path.read_bytes()
        path.unlink()
        return data

    def opened(step="mask"):
        answer = pool.submit(wait, pb.Instruction(upload_bytes=len(DATA), **{step: {}}))
        instruction = wait_for(lambda: hub.mailbox.instruction_for("a"))
        return SimpleNamespace(id=instruction.id, received=answer.result, expire=expired.set)

    with ThreadPoolExecutor(1) as pool:
        yield opened
        expired.set()


def assert_resumed(link, size):
    """It broke more often than a call is tried, and each break cost no more than a piece or so."""
    assert link.connections > client._TRIES + 1
    assert size < link.carried < size + link.connections * 1.5 * CHUNK_BYTES


def pieces(asked, start, stop):
    for at in range(start, stop, CHUNK_BYTES):
        chunk = DATA[at : min(at + CHUNK_BYTES, stop)]
        yield pb.UploadRequest(instruction_id=asked.id, offset=start, chunk=chunk)


def offset(hub, asked):
    return hub.stub.GetUploadOffset(pb.GetUploadOffsetRequest(instruction_id=asked.id))


@pytest.mark.parametrize("step", ["mask", "hand_back"])
def test_an_upload_goes_on_where_it_broke(hub, link, ask, tmp_path, caplog, step):
    (tmp_path / "model").write_bytes(DATA)
    chunks = MaskedInput(np.frombuffer(DATA, "<u4")) if step == "mask" else FileChunks(tmp_path / "model")
    asked = ask(step)

    with closing(link.dial()) as route:
        route.upload(asked.id, chunks)

    assert asked.received() == DATA
    assert_resumed(link, len(DATA))
    assert [record.msg for record in caplog.records if record.levelname == "ERROR"] == []
    assert list(hub.aggregator.uploads.iterdir()) == []


def test_a_stream_that_hangs_neither_blocks_nor_spoils_the_next(hub, ask):
    asked, old, new = ask(), SimpleQueue(), SimpleQueue()

    def send(stream, start, stop):
        for piece in pieces(asked, start, stop):
            stream.put(piece)
        wait_for(lambda: offset(hub, asked).offset == stop)

    hanging = hub.stub.Upload.future(iter(old.get, None))
    send(old, 0, 300_001)
    successor = hub.stub.Upload.future(iter(new.get, None))
    send(new, 300_001, 900_003)
    send(old, 300_001, 1_000_000)
    send(new, 900_003, len(DATA))
    new.put(None)

    assert successor.result().taken and asked.received() == DATA
    for piece in (*pieces(asked, 1_000_000, len(DATA)), None):
        old.put(piece)
    assert not hanging.result().taken
    assert list(hub.aggregator.uploads.iterdir()) == []


def test_a_gap_or_a_wrong_size_is_refused_and_a_try_from_the_first_byte_still_counts(hub, ask):
    asked = ask()
    extra = pb.UploadRequest(chunk=b"x")
    for stream, problem in (
        (pieces(asked, 0, 1000), "cut short"),
        (pieces(asked, 1001, 2000), "leaves a gap"),
        (iter([*pieces(asked, 1000, len(DATA)), extra]), "too long"),
    ):
        with pytest.raises(grpc.RpcError, match=problem):
            hub.stub.Upload(stream)

    assert hub.stub.Upload(pieces(asked, 0, len(DATA))).taken
    assert asked.received() == DATA


@pytest.mark.parametrize("ending", ["deadline", "decline"])
def test_a_partial_upload_goes_with_its_step_and_is_not_sent_on(hub, link, ask, ending):
    asked = ask()
    with pytest.raises(grpc.RpcError, match="cut short"):
        hub.stub.Upload(pieces(asked, 0, 1000))
    assert [path.stat().st_size for path in hub.aggregator.uploads.iterdir()] == [1000]

    if ending == "deadline":
        asked.expire()
    else:
        hub.stub.Reply(pb.ReplyRequest(instruction_id=asked.id, declined=pb.Declined(reason="paused")))
    wait_for(lambda: not offset(hub, asked).open)
    with closing(link.dial()) as route:
        route.upload(asked.id, [DATA])

    assert list(hub.aggregator.uploads.iterdir()) == []
    assert link.carried < 20_000


def test_the_base_model_goes_on_where_it_broke_also_after_a_restart(hub, link, monkeypatch):
    home, link.lives = hub.node("a"), 5
    with monkeypatch.context() as patch, closing(link.dial()) as route:
        patch.setattr(client, "_TRANSFER_TRIES", 3)
        with pytest.raises(client.AggregatorUnreachable):
            obtain_base_model(home, lambda: route)

    link.connections, link.lives = 5, 100
    with closing(link.dial()) as route:
        base = obtain_base_model(home, lambda: route)

    assert base.digest() == home.charter.encoder.digest
    assert_resumed(link, sum(path.stat().st_size for path in base.folder.iterdir()))
    assert list(home.base.iterdir()) == [base.folder]


@pytest.mark.parametrize("spoiled", [False, True])
def test_weights_go_on_where_they_broke_and_a_spoiled_start_is_fetched_afresh(
    hub, link, monkeypatch, spoiled
):
    home, card = hub.node("a"), hub.aggregator.registry.card(0)
    size = hub.aggregator.registry.weights_path(0).stat().st_size
    shutil.rmtree(home.models, ignore_errors=True)
    monkeypatch.setattr(servicer, "CHUNK_BYTES", 1024)
    link.life, link.lives, link.slack = 3 * size // 4, 1, 10_000
    with monkeypatch.context() as patch, closing(link.dial()) as route:
        patch.setattr(client, "_TRANSFER_TRIES", 1)
        with pytest.raises(client.AggregatorUnreachable):
            ModelCache(home, hub.base, lambda: route).load(card)
    [partial] = home.models.iterdir()
    if spoiled:
        partial.write_bytes(bytes(partial.stat().st_size))

    link.life, link.lives, link.carried = LIFE, 100, 0
    with closing(link.dial()) as route:
        model = ModelCache(home, hub.base, lambda: route).load(card)

    assert model_digest(model) == card.ref.digest
    assert link.carried > size if spoiled else link.carried < 0.7 * size
    assert [path.name for path in home.models.iterdir()] == ["0.safetensors"]
    assert hub.audit("a", "model_refused") == []


@pytest.fixture(scope="module")
def changed(hub):
    """The card of a model that a 16-bit sum made, and the bytes of its change."""
    registry = hub.aggregator.registry
    parent, quantiser = (
        registry.latest(),
        narrowed(Quantiser(sites=1, max_weight=1), RECIPE, has_teacher=False),
    )
    task = Task(number=1, cause="types")
    plan = TrainPlan(round=1, model=parent.ref, task=task, new_types=OLD, recipe=RECIPE, quantiser=quantiser)
    start = grow(registry.load(parent.ref), OLD)
    trained = {name: tensor + np.float32(0.01) for name, tensor in start.tensors.items()}
    vector = encode_update(start, trained, weight=1, covers=OLD, quantiser=quantiser)
    card = publish_sum(plan, Total(vector, ("a",)), registry, NO_BOUND, None)
    return card, registry.change_path(1).read_bytes()


@pytest.mark.parametrize(
    ("state", "downloads"),
    [
        ("whole", 0.5),
        ("no parent", 1),
        ("no change", 1),
        ("bad parent", 1.5),
        ("bad change", 1.5),
        ("begun", 0.25),
    ],
)
def test_a_model_comes_as_a_change_and_otherwise_whole(hub, link, changed, state, downloads):
    (card, change), home, registry = changed, hub.node("a"), hub.aggregator.registry
    weights, parent = registry.weights_path(1).read_bytes(), registry.weights_path(0).read_bytes()
    shutil.rmtree(home.models, ignore_errors=True)
    if state != "no parent":
        write_atomic(
            home.models / "0.safetensors", parent[:-4] + b"oops" if state == "bad parent" else parent
        )
    registry.change_path(1).write_bytes(change[:-2] + b"\x7f\x7f" if state == "bad change" else change)
    if state == "no change":
        registry.change_path(1).unlink()
    if state == "begun":
        resumable_path(home.models, card.ref.digest).write_bytes(weights[: 3 * len(weights) // 4])

    with closing(link.dial()) as route:
        route.card(1)
        handshake = link.carried
        model = ModelCache(home, hub.base, lambda: route).load(card)

    assert model_digest(model) == card.ref.digest
    assert (home.models / "1.safetensors").read_bytes() == weights
    assert (link.carried - handshake) / len(weights) == pytest.approx(downloads, abs=0.05)
    assert hub.audit("a", "model_refused") == []
