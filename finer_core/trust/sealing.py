"""Encryption at rest with AES-256-GCM, under a key file that is kept outside the data directory.

An envelope is `FSE`, a version byte, the key's 8-byte id, a 12-byte nonce, then the ciphertext and its tag.
The key file lists every key that may still be needed, so rotating changes neither format.
"""

import hmac
import secrets
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from finer_core.errors import FinerError
from finer_core.files import locked, write_atomic
from finer_core.records import Record
from finer_core.trust.armor import read_text_file

_MAGIC = b"FSE\x01"
_HEADER = len(_MAGIC) + 8
_BODY = _HEADER + 12
_TAG = 16
OVERHEAD = _BODY + _TAG
"""The bytes that sealing adds to data of any length."""

_Key = Annotated[bytes, Field(min_length=32, max_length=32)]


class SealingError(FinerError):
    """The key is missing or wrong, or the sealed data was changed."""


class SealingKeys(Record):
    """The content of a sealing key file: the AES keys, and the fingerprint key, which never rotates."""

    format: Literal[1] = 1
    fingerprint_key: _Key = Field(repr=False)
    keys: tuple[_Key, ...] = Field(min_length=1, repr=False)  # oldest first; the last one seals


class Sealer:
    """Seals and opens data under the keys in one file, and follows that file when they rotate."""

    def __init__(self, key_file: Path) -> None:
        self.key_file = key_file
        self._stamp: tuple[int, int, int] | None = None
        self._refresh()

    @classmethod
    def create(cls, key_file: Path, *, data_dir: Path | None = None) -> Self:
        """Make a new key file. An existing one is never replaced, since its data would be lost."""
        _check_apart(key_file, data_dir)
        key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(_lock_of(key_file)):
            if key_file.exists():
                raise SealingError(f"{key_file}: a file is already there. Choose another path for a new key.")
            keys = SealingKeys(fingerprint_key=secrets.token_bytes(32), keys=(secrets.token_bytes(32),))
            write_atomic(key_file, keys.encode() + b"\n", private=True)
        return cls(key_file)

    @classmethod
    def load(cls, key_file: Path, *, data_dir: Path | None = None) -> Self:
        """Open an existing key file. Raises SealingError if it is unreadable, or inside `data_dir`."""
        _check_apart(key_file, data_dir)
        return cls(key_file)

    def seal(self, data: bytes, *, context: bytes) -> bytes:
        """Encrypt `data`. `context` says what it is and where it belongs; opening needs the same one."""
        self._refresh()
        header, cipher = list(self._ciphers.items())[-1]
        nonce = secrets.token_bytes(_BODY - _HEADER)
        return header + nonce + cipher.encrypt(nonce, data, header + context)

    def open(self, data: bytes, *, context: bytes) -> bytes:
        """Decrypt what `seal` gave. Raises SealingError on a wrong key or `context`, or changed data."""
        header = data[:_HEADER]
        if not (key := key_id(data)):
            raise SealingError(
                "stored data is not in a sealed form that this release knows: it is damaged, or from a newer "
                "release. Restore it from a backup, or upgrade FINER."
            )
        if header not in self._ciphers and not self.holds(key):
            raise SealingError(
                f"{self.key_file}: wrong key. The data was sealed under key {key}, "
                "which this file does not hold. Use the key file that belongs to this data."
            )
        try:
            return self._ciphers[header].decrypt(data[_HEADER:_BODY], data[_BODY:], header + context)
        except InvalidTag:
            raise SealingError(
                "sealed data has been changed or moved since it was written. Restore it from a backup."
            ) from None

    def holds(self, key: str) -> bool:
        """Return whether the key file has the key with this `key_id`."""
        self._refresh()
        return any(header[len(_MAGIC) :].hex() == key for header in self._ciphers)

    def fingerprint(self, data: bytes, *, purpose: str) -> bytes:
        """Return a 32-byte keyed hash that stays the same across rotations and differs between purposes."""
        return hmac.digest(
            hmac.digest(self._keys.fingerprint_key, purpose.encode(), "sha256"), data, "sha256"
        )

    def rotate(self) -> None:
        """Seal under a new key from now on. Older data still opens until `retire_old_keys`."""
        with locked(_lock_of(self.key_file)):
            self._refresh()
            self._store((*self._keys.keys, secrets.token_bytes(32)))

    def is_current(self, data: bytes) -> bool:
        """Return whether sealed `data` is under the newest key. If not, open it and seal it again."""
        self._refresh()
        return data[:_HEADER] == list(self._ciphers)[-1]

    def retire_old_keys(self) -> None:
        """Forget all but the newest key. Whatever has not been sealed again, backups too, is lost."""
        with locked(_lock_of(self.key_file)):
            self._refresh()
            self._store(self._keys.keys[-1:])

    def _store(self, keys: tuple[bytes, ...]) -> None:
        record = SealingKeys(fingerprint_key=self._keys.fingerprint_key, keys=keys)
        write_atomic(self.key_file.resolve(), record.encode() + b"\n", private=True)
        self._stamp = None
        self._refresh()

    def _refresh(self) -> None:
        try:
            status = self.key_file.stat()
        except OSError as error:
            raise SealingError(
                f"{self.key_file}: cannot read the sealing key ({error.strerror}). Sealed data cannot be "
                "opened without it: mount the file, or restore it from its backup."
            ) from None
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if stamp == self._stamp:
            return
        try:
            self._keys = SealingKeys.decode(read_text_file(self.key_file), place=self.key_file)
        except FinerError as error:
            raise SealingError(str(error)) from None
        self._ciphers = {
            _MAGIC + hmac.digest(key, b"finer sealing key id", "sha256")[:8]: AESGCM(key)
            for key in self._keys.keys
        }
        self._stamp = stamp


def key_id(data: bytes) -> str | None:
    """Return the id, in hex, of the key that sealed `data`, or None if it is not in the sealed form."""
    return data[len(_MAGIC) : _HEADER].hex() if len(data) >= OVERHEAD and data.startswith(_MAGIC) else None


def _lock_of(key_file: Path) -> Path:
    return key_file.with_name(f".{key_file.name}.lock")


def _check_apart(key_file: Path, data_dir: Path | None) -> None:
    if data_dir is not None and key_file.resolve().is_relative_to(data_dir.resolve()):
        raise SealingError(
            f"{key_file}: the sealing key is inside {data_dir}, so every copy of the data would carry its "
            "key. Keep it somewhere else."
        )
