"""The aggregator's backup file, and what it takes back from sites. No server runs here."""

import asyncio
import gzip
import io
import json
import stat
import tarfile
from contextlib import closing

import numpy as np
import pytest

from finer.aggregator import server
from finer.aggregator.mailbox import InstructionMailbox
from finer.aggregator.recovery import Recovery
from finer.aggregator.rounds import RoundRunner
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.aggregator.storage.round_store import Step
from finer.runtime.archive import last_backup
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.published import CARD_DOMAIN, ModelRef, Task, encode_weights, model_digest
from finer_core.records import sha256_hex
from finer_core.weights.model import Model, grow
from tests.services.rig import AGGREGATOR, Federation, finer


def successor(card, model):
    """A made-up next model, and its card."""
    grown = grow(model, () if card.types else ("AGE",))
    model = Model(grown.labels, {name: tensor + np.float32(0.01) for name, tensor in grown.tensors.items()})
    ref = ModelRef(version=card.ref.version + 1, digest=model_digest(model))
    changes = {"ref": ref, "parent": card.ref, "round": card.round + 1, "types": ("AGE",)}
    return card.model_copy(update=changes | {"task": Task(number=1, cause="types")}), model


def upcoming(home):
    return successor(card := home.registry.latest(), home.registry.load(card.ref))


@pytest.fixture(scope="module")
def founded(tmp_path_factory, tiny_base):
    """A federation whose aggregator has published models 0 to 2, and made `backup.tar`."""
    federation = Federation(tmp_path_factory.mktemp("backup"), tiny_base, sites=("a", "b", "c"))
    server.prepare(home := federation.aggregator)
    for _ in range(2):
        home.registry.publish(*upcoming(home))
    federation.said = federation.command(AGGREGATOR, "backup", federation.folder / "backup.tar")
    return federation


@pytest.fixture
def backup(founded):
    return founded.folder / "backup.tar"


@pytest.fixture
def home(backup, tmp_path):
    finer("aggregator", "restore", backup, "--dir", tmp_path / "restored")
    server.prepare(home := AggregatorDirectory(tmp_path / "restored"))
    return home


def repacked(backup, change):
    with tarfile.open(backup) as archive:
        files = {info.name: archive.extractfile(info).read() for info in archive}
    manifest = json.loads(files["backup.json"])
    change(files, manifest)
    files["backup.json"] = json.dumps(manifest).encode()
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def escaping(files, manifest):
    files["../outside"] = b"x"
    manifest["files"]["../outside"] = {"size": 1, "sha256": sha256_hex(b"x")}


def test_a_backup_is_private_says_what_it_holds_and_restores_all_of_it(founded, backup, home):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "private signing and TLS keys" in founded.said
    assert last_backup(home.folder) == last_backup(founded.aggregator.folder) > 0
    assert home.registry.kept() == founded.aggregator.registry.kept()
    assert all(home.registry.is_whole(card.ref) for card in home.registry.kept())
    assert home.identity.tls() == founded.aggregator.identity.tls()
    assert "RESTORED" in finer("aggregator", "status", "--dir", home.folder)
    finer("audit", "verify", "--dir", home.folder)


