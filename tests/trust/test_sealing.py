import shutil

import pytest

from finer_core.trust.sealing import Sealer, SealingError

NOTE = b"Oriel Vask has gout"


@pytest.fixture
def sealer(tmp_path):
    return Sealer.create(tmp_path / "keys" / "seal.key", data_dir=tmp_path / "data")


@pytest.mark.parametrize("data", [b"", NOTE])
def test_sealed_data_opens_in_another_process(sealer, data):
    assert Sealer.load(sealer.key_file).open(sealer.seal(data, context=b"1"), context=b"1") == data


def test_sealing_hides_the_text_and_that_two_texts_are_equal(sealer):
    first, second = (sealer.seal(NOTE, context=b"") for _ in range(2))
    assert b"Vask" not in first
    assert first[-20:] != second[-20:]


def test_any_changed_byte_cut_or_move_is_noticed(sealer):
    sealed = sealer.seal(NOTE, context=b"row 1")
    for n in range(len(sealed)):
        for damaged in (sealed[:n], sealed[:n] + bytes([sealed[n] ^ 1]) + sealed[n + 1 :]):
            with pytest.raises(SealingError):
                sealer.open(damaged, context=b"row 1")
    with pytest.raises(SealingError, match="changed or moved"):
        sealer.open(sealed, context=b"row 2")


def test_a_missing_wrong_or_damaged_key_is_named(sealer, tmp_path):
    other = tmp_path / "other.key"
    with pytest.raises(SealingError, match=r"other\.key: cannot read the sealing key"):
        Sealer.load(other)
    with pytest.raises(SealingError, match=r"other\.key: wrong key"):
        Sealer.create(other).open(sealer.seal(NOTE, context=b""), context=b"")
    other.write_bytes(other.read_bytes()[:50])
    with pytest.raises(SealingError, match=r"other\.key: not a valid"):
        Sealer.load(other)


def test_the_key_is_private_never_replaced_and_never_beside_the_data(sealer, tmp_path):
    assert sealer.key_file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(SealingError, match="already there"):
        Sealer.create(sealer.key_file)
    (tmp_path / "link").symlink_to(tmp_path / "keys")
    for make in (Sealer.create, Sealer.load):
        with pytest.raises(SealingError, match="inside"):
            make(tmp_path / "link" / "seal.key", data_dir=tmp_path / "keys")


def test_rotation_reaches_a_running_process_and_keeps_old_data_until_retired(sealer, tmp_path):
    before = Sealer.load(shutil.copy(sealer.key_file, tmp_path / "copy.key"))
    old = sealer.seal(NOTE, context=b"")
    Sealer.load(sealer.key_file).rotate()
    new = sealer.seal(sealer.open(old, context=b""), context=b"")
    assert (sealer.is_current(old), sealer.is_current(new)) == (False, True)
    with pytest.raises(SealingError, match="wrong key"):
        before.open(new, context=b"")
    sealer.retire_old_keys()
    assert sealer.open(new, context=b"") == NOTE
    with pytest.raises(SealingError, match="wrong key"):
        sealer.open(old, context=b"")


def test_fingerprints_outlive_rotation_and_differ_by_purpose_and_site(sealer, tmp_path):
    mark = sealer.fingerprint(b"p1", purpose="patient")
    sealer.rotate()
    sealer.retire_old_keys()
    assert Sealer.load(sealer.key_file).fingerprint(b"p1", purpose="patient") == mark
    assert sealer.fingerprint(b"p1", purpose="document") != mark
    assert Sealer.create(tmp_path / "other.key").fingerprint(b"p1", purpose="patient") != mark
