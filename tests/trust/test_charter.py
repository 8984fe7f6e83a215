import shutil
from contextlib import contextmanager
from datetime import timedelta

import pytest

from finer_core.errors import FinerError
from finer_core.trust import certificates, steward
from finer_core.trust.charter import CharterError, SignedCharter
from finer_core.trust.identity import Identity
from finer_core.trust.keys import Keys
from finer_core.trust.signatures import verify
from finer_core.trust.steward import Steward


@contextmanager
def refused(reason):
    with pytest.raises(CharterError) as caught:
        yield
    assert caught.value.reason == reason


def assert_refused(identity, signed, reason):
    held = identity.held_charter()
    with refused(reason):
        identity.accept_charter(signed)
    assert Identity(identity.folder).held_charter() == held


def signed_with(key, charter, **changes):
    return SignedCharter.sign(charter.model_copy(update=changes), key).signed


def steward_key(federation, generation=1):
    return Keys.load(federation.steward.key_file(generation)).signing


def test_a_member_takes_a_newer_charter_even_after_missing_some(federation):
    federation.steward.add_types(["DOSE"])
    federation.steward.add_types(["TEST", "DOSE"])
    signed = federation.steward.current().signed
    assert [federation.a.accept_charter(signed) for _ in range(2)] == [True, False]
    assert federation.a.charter().charter.types == ("DRUG", "DOSE", "TEST")


def test_an_older_charter_is_refused(federation):
    older = federation.steward.current().signed
    federation.steward.revoke(["b"])
    federation.spread(federation.a)
    assert_refused(federation.a, older, "older")


def test_a_forked_charter_is_refused_at_the_same_version_and_later(federation, tmp_path):
    twin = Steward(shutil.copytree(federation.steward.folder, tmp_path / "twin"))
    federation.steward.revoke(["b"])
    federation.spread(federation.a)
    for name in ("DOSE", "TEST"):
        twin.add_types([name])
        assert_refused(federation.a, twin.current().signed, "forked")


def test_another_stewards_charter_is_refused_even_as_a_welcome(federation, strangers):
    strangers.steward.renew([federation.a.request], new_signing_key=True)
    assert_refused(federation.a, strangers.steward.current().signed, "foreign")
    with refused("foreign"):
        federation.a.join(strangers.steward.welcome("a"))


def test_an_aggregator_cannot_add_a_site_or_loosen_the_floor(federation):
    held = federation.steward.current()
    charter = held.charter
    loosened = held.signed.replace(b'"max_colluders":1', b'"max_colluders":0')
    assert_refused(federation.a, loosened, "bad_signature")
    later = {"version": charter.version + 1, "history": (*charter.history, held.digest)}
    assert_refused(federation.a, signed_with(federation.hub, charter, **later), "bad_signature")
    own = charter.steward_keys[1].model_copy(update={"signing_key": federation.hub.public_key})
    lineage = (*charter.steward_keys, own, own)
    assert_refused(federation.a, signed_with(federation.hub, charter, steward_keys=lineage), "bad_signature")


def test_an_expired_charter_stops_work_but_not_its_renewal(federation):
    held = federation.steward.current()
    charter = held.charter
    expired = signed_with(
        steward_key(federation),
        charter,
        version=charter.version + 1,
        history=(*charter.history, held.digest),
        expires=charter.expires - timedelta(days=366),
    )
    assert_refused(federation.a, expired, "expired")
    for folder in (federation.a.folder, federation.steward.folder):
        (folder / "charter.txt").write_bytes(SignedCharter.parse(expired, place="test").file_content)
    with refused("expired"):
        federation.a.charter()
    with refused("expired"):
        federation.steward.add_types(["DOSE"])
    assert federation.a.tls().certificate == charter.member("a").certificate.encode()
    federation.steward.renew(days=30)
    federation.spread(federation.a)
    assert federation.a.charter().charter.members == charter.members


def test_extending_issues_again_the_certificates_that_would_run_out(federation, monkeypatch):
    later = steward._now() + timedelta(days=4 * 365 + 10)
    monkeypatch.setattr(steward, "_now", lambda: later)
    charter = federation.steward.renew()
    assert min(certificates.expiry(member.certificate) for member in charter.members) > charter.expires


def test_a_revoked_site_learns_that_it_is_out(federation):
    federation.steward.revoke(["a"])
    federation.spread(federation.a)
    with refused("not_a_member"):
        federation.a.charter()


