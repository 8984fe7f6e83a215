import pytest
from typer.testing import CliRunner

from finer.cli.main import build
from finer_core.errors import FinerError
from finer_core.trust.audit import AuditLog
from finer_core.trust.identity import Identity
from finer_core.trust.steward import Steward
from finer_core.weights.checkpoint import BaseCheckpoint


def finer(*words):
    result = CliRunner().invoke(build(words[0]), [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def init(tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text('{"model_type": "bert"}')
    (model / "model.safetensors").write_bytes(b"weights")
    return lambda *more: finer(
        "steward", "init", "--dir", tmp_path / "s", "--name", "Nord-Süd", "--encoder", model, *more
    )


def test_a_steward_founds_and_changes_a_federation(init, tmp_path):
    folder, types = (
        tmp_path / "s",
        ["Multi-tissue_structure", "T047", "cell_type", "Amino Acid, Peptide", "PAÍS"],
    )
    assert "0 of 3, 1 of 4" in init(*(f"--type={name}" for name in types))
    members = [Identity.create(tmp_path / name, name, "site") for name in "abcd"]
    members.append(Identity.create(tmp_path / "hub", "hub", "aggregator", ["::1"]))
    said = finer("steward", "admit", "--dir", folder, *(member.request_file for member in members))
    assert "if all start, 1 can drop out" in said
    for member in members:
        charter = member.join(folder / "welcome" / f"{member.name}.txt").charter
        assert member.request.fingerprint in said
        assert charter.fingerprint in said
    assert charter.encoder.digest == BaseCheckpoint(tmp_path / "model").digest()

    assert "(version 2)" in finer("steward", "admit", "--dir", folder, members[0].request_file)
    assert "if all start, 0 can drop out" in finer("steward", "revoke", "--dir", folder, "d")
    finer("steward", "types", "--dir", folder, "DOSE")
    assert finer("steward", "types", "--dir", folder).splitlines() == [*types, "DOSE"]
    members[1].renew()
    finer("steward", "renew", "--dir", folder, "--days", 700, members[1].request_file)
    assert "Key 2 now signs" in finer("steward", "rotate", "--dir", folder)

    newest = members[0].join(folder / "charter.txt").charter
    assert list(newest.sites) == ["a", "b", "c"]
    assert (newest.expires - charter.expires).days == 700 - 365
    assert newest.member("b").tls_key == members[1].request.tls_key
    assert newest.fingerprint in finer("steward", "show", "--dir", folder)


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("--type=DRUG,DOSE", "each type on its own"),
        ("--type=O", "outside any entity"),
        ("--type=", "1 to 100 printable"),
        ("--type=A\x1b[2J", "1 to 100 printable"),
        ("--days=0", "from 1 to 1095 days"),
    ],
)
def test_a_bad_option_leaves_nothing_behind(init, tmp_path, option, problem):
    with pytest.raises(FinerError, match=problem):
        init("--type=TEST", option)
    assert not (tmp_path / "s").exists()


def test_init_never_replaces_a_steward(init, tmp_path):
    init("--type=DRUG")
    first = Steward(tmp_path / "s").current()
    with pytest.raises(FinerError, match="already holds"):
        init("--type=DRUG")
    assert Steward(tmp_path / "s").current() == first


def test_one_bad_name_or_request_changes_nothing(federation, strangers, tmp_path):
    folder, held = federation.steward.folder, federation.steward.current()
    good, twin = (Identity.create(tmp_path / place, "c", "site").request_file for place in "12")
    with pytest.raises(FinerError, match="already a member"):
        finer("steward", "admit", "--dir", folder, good, strangers.a.request_file)
    with pytest.raises(FinerError, match="second, different request"):
        finer("steward", "admit", "--dir", folder, good, twin)
    with pytest.raises(FinerError, match=r"z is not a member \(members: hub, a, b\)"):
        finer("steward", "revoke", "--dir", folder, "a", "z")
    with pytest.raises(FinerError, match="c is not a member"):
        finer("steward", "renew", "--dir", folder, "--days", 9, good)
    assert federation.steward.current() == held


def test_audit_verify_finds_a_log_that_was_cut_back_or_removed(federation):
    folder = federation.a.folder.parent
    log = AuditLog(folder / "audit.log", federation.a)
    log.append("joined")
    shorter, noted = log.path.read_bytes(), log.append("unmasked").digest
    assert noted in finer("audit", "verify", "--dir", folder)
    log.append("forgot")
    assert "intact. Entries signed by a: 3" in finer("audit", "verify", "--dir", folder, "--head", noted)
    log.path.write_bytes(shorter)
    with pytest.raises(FinerError, match="cut back"):
        finer("audit", "verify", "--dir", folder, "--head", noted)
    log.path.write_bytes(b"")
    with pytest.raises(FinerError, match="no entries"):
        finer("audit", "verify", "--dir", folder)
    log.path.unlink()
    with pytest.raises(FinerError, match="missing"):
        finer("audit", "verify", "--dir", folder)
