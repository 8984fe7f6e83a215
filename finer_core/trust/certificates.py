"""X.509 for mutual TLS, with the steward as the authority. The charter, not a certificate, says who is in."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from finer_core.trust.keys import Keys, fingerprint, tls_key_bytes, tls_public_key
from finer_core.trust.members import Profile

LIFETIME = timedelta(days=5 * 365)

_CLOCK_SKEW = timedelta(days=1)
_NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280, 4.1.2.5


def authority(steward: Keys, *, now: datetime) -> str:
    """Return a self-signed PEM root certificate for a steward's key. It never expires."""
    builder = _start(steward, _authority_name(steward), steward.tls.public_key(), now, _NO_EXPIRY, ca=True)
    return builder.sign(steward.tls, SHA256()).public_bytes(Encoding.PEM).decode()


def issue(steward: Keys, member: Profile, *, now: datetime) -> str:
    """Return a member's PEM certificate, valid for LIFETIME from `now`.

    A site's is good for a client only, and the aggregator's for a server only.
    """
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, member.role),
            x509.NameAttribute(NameOID.COMMON_NAME, member.name),
        ]
    )
    builder = _start(steward, subject, tls_public_key(member.tls_key), now, now + LIFETIME, ca=False)
    if member.role == "aggregator":
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, member.hosts)), critical=False)
    usage = ExtendedKeyUsageOID.CLIENT_AUTH if member.role == "site" else ExtendedKeyUsageOID.SERVER_AUTH
    builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
    return builder.sign(steward.tls, SHA256()).public_bytes(Encoding.PEM).decode()


def expiry(certificate: str) -> datetime:
    """Return when a PEM certificate expires, in UTC."""
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def key_of(certificate: bytes) -> bytes | None:
    """Return the TLS key in a PEM certificate as a charter lists it, or None if it holds no such key."""
    try:
        key = x509.load_pem_x509_certificate(certificate).public_key()
    except ValueError:
        return None
    return tls_key_bytes(key) if isinstance(key, ec.EllipticCurvePublicKey) else None


def _start(
    steward: Keys,
    subject: x509.Name,
    key: ec.EllipticCurvePublicKey,
    now: datetime,
    until: datetime,
    *,
    ca: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not ca,
        key_cert_sign=ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(steward.tls.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_authority_name(steward))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(issuer, critical=False)
    )


def _authority_name(steward: Keys) -> x509.Name:
    name = f"FINER steward {fingerprint(steward.tls_public)}"
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
