"""The seal on a backup, and the aggregator's key for it."""

import os
import shutil

import pytest

from finer.aggregator.backup_key import weaknesses
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime.archive import restoring, verify_backup, write_backup
from finer_core.errors import FinerError
from finer_core.trust.sealing import Sealer
from tests.compat.programs.records_faults import Site, edit_backup, finer


class Hub:
    def __init__(self, folder):
        self.folder, self.key = folder / "aggregator", folder / "aggregator.key"
        self.backup = folder / "backup.tar"

    def run(self, *arguments):
        return finer("aggregator", *arguments, "--dir", self.folder)

    def check(self, *flags):
        return finer("aggregator", "restore", self.backup, "--check", *flags)

    def weak(self):
        return " ".join(each.found for each in weaknesses(AggregatorDirectory(self.folder)))


@pytest.fixture(scope="module")
def founded(tmp_path_factory, tiny_base):
    hub = Hub(Site(tmp_path_factory.mktemp("keys")).found(tiny_base.folder).folder)
    settings = hub.folder / "aggregator.toml"
    settings.write_text(settings.read_text().replace(str(hub.key), "../aggregator.key"))
    hub.run("backup", hub.backup)
    return hub.folder.parent


@pytest.fixture
def hub(founded, tmp_path):
    return Hub(shutil.copytree(founded, tmp_path / "copy"))


def stripped(files, manifest):
    del files["backup.seal"], manifest["key_file"]
    manifest["format"] = 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files, manifest: manifest.update(created="2031-01-01T00:00:00Z"), "altered after"),
        (lambda files, manifest: files.pop("audit.log"), "altered after"),
        (lambda files, manifest: files.update({"audit.log": files["state.sqlite"]}), "altered after"),
        (lambda files, manifest: files.pop("backup.seal"), "seal was removed"),
        (lambda files, manifest: manifest.update(format=1), "does not belong"),
        (stripped, "seal was removed"),
    ],
)
def test_a_backup_that_was_edited_or_stripped_of_its_seal_does_not_restore(hub, change, message):
    edit_backup(hub.backup, lambda files, manifest: None)
    assert "Authenticated" in hub.check("--key-file", hub.key)
    edit_backup(hub.backup, change)
    shutil.rmtree(hub.folder)

    with pytest.raises(FinerError, match=message):
        hub.run("restore", hub.backup)
    assert not hub.folder.exists()


def test_files_of_no_piece_and_of_several_come_back_whole(hub, tmp_path):
    contents = {"empty": b"", "exact": os.urandom(1 << 20), "more": os.urandom((2 << 20) + 1)}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    files = {name: tmp_path / name for name in contents}

    write_backup(tmp_path / "b.tar", AggregatorDirectory(hub.folder), files, key_file=hub.key)

    with restoring(verify_backup(tmp_path / "b.tar"), tmp_path / "new", Sealer.load(hub.key)) as partial:
        assert {name: (partial / name).read_bytes() for name in contents} == contents


def test_a_new_host_needs_the_key_and_then_goes_on_with_it(hub, tmp_path):
    shutil.rmtree(hub.folder)
    moved, other = hub.key.rename(tmp_path / "moved.key"), Sealer.create(tmp_path / "other.key").key_file

    assert "NOT authenticated" in hub.check()
    for flags, message in (((), "is not there"), (("--key-file", other), "wrong key")):
        with pytest.raises(FinerError, match=message):
            hub.run("restore", hub.backup, *flags)
        with pytest.raises(FinerError, match=message):
            hub.check("--only-authenticated", *flags)
    assert f"Authenticated with {moved}." in hub.run("restore", hub.backup, "--key-file", moved)
    assert str(moved) in hub.run("backup", tmp_path / "next.tar")


def test_a_forged_backup_cannot_name_its_own_key_over_the_hosts(hub, tmp_path):
    forgers = Sealer.create(tmp_path / "forgers.key").key_file
    write_backup(forged := tmp_path / "forged.tar", AggregatorDirectory(hub.folder), {}, key_file=forgers)
    shutil.rmtree(hub.folder)

    with pytest.raises(FinerError, match="wrong key"):
        hub.run("restore", forged)
    hub.key.unlink()
    assert "which the backup itself names" in hub.run("restore", forged, "--check")


def test_earlier_backups_open_after_a_rotation_until_their_key_is_retired(hub):
    with pytest.raises(FinerError, match="names the key"):
        hub.run("make-key")
    hub.run("rotate-key")
    assert "Authenticated" in hub.check("--dir", hub.folder) and hub.weak() == ""

    assert "Make a new one now" in hub.run("rotate-key", "--retire-old")
    with pytest.raises(FinerError, match="retired that key"):
        hub.check("--dir", hub.folder)
    assert "no longer holds" in hub.weak()


def test_no_backup_is_made_in_the_clear_because_the_key_is_missing(hub, tmp_path):
    hub.key.unlink()

    with pytest.raises(FinerError, match="cannot read the sealing key"):
        hub.run("backup", tmp_path / "next.tar")
    assert "is not there" in hub.weak()
    hub.run("make-key")
    assert "sealed" in hub.run("backup", tmp_path / "next.tar")


def test_init_goes_on_without_a_key_only_if_nobody_named_its_place(tmp_path):
    command = ["aggregator", "init", "--dir", tmp_path / "hub", "--host", "hub.test"]
    (taken := tmp_path / "hub.key").write_text("a key of another kind")

    with pytest.raises(FinerError, match=r"hub\.key"):
        finer(*command, "--key-file", taken)
    assert "make-key" in finer(*command)
    assert taken.read_text() == "a key of another kind"
    with pytest.raises(FinerError, match="is not empty"):
        finer(*command, "--key-file", tmp_path / "new.key")
    assert not (tmp_path / "new.key").exists()
