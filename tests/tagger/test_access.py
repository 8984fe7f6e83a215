from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc import StatusCode

from benchmarks.tagbench.process import running_tagger
from finer.client import Client, TaggingError
from finer.tagger.settings import TaggerSettings
from finer.tagger.tls import server_credentials
from finer_core.errors import FinerError
from tests.tagger.calls import SMALL, found

PEM = serialization.Encoding.PEM


def certify(folder, name, issuer=None, *, days=1):
    """Write NAME.pem and NAME.key. Without an issuer it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    names = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName(f"{name}.test")]
    certificate = (
        x509.CertificateBuilder(
            issuer_name, subject, key.public_key(), 1, now - timedelta(2), now + timedelta(days)
        )
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(PEM))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    authority = certify(folder, "ca")
    for name in ("tagger", "ward", "lab", "kiosk"):
        certify(folder, name, authority)
    certify(folder, "expired", authority, days=-1)
    certify(folder, "stranger", certify(folder, "other-ca"))
    return folder


def tls_flags(folder):
    return *SMALL[1:], "--tls-cert", folder / "tagger.pem", "--tls-key", folder / "tagger.key"


@pytest.fixture(scope="module")
def tagger(release, pki):
    allowed = ("--allow", "ward", "--allow", "lab.test", "--allow", "stranger", "--allow", "expired")
    with running_tagger(release.folder, *tls_flags(pki), "--client-ca", pki / "ca.pem", *allowed) as running:
        yield running


def caller(tagger, pki, name=None):
    own = {"cert": pki / f"{name}.pem", "key": pki / f"{name}.key"} if name else {}
    return Client(tagger.address, ca=pki / "ca.pem", retries=0, **own)


def code(call):
    with pytest.raises(TaggingError) as caught:
        call()
    return caught.value.code


@pytest.mark.parametrize("name", ["ward", "lab"])
def test_a_listed_caller_is_served_and_logged_by_name(tagger, pki, name):
    with caller(tagger, pki, name) as client:
        assert found(client.tag("Quorn")) == [("NAME", "Quorn")]
    assert tagger.events("request")[-1]["caller"] == name


def test_an_unlisted_caller_is_denied_every_method(tagger, pki):
    with caller(tagger, pki, "kiosk") as client:
        calls = (lambda: client.tag("Quorn"), lambda: list(client.tag_stream(["Quorn"])), client.get_model)
        assert {code(call) for call in calls} == {StatusCode.PERMISSION_DENIED}


@pytest.mark.parametrize("name", [None, "stranger", "expired"])
def test_a_caller_without_a_valid_certificate_cannot_connect(tagger, pki, name):
    with caller(tagger, pki, name) as client:
        assert code(client.get_model) == StatusCode.UNAVAILABLE


def test_a_tls_port_takes_no_plaintext(tagger):
    with Client(tagger.address, insecure=True, retries=0) as client:
        assert code(client.get_model) == StatusCode.UNAVAILABLE


def test_a_renewed_certificate_is_used_without_a_restart_and_a_broken_one_is_not(release, tmp_path):
    certify(tmp_path, "tagger", certify(tmp_path, "ca"))
    with running_tagger(release.folder, *tls_flags(tmp_path)) as tagger:
        (tmp_path / "tagger.key").write_text("half written")
        with caller(tagger, tmp_path) as client:
            assert client.get_model().version == "1"
        expiry = tagger.metric("certificate_expiry_timestamp_seconds")
        certify(tmp_path, "tagger", certify(tmp_path, "ca"), days=30)
        with caller(tagger, tmp_path) as client:
            assert client.get_model().version == "1"
        assert tagger.metric("certificate_expiry_timestamp_seconds") > expiry


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "or --insecure"),
        ({"insecure": True, "client_ca": "ca.pem"}, "cannot be combined"),
        ({"tls_cert": "tagger.pem", "tls_key": "tagger.key", "allow": ["ward"]}, "needs --client-ca"),
        ({"tls_cert": "tagger.pem", "tls_key": "ward.key"}, "not a PEM certificate and its unencrypted key"),
        ({"tls_cert": "absent.pem", "tls_key": "tagger.key"}, "No such file"),
        ({"tls_cert": "expired.pem", "tls_key": "expired.key"}, "expired on"),
        (
            {"tls_cert": "tagger.pem", "tls_key": "tagger.key", "client_ca": "ca.key"},
            "holds no PEM certificate",
        ),
    ],
)
def test_settings_that_protect_less_than_they_seem_to_are_refused(pki, monkeypatch, settings, message):
    monkeypatch.chdir(pki)
    with pytest.raises(FinerError, match=message):
        server_credentials(TaggerSettings(**settings))


def test_plaintext_binds_loopback_when_no_host_is_given_and_never_shares_a_port(release):
    with running_tagger(release.folder, *SMALL, "--listen", ":0") as first:
        assert first.address.startswith("127.0.0.1:")
        with (
            pytest.raises(RuntimeError, match="the port is taken"),
            running_tagger(release.folder, *SMALL, "--listen", first.address),
        ):
            pass