def test_a_backup_that_was_compressed_restores_too(backup, tmp_path):
    (tmp_path / "backup.tar.gz").write_bytes(gzip.compress(backup.read_bytes(), 1))

    assert "is whole" in finer("aggregator", "restore", tmp_path / "backup.tar.gz", "--check")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda backup: backup.read_bytes()[:100_000], "cut short"),
        (lambda backup: gzip.compress(backup.read_bytes(), 1)[:20_000], "cut short"),
        (lambda backup: b"", "not a whole"),
        (lambda backup: repacked(backup, lambda f, m: f.update({"state.sqlite": b"x"})), "was altered"),
        (lambda backup: repacked(backup, lambda f, m: f.pop("models/2.safetensors")), "lacks 'models/2"),
        (lambda backup: repacked(backup, lambda f, m: f.update(extra=b"x")), "does not belong"),
        (lambda backup: repacked(backup, escaping), "does not belong"),
        (lambda backup: repacked(backup, lambda f, m: m.update(format=3)), "Upgrade FINER"),
        (lambda backup: repacked(backup, lambda f, m: m.update(role="site")), "backup of a node"),
    ],
)
def test_a_spoiled_backup_is_refused_and_nothing_is_written(backup, tmp_path, spoil, message):
    (tmp_path / "spoiled").write_bytes(spoil(backup))

    with pytest.raises(FinerError, match=message):
        finer("aggregator", "restore", tmp_path / "spoiled", "--dir", tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["spoiled"]


def test_neither_a_backup_nor_a_restore_overwrites_anything(backup, home):
    with pytest.raises(FinerError, match="exists already"):
        finer("aggregator", "backup", backup, "--dir", home.folder)
    with pytest.raises(FinerError, match="is not empty"):
        finer("aggregator", "restore", backup, "--dir", home.folder)


def test_a_damaged_model_is_left_out_of_a_backup_unless_rounds_need_it(home, tmp_path):
    home.registry.weights_path(1).write_bytes(b"")
    finer("aggregator", "backup", tmp_path / "first.tar", "--dir", home.folder)
    with tarfile.open(tmp_path / "first.tar") as made:
        assert sorted(name for name in made.getnames() if "models" in name) == [
            f"models/{version}.safetensors" for version in (0, 2)
        ]

    home.registry.weights_path(2).write_bytes(b"")
    with pytest.raises(FinerError, match=r"2\.safetensors: is damaged"):
        finer("aggregator", "backup", tmp_path / "second.tar", "--dir", home.folder)
    assert not (tmp_path / "second.tar").exists()


def test_a_round_that_is_cut_off_runs_again_but_only_once(home):
    home.rounds.skip_past(9, running=0)  # beyond the rounds of the made-up models
    with closing(asyncio.new_event_loop()) as loop:
        runner = RoundRunner(home, InstructionMailbox(loop, {}))
        for _ in range(2):
            number = home.rounds.unfinished().number
            nobody = {"waiting_for": (), "working": (), "dropped": {}, "last_seen": {}}
            home.rounds.progress(number, Step("update.mask", 0, 0), **nobody)
            runner._work_on(home.rounds.get(number))

    assert [(round.state, round.successor) for round in home.rounds.recent(2)] == [
        ("failed", None),
        ("failed", number),
    ]
    assert (home.rounds.unfinished(), home.rounds.failures_in_a_row()) == (None, 2)


def held(signer, card, size):
    signature = signer.sign(CARD_DOMAIN, card.encode())
    return pb.HeldModel(card=card.encode(), signature=signature, weights_bytes=size)


def everyone(**fields):
    return {site: pb.Keepsakes(**fields) for site in "abc"}


def test_nothing_is_taken_on_a_sites_own_word(founded, home):
    site, (card, model), recovery = founded.node("a").identity, upcoming(home), Recovery(home, 5)
    content = json.dumps({"format": 1, "round": 10**15, "nonce": ""}).encode()
    charter = home.identity.held_charter()
    forged = charter.charter.model_copy(
        update={"version": charter.charter.version + 1, "history": (*charter.charter.history, charter.digest)}
    )

    recovery.recover(
        everyone(
            ticket=site.sign("round ticket", content) + content,
            signed_charter=type(charter).sign(forged, site).signed,
            models=[held(site, card, 1)],
        ),
        lambda *_: encode_weights(model),
    )

    assert (recovery.found, recovery.last_round, home.registry.latest().ref.version) == ([], None, 2)
    assert home.identity.held_charter() == charter


def test_a_ticket_shows_a_restore_only_if_it_is_from_another_run_of_that_round(home):
    recovery = Recovery(home, 5)
    recovery.recover(everyone(ticket=recovery.ticket), None)
    assert recovery.last_round is None

    recovery.recover(everyone(ticket=Recovery(home, 5).ticket), None)
    assert recovery.last_round == 5


def test_wrong_weights_from_one_site_are_passed_over_for_anothers(home):
    card, model = upcoming(home)
    files = {"a": encode_weights(successor(card, model)[1]), "b": None, "c": encode_weights(model)}

    Recovery(home, 9).recover(everyone(models=[held(home.identity, card, 1)]), lambda site, *_: files[site])

    assert home.registry.latest() == card
    assert home.registry.is_whole(card.ref)


def test_a_model_that_a_site_holds_but_cannot_send_is_waited_for_and_keeps_its_version(home):
    card, _ = upcoming(home)

    with pytest.raises(FinerError, match="no site handed model 3 back"):
        Recovery(home, 9).recover(everyone(models=[held(home.identity, card, 1)]), lambda *_: None)
    assert home.registry.latest() == card


def test_a_model_that_nobody_holds_is_withdrawn_aloud_once_enough_sites_have_answered(home):
    home.registry.weights_path(2).write_bytes(b"")
    with pytest.raises(FinerError, match="missing or damaged"):
        Recovery(home, 9).recover({"a": pb.Keepsakes()}, None)

    (recovery := Recovery(home, 10)).recover(everyone(), None)

    assert recovery.found == ["no site holds the weights of model 2, so model 3 restores 1"]
    assert home.registry.latest().withdraws(2)
    assert "tasks_paused" not in home.flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "no earlier model that the sites accepted"),
        (("--to", 7), r"no model 7\. .* Those kept: 1\."),
        (("--to", 2), "the newest already"),
        (("--to", 0), "pruned or damaged"),
    ],
)
def test_a_rollback_that_cannot_be_made_says_why_and_changes_nothing(home, flags, message):
    with pytest.raises(FinerError, match="this folder was restored"):
        finer("aggregator", "rollback", "--dir", home.folder, *flags)
    home.flags.discard("restored")
    home.registry.weights_path(0).unlink()

    with pytest.raises(FinerError, match=message):
        finer("aggregator", "rollback", "--dir", home.folder, *flags)
    assert (home.registry.latest().ref.version, "tasks_paused" in home.flags) == (2, False)
