"""The keys of one sum: each is HKDF-SHA256 of a secret, bound to the parameters, key list and purpose."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from finer_core.secagg.errors import ProtocolViolation, Reason
from finer_core.secagg.masks import Mask
from finer_core.secagg.parameters import Roster, digest

# A channel key serves one direction of one attempt, and encrypts one message.
CHANNEL_NONCE = bytes(12)


def agree(private: X25519PrivateKey, public: bytes, *, owner: str) -> bytes:
    """Return the X25519 shared secret. Raises ProtocolViolation, naming `owner`, if `public` is unusable."""
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:  # the wrong length, or a point of low order, whose shared secret anyone knows
        raise ProtocolViolation(Reason.BAD_KEY, f"{owner} advertised an unusable key", owner) from None


def channel(roster: Roster, secret: bytes, *, sender: str, recipient: str) -> AESGCM:
    """Return the cipher for the one message of shares that `sender` sends to `recipient`."""
    return AESGCM(_derive(roster, secret, "channel", sender, recipient))


def own_mask(roster: Roster, site: str, seed: bytes) -> Mask:
    """Return the mask from a site's own seed, which hides its input even if its pair masks are rebuilt."""
    return Mask(_derive(roster, seed, "own mask", site), negative=False)


def pair_mask(roster: Roster, secret: bytes, *, site: str, peer: str) -> Mask:
    """Return the mask that `site` adds on account of `peer`, which adds the opposite."""
    return Mask(_derive(roster, secret, "pair mask", *sorted((site, peer))), negative=site > peer)


def _derive(roster: Roster, secret: bytes, *purpose: str) -> bytes:
    return HKDF(SHA256(), length=32, salt=roster.context, info=digest(*purpose)).derive(secret)
