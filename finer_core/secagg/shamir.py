"""Threshold sharing of 32-byte secrets, as bytes: the library's share objects print their values."""

import math
from collections.abc import Sequence

import shamirs

PRIME = 2**256 + 297  # the first above every secret
SECRET_BYTES = 32
SHARE_BYTES = 33


def split(secret: bytes, *, holders: int, threshold: int) -> list[bytes]:
    """The shares for places 1 to `holders`."""
    shares = shamirs.shares(int.from_bytes(secret), quantity=holders, modulus=PRIME, threshold=threshold)
    return [share.value.to_bytes(SHARE_BYTES) for share in shares]


class Combiner:
    """Rebuilds many secrets from the same holders.

    `shamirs.interpolate` would work out the Lagrange weights again for each secret, with a modular power for
    every pair of holders.
    """

    def __init__(self, places: Sequence[int]) -> None:
        self._weights = [
            math.prod(other for other in places if other != place)
            * pow(math.prod(other - place for other in places if other != place), -1, PRIME)
            % PRIME
            for place in places
        ]

    def combine(self, shares: Sequence[bytes]) -> bytes:
        """The secret. Wrong shares give a wrong one, so check it against its commitment."""
        terms = (weight * int.from_bytes(share) for weight, share in zip(self._weights, shares, strict=True))
        return (sum(terms) % PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]
