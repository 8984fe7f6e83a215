"""Ed25519 signatures that name their purpose, so that one made for one job is worthless for any other."""

from typing import Annotated, Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field

PublicKey = Annotated[bytes, Field(min_length=32, max_length=32)]


class Signer(Protocol):
    """Anything that signs with an Ed25519 key, such as a `SigningKey` or a member's identity."""

    def sign(self, domain: str, data: bytes) -> bytes:
        """Return a 64-byte signature of `data` that verifies only for the purpose `domain`."""


class SigningKey:
    """An Ed25519 private key, with its 32 raw public bytes in `public`."""

    def __init__(self, private: Ed25519PrivateKey | None = None) -> None:
        """Wrap `private`, or make a new key."""
        self.private = private or Ed25519PrivateKey.generate()
        self.public = self.private.public_key().public_bytes_raw()

    def sign(self, domain: str, data: bytes) -> bytes:
        """Return a 64-byte signature of `data` that verifies only for the purpose `domain`."""
        return self.private.sign(_message(domain, data))


def verify(public_key: bytes, domain: str, data: bytes, signature: bytes) -> bool:
    """Return whether `signature` is this key's on `data` for `domain`. Malformed input gives False."""
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, _message(domain, data))
    except (InvalidSignature, ValueError):
        return False
    return True


def _message(domain: str, data: bytes) -> bytes:
    name = domain.encode()
    return b"finer signature 1\0" + len(name).to_bytes(2, "big") + name + data
