import shutil
from datetime import timedelta

import pytest

from finer_core.errors import FinerError
from finer_core.export.resolve import resolve_release
from finer_core.release.store import POINTER, ReleaseStore
from finer_core.text.scoring import Counts
from tests.serving.models import lexicon_release, save_lexicon_model


@pytest.fixture
def store(tmp_path):
    for version in ("9", "10", "11", "12", "13"):
        lexicon_release(tmp_path, version)
    return ReleaseStore(tmp_path / "store")


def versions(store):
    return [release.version for release in store.releases()]


def test_nothing_is_served_until_it_is_promoted(store):
    assert store.current() is None
    for version in ("9", "10", "10"):
        store.promote(version)
    assert (store.current().version, store.pointer().previous) == ("10", "9")


def test_a_damaged_release_cannot_be_promoted(store):
    store.promote("9")
    with (store.folder / "10/tensors.bin").open("r+b") as file:
        file.write(b"oops")
    with pytest.raises(FinerError, match="changed since"):
        store.promote("10")
    assert store.current().version == "9"


def test_promoting_mends_a_damaged_pointer(store):
    (store.folder / POINTER).write_text("{")
    with pytest.raises(FinerError, match=POINTER):
        store.current()
    assert store.promote("9") == store.current()


def test_a_release_is_never_overwritten_or_left_half_written(store):
    with pytest.raises(FinerError, match="exists already"), store.adding("9"):
        pass
    with pytest.raises(OSError, match="disk full"), store.adding("14") as folder:
        (folder / "manifest.json").write_text("{}")
        raise OSError("disk full")
    assert not list(store.folder.glob("*14"))


def test_pruning_spares_what_is_served_its_predecessor_and_the_newest(store):
    store.promote("9")
    store.promote("10")
    assert store.prune(keep=1, protect=["12"]) == ["11"]
    assert versions(store) == ["9", "10", "12", "13"]


def test_a_release_that_was_exported_while_the_clock_was_ahead_does_not_outlive_newer_ones(store):
    release = store.get("9")
    ahead = release.manifest.model_copy(update={"created": release.manifest.created + timedelta(days=90)})
    (release.folder / "manifest.json").write_bytes(ahead.encode())
    store.promote("12")
    assert store.prune(keep=1) == ["11", "10", "9"]


@pytest.mark.parametrize("version", ["../model-9", "", ".store.lock", POINTER, "9\n"])
def test_a_version_is_a_plain_name(store, version):
    with pytest.raises(FinerError, match="not a version"):
        store.discard(version)


def test_a_release_in_a_later_format_asks_for_an_upgrade(store):
    path = store.folder / "9/manifest.json"
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(FinerError, match="Upgrade FINER"):
        store.get("9")


def test_a_bare_number_names_the_one_release_of_that_model(tmp_path):
    for version in ("1-0a0a0a0a", "12-9cdad466", "120-11111111", "3-aaaaaaaa", "3-bbbbbbbb"):
        lexicon_release(tmp_path, version)
    assert resolve_release(tmp_path / "store/12").version == "12-9cdad466"
    with pytest.raises(FinerError, match=r"has 2 releases of model 3\. .*: 3-aaaaaaaa, 3-bbbbbbbb\.$"):
        resolve_release(tmp_path / "store/3")
    with pytest.raises(FinerError, match=r"has no releases of model 2\. .*12-9cdad466"):
        resolve_release(tmp_path / "store/2")


def test_a_model_is_a_store_or_a_release_copied_anywhere(store, tmp_path):
    with pytest.raises(FinerError, match="no release has been promoted"):
        resolve_release(store.folder)
    store.promote("11")
    assert resolve_release(store.folder).version == "11"
    copy = resolve_release(shutil.copytree(store.folder / "9", tmp_path / "elsewhere"))
    copy.verify()
    assert copy.version == "9"


def test_a_classifier_is_exported_once_and_again_when_it_changes(tmp_path):
    folder = save_lexicon_model(tmp_path / "my model").folder
    first = resolve_release(folder)
    assert first.version.startswith("my-model-")
    assert resolve_release(folder) == first
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("NAME", "PERSON"))
    assert resolve_release(folder).types == ("DRUG", "PERSON")


def test_a_failed_export_gives_its_cause(tmp_path):
    folder = save_lexicon_model(tmp_path / "model").folder
    (folder / "model.safetensors").write_bytes(b"short")
    with pytest.raises(FinerError, match="damaged or cut short"):
        resolve_release(folder)
    with pytest.raises(FinerError, match="no such folder"):
        resolve_release(tmp_path / "absent")


def test_scores_are_kept_beside_a_release_and_go_with_it(store):
    first, later = {"NAME": Counts(1, 2, 3)}, {"NAME": Counts(4, 5, 6), "DRUG": Counts(0, 0, 2)}
    file, stamp = store.folder / "9/scores.json", store.stamp("9")
    assert store.scores("9") == {}
    store.record_scores("9", first)
    written = file.stat().st_ino
    store.record_scores("9", first)
    assert (store.scores("9"), store.scores("10"), file.stat().st_ino) == (first, {}, written)
    file.write_bytes(b"{")
    assert store.scores("9") == {}
    store.record_scores("9", later)
    assert (store.scores("9"), store.stamp("9"), store.is_intact("9")) == (later, stamp, True)
    store.prune(keep=1)
    assert store.scores("9") == {}
    with pytest.raises(FinerError, match="not a release"):
        store.record_scores("9", first)
    assert not file.parent.exists()
