"""A place to keep an archive's files while they are read: going back in a .tar.gz would unpack it again."""

import gzip
import os
import secrets
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, cast

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_CHUNK = 1 << 16


class Spool:
    """Keeps streams in `file`, compressed, and encrypted under keys that are never saved."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def keep(self, read: Callable[[int], bytes]) -> Callable[[], IO[bytes]]:
        """Take a stream to its end, and return what opens it again."""
        key, start = secrets.token_bytes(32), self._file.seek(0, os.SEEK_END)
        packer, encryptor = zlib.compressobj(1, wbits=31), _cipher(key).encryptor()
        while chunk := read(_CHUNK):
            self._file.write(encryptor.update(packer.compress(chunk)))
        self._file.write(encryptor.update(packer.flush()))
        return partial(_open, self._file, key, start, self._file.tell())


class _Kept:
    """As much of a file as gzip needs: it reads on, or goes back to the start."""

    def __init__(self, file: IO[bytes], key: bytes, start: int, end: int) -> None:
        self._file, self._key, self._start, self._end = file, key, start, end
        self.seek(0)

    def seek(self, offset: int) -> None:
        self._at, self._decryptor = self._start, _cipher(self._key).decryptor()
        self.read(offset)

    def read(self, size: int) -> bytes:
        self._file.seek(self._at)
        data = self._file.read(min(size, self._end - self._at))
        self._at += len(data)
        return self._decryptor.update(data)


def _open(file: IO[bytes], key: bytes, start: int, end: int) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile(fileobj=_Kept(file, key, start, end), mode="rb"))


def _cipher(key: bytes) -> Cipher[modes.CTR]:
    # Each key encrypts one stream, so the counter may always start at zero.
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16)))
