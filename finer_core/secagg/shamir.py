"""Threshold sharing of 32-byte secrets, as bytes: the library's share objects print their values."""

from collections.abc import Iterable

import shamirs

PRIME = 2**256 + 297  # the first above every secret
SECRET_BYTES = 32
SHARE_BYTES = 33


def split(secret: bytes, *, holders: int, threshold: int) -> list[bytes]:
    """Split `secret` into shares for places 1 to `holders`, any `threshold` of which rebuild it."""
    shares = shamirs.shares(int.from_bytes(secret), quantity=holders, modulus=PRIME, threshold=threshold)
    return [share.value.to_bytes(SHARE_BYTES) for share in shares]


def combine(shares: Iterable[tuple[int, bytes]]) -> bytes:
    """Rebuild a secret from (place, share) pairs. Wrong shares give a wrong one: check its commitment."""
    points = [shamirs.share(place, int.from_bytes(share) % PRIME, PRIME) for place, share in shares]
    return int(shamirs.interpolate(points)).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]
