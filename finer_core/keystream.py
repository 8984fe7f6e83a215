"""The AES-256-CTR keystream of a key, from counter 0, by whichever of OpenSSL's routines is faster here.

GCM under a nonce of zeros encrypts with that very stream from its third block on (NIST SP 800-38D, section
7.1). Some builds of OpenSSL use a processor's widest AES instructions for GCM alone. Its tag is never made.
"""

import time
from functools import cache

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

MOST_BYTES = 1 << 17
"""In one read. The zeros, the keystream and what it is added to, at this size each, stay in an L2 cache."""

_ZEROS = memoryview(bytes(MOST_BYTES))
_BEFORE_GCM = 32


def read_buffer() -> NDArray[np.uint8]:
    """Return a buffer for `Keystream.read`, with the room for one more AES block that the library wants."""
    return np.empty(MOST_BYTES + 16, np.uint8)


class Keystream:
    """One key's stream. A key must serve only one, since the counter starts at zero."""

    def __init__(self, key: bytes, *, through_gcm: bool | None = None) -> None:
        self._cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()
        self._first = b""
        if _gcm_is_faster() if through_gcm is None else through_gcm:
            self._first = self._cipher.update(bytes(_BEFORE_GCM))
            self._cipher = Cipher(algorithms.AES256(key), modes.GCM(bytes(12))).encryptor()

    def read(self, size: int, buffer: memoryview) -> None:
        """Write the next `size` bytes, at most MOST_BYTES, to the start of a `read_buffer`'s data."""
        if self._first:
            taken, self._first = self._first[:size], self._first[size:]
            buffer[: len(taken)] = taken
            size, buffer = size - len(taken), buffer[len(taken) :]
        self._cipher.update_into(_ZEROS[:size], buffer)


@cache
def _gcm_is_faster() -> bool:
    """Time both routines, for under a millisecond in all."""
    buffer = read_buffer().data

    def seconds(stream: Keystream) -> float:
        started = time.perf_counter()
        stream.read(MOST_BYTES, buffer)
        return time.perf_counter() - started

    plain, gcm = (Keystream(bytes(32), through_gcm=choice) for choice in (False, True))
    return min(seconds(gcm) for _ in range(5)) < min(seconds(plain) for _ in range(5))