def test_renewing_one_member_leaves_the_others_alone(federation):
    before = federation.steward.current().charter
    federation.a.renew()
    assert federation.a.tls().certificate == before.member("a").certificate.encode()
    after = federation.steward.renew([federation.a.request])
    assert [member.name for member in after.members if member not in before.members] == ["a"]
    assert after.sites == before.sites


def test_a_request_in_a_members_name_does_not_take_its_place(federation, strangers):
    held = federation.steward.current()
    with pytest.raises(FinerError, match="already a member"):
        federation.steward.admit([strangers.a.request])
    with pytest.raises(FinerError, match="not signed by the key on record"):
        federation.steward.renew([strangers.a.request])
    assert federation.steward.current() == held


def test_one_key_or_role_is_not_admitted_twice(federation, strangers):
    for request, problem in [
        (federation.a.request.model_copy(update={"name": "twin"}), "same name or key"),
        (strangers.a.request.model_copy(update={"name": "A"}), "same name or key"),
        (strangers.hub.request.model_copy(update={"name": "second"}), "one aggregator"),
    ]:
        with pytest.raises(FinerError, match=problem):
            federation.steward.admit([request])


def test_the_successor_takes_over_from_a_lost_key(federation, tmp_path):
    before = federation.steward.current().charter
    federation.steward.key_file(1).unlink()
    federation.steward.rotate(federation.steward.key_file(2).rename(tmp_path / "safe.key"))
    federation.steward.rotate()
    federation.spread(federation.a)
    after = federation.a.charter().charter
    assert (after.federation, after.generation) == (before.federation, 3)
    assert [member.name for member in after.members if member not in before.members] == ["hub"]


def test_the_successor_overrules_a_stolen_key_for_good(federation, tmp_path):
    thief = Steward(shutil.copytree(federation.steward.folder, tmp_path / "thief"))
    thief.key_file(2).unlink()
    for name in ("X", "Y", "Z"):
        thief.add_types([name])
    federation.a.accept_charter(thief.current().signed)
    federation.steward.rotate()
    federation.spread(federation.a)
    assert federation.a.charter().charter.types == ("DRUG",)
    assert_refused(federation.a, thief.current().signed, "older")


def test_a_stolen_key_cannot_name_another_successor(federation):
    charter, stolen = federation.steward.current().charter, Keys.load(federation.steward.key_file(1))
    heir = Keys()
    lineage = (
        charter.steward_keys[0],
        steward._steward_key(heir, stolen),
        steward._steward_key(Keys(), heir),
    )
    assert_refused(federation.a, signed_with(heir.signing, charter, steward_keys=lineage), "foreign")


def test_joining_checks_the_fingerprint_and_the_keys(federation, strangers, tmp_path):
    site = Identity.create(tmp_path / "c", "c", "site")
    strangers.admit("c")
    with refused("not_a_member"):
        site.join(strangers.steward.welcome("c"))
    charter = federation.steward.admit([site.request])
    with refused("foreign"):
        site.join(federation.steward.welcome("c"), fingerprint=strangers.a.charter().charter.fingerprint)
    with pytest.raises(FinerError, match="has not joined"):
        site.accept_charter(federation.steward.current().signed)
    site.join(federation.steward.welcome("c"), fingerprint=charter.fingerprint.upper().replace("-", " "))
    assert site.charter().charter == charter


def test_private_keys_stay_private_and_are_never_replaced(federation):
    holders = [path for path in federation.folder.rglob("*.*") if b"PRIVATE KEY" in path.read_bytes()]
    assert len(holders) == 5
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in holders} == {(".key", 0o600)}
    with pytest.raises(FinerError, match="already holds"):
        Identity.create(federation.a.folder, "a", "site")


@pytest.mark.parametrize(
    ("name", "role", "hosts"),
    [
        ("../a", "site", []),
        ("a\n", "site", []),
        ("St Mary's", "site", []),
        ("a", "site", ["localhost"]),
        ("hub", "aggregator", []),
        ("hub", "aggregator", ["hub.example.org:443"]),
        ("hub", "aggregator", ["*.example.org"]),
        ("hub", "aggregator", ["10.0.0.300"]),
    ],
)
def test_a_bad_name_or_host_makes_no_identity(tmp_path, name, role, hosts):
    with pytest.raises(FinerError, match="cannot make this identity"):
        Identity.create(tmp_path / "identity", name, role, hosts)
    assert not list(tmp_path.iterdir())


def test_a_signature_serves_one_purpose(federation):
    key, signature = federation.a.public_key, federation.a.sign("model", b"data")
    assert verify(key, "model", b"data", signature)
    assert not verify(key, "audit", b"data", signature)
    assert not verify(key, "mode", b"ldata", signature)
