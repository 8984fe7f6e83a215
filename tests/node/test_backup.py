import shutil
from pathlib import Path

import pytest

from finer.node.privacy.attestation import check_echo, held_back, sign_attestation
from finer.node.storage.directory import NodeDirectory
from finer_core.errors import FinerError
from finer_core.federation.published import ModelRef
from finer_core.files import locked
from tests.node.lexicon import FAIR, GOOD
from tests.privacy.sites import PRIVATE, spend
from tests.services.rig import finer


@pytest.fixture
def file(tmp_path):
    return tmp_path / "node.tar"


def stored(home):
    return home.examples.training() + home.examples.holdout()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_lost_node_comes_back_serving_with_its_notes_spend_and_pin(site, file, tmp_path):
    site = site(PRIVATE)
    release = site.publish(GOOD)
    site.run("pin")
    spend(site.home)
    with locked(site.home.lock):
        site.run("backup", file)
    notes, status, key = stored(site.home), site.status(), site.home.sealer.key_file
    secrets = [b"Oriel Zoe", b"patient-1", b"note-1", key.read_bytes()[30:60]]
    assert [secret for secret in secrets if secret in file.read_bytes()] == []

    assert "Authenticated" in finer("node", "restore", file, "--check")
    shutil.rmtree(site.home.folder)
    moved = key.rename(tmp_path / "moved.key")
    with pytest.raises(FinerError, match="--key-file"):
        site.run("restore", file)
    site.run("restore", file, "--key-file", moved)

    assert (stored(site.home), site.status(), site.served) == (notes, status, release)
    assert status["last_backup"] and status["privacy"]["private_rounds"] == 1
    assert site.home.releases.is_intact(release) and len(site.audit("restored")) == 1


def test_spend_after_the_backup_of_a_lost_node_comes_back_through_the_echo(site, file):
    site = site(PRIVATE)
    site.run("backup", file)
    spend(site.home)
    echo, spent = sign_attestation(site.home), site.status()["privacy"]["dp"]["epsilon_spent"]
    shutil.rmtree(site.home.folder)

    assert "until `finer node reconcile`" in site.run("restore", file)
    check_echo(site.home, echo)
    assert held_back(site.home)
    site.run("reconcile")
    assert site.status()["privacy"]["dp"]["epsilon_spent"] == spent > 0


def test_a_restore_over_the_folder_keeps_later_spend_updates_and_forgettings(site, file):
    site = site(PRIVATE)
    site.publish(FAIR)
    site.run("backup", file)
    notes = stored(site.home)
    spend(site.home)
    site.add(range(200, 210))
    site.home.journal.updates.record_sent(
        ModelRef(version=1, digest="0" * 64), 7, task=1, revision=2, unit=None
    )
    later = site.publish(GOOD)
    assert "delete the earlier ones" in site.run("forget", "--patient", notes[0].patient)
    (site.home.folder / "examples.sqlite").write_bytes(b"damaged" * 1000)

    with pytest.raises(FinerError, match="--replace"):
        site.run("restore", file)
    assert "took out 1 notes" in site.run("restore", file, "--replace")

    home = site.home
    assert (stored(home), site.served, len(home.ledger.charges())) == (notes[1:], later, 1)
    assert home.journal.updates.has_sent(7) and site.audit("notes_forgotten")
    site.add(range(200, 210))
    assert len(home.examples.training(after=2) + home.examples.holdout(after=2)) == 10


@pytest.mark.parametrize("damage", [b"", b"damaged" * 1000, None])
def test_a_ledger_that_is_damaged_or_made_anew_gives_way_to_the_backups(site, file, damage):
    site = site(PRIVATE)
    spend(site.home)
    site.run("backup", file)
    ledger = site.home.folder / "privacy.sqlite"
    ledger.write_bytes(damage or b"")
    if damage is None:
        assert site.home.ledger.charges() == []

    site.run("restore", file, "--replace")
    assert len(site.home.ledger.charges()) == 1


def test_two_ledgers_that_went_separate_ways_are_added_up(site, file, tmp_path):
    site = site(PRIVATE)
    site.run("backup", file)
    finer("node", "restore", file, "--dir", twin := tmp_path / "twin")
    spend(site.home), spend(NodeDirectory(twin))
    finer("node", "backup", tmp_path / "twin.tar", "--dir", twin)

    site.run("restore", tmp_path / "twin.tar", "--replace")
    assert held_back(site.home)
    site.run("reconcile")
    assert len(site.home.ledger.charges()) == 2


def test_a_restore_that_is_refused_changes_nothing(site, file, tmp_path):
    site = site()
    site.federation.admit("b")
    site.federation.command("b", "backup", other := tmp_path / "other.tar")
    site.run("backup", file)
    (cut := tmp_path / "cut.tar").write_bytes(file.read_bytes()[:-30_000])
    site.run("rotate-key", "--retire-old")
    before = contents(site.home.folder)

    for source, cause in ((other, "another node"), (cut, "not a whole"), (file, "wrong key")):
        with pytest.raises(FinerError, match=cause):
            site.run("restore", source, "--replace")
    with locked(site.home.lock), pytest.raises(FinerError, match="Stop it first"):
        site.run("restore", file, "--replace")
    with pytest.raises(FinerError, match="neither empty nor"):
        finer("node", "restore", file, "--dir", site.federation.steward, "--replace")
    assert contents(site.home.folder) == before


def test_a_restore_that_is_cut_short_blocks_the_node_until_it_is_repeated(site, file, monkeypatch):
    site = site()
    site.run("backup", file)
    notes, folder, replace = stored(site.home), site.home.folder, Path.replace
    shutil.rmtree(folder)

    def failing(path, target):
        if target == folder / "privacy.sqlite":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(Path, "replace", failing)
        site.run("restore", file)
    with pytest.raises(FinerError, match="cut short"):
        site.run("status")
    site.run("restore", file)
    assert stored(site.home) == notes


def test_forgetting_removes_what_a_killed_backup_left(site):
    site = site()
    (left := site.home.folder / ".scratch").mkdir()
    shutil.copy(site.home.folder / "examples.sqlite", left)
    site.run("forget", "--patient", "patient-1")
    assert not left.exists()
