"""A party's private keys: Ed25519 to sign, and P-256 for TLS, since gRPC's TLS does not offer Ed25519."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from finer_core.errors import FinerError
from finer_core.files import write_atomic
from finer_core.trust.armor import read_text_file
from finer_core.trust.signatures import SigningKey

_PEM = re.compile(rb"-----BEGIN PRIVATE KEY-----[^-]+-----END PRIVATE KEY-----")


@dataclass(frozen=True)
class Keys:
    """A party's signing key and TLS key. Either is generated if it is not given."""

    signing: SigningKey = field(default_factory=SigningKey)
    tls: ec.EllipticCurvePrivateKey = field(default_factory=lambda: ec.generate_private_key(ec.SECP256R1()))

    @property
    def tls_public(self) -> bytes:
        """The public TLS key, as a charter lists it."""
        return tls_key_bytes(self.tls.public_key())

    def save(self, path: Path) -> None:
        """Write both keys, as unencrypted PEM, to a file that only its owner can read."""
        write_atomic(path, private_pem(self.signing.private) + private_pem(self.tls), private=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote. Raises FinerError if it does not hold the two keys."""
        blocks = _PEM.findall(read_text_file(path))
        with suppress(ValueError, UnsupportedAlgorithm):
            signing, tls = (serialization.load_pem_private_key(block, None) for block in blocks)
            if isinstance(signing, Ed25519PrivateKey) and isinstance(tls, ec.EllipticCurvePrivateKey):
                return cls(SigningKey(signing), tls)
        raise FinerError(f"{path}: not a FINER key file, or damaged. Restore it from its backup.")


def private_pem(key: Ed25519PrivateKey | ec.EllipticCurvePrivateKey) -> bytes:
    """Return a private key as unencrypted PKCS #8 PEM."""
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def tls_key_bytes(key: ec.EllipticCurvePublicKey) -> bytes:
    """Encode a public TLS key as a compressed X9.62 point, the form that a charter lists."""
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint)


def tls_public_key(data: bytes) -> ec.EllipticCurvePublicKey:
    """Decode an X9.62 point on P-256. Raises ValueError if it is not one."""
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), data)


def fingerprint(data: bytes) -> str:
    """Return 128 bits of a hash of `data`, in hex groups to be read out over the telephone."""
    return hashlib.sha256(b"finer fingerprint\0" + data).digest()[:16].hex("-", 2)
