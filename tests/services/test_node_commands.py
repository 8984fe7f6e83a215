import stat

import pytest

from finer.node.storage.directory import NodeDirectory
from finer_core.errors import FinerError
from tests.services.rig import AGGREGATOR, finer


def init(folder, *flags):
    return finer("node", "init", "--dir", folder, "--name", "north", "--aggregator", "127.0.0.1:1", *flags)


def test_init_keeps_the_sealing_key_private_and_outside_the_folder(tmp_path):
    init(tmp_path / "north")

    assert stat.S_IMODE((tmp_path / "north.key").stat().st_mode) == 0o600
    with pytest.raises(FinerError, match="sealing key is inside"):
        init(tmp_path / "south", "--key-file", tmp_path / "south/key")


def test_init_changes_nothing_in_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "north").mkdir()
    (tmp_path / "north/notes.txt").write_text("kept")

    with pytest.raises(FinerError, match="not empty"):
        init(tmp_path / "north")

    assert not (tmp_path / "north.key").exists()
    assert [path.name for path in (tmp_path / "north").iterdir()] == ["notes.txt"]


def test_init_takes_a_folder_in_which_the_release_store_is_mounted(tmp_path):
    (tmp_path / "north/shared/lost+found").mkdir(parents=True)

    init(tmp_path / "north", "--set", "releases=shared")

    assert NodeDirectory(tmp_path / "north").releases.folder == tmp_path / "north/shared"


def test_a_node_that_has_not_joined_says_what_to_do(tmp_path):
    init(tmp_path / "north")

    with pytest.raises(FinerError, match="finer node join"):
        finer("node", "run", "--dir", tmp_path / "north")


def test_a_node_will_not_start_with_neither_tls_nor_insecure(federation):
    federation = federation(sites=("a",), node={"tagger.insecure": False})

    with pytest.raises(FinerError, match="tls_cert"):
        federation.command("a", "run")


def test_tls_files_are_found_relative_to_the_nodes_folder(federation):
    federation = federation(sites=("a",), node={"tagger.tls_cert": "tls/tagger.pem"})

    assert federation.node("a").tagger_settings.tls_cert == federation.folder / "a/tls/tagger.pem"


def test_a_round_is_not_queued_for_an_aggregator_that_is_down(federation):
    federation = federation(sites=("a",))

    with pytest.raises(FinerError, match="finer aggregator run"):
        federation.command(AGGREGATOR, "round")

    assert federation.status(AGGREGATOR)["rounds"] == []
