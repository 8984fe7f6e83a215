"""Crash-safe writes, hashes of files, and locks between processes."""

import errno
import fcntl
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from finer_core.errors import FinerError

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL = ".partial-"


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder; it becomes `target` whole and durably, or not at all.

    A file replaces an existing `target`. A folder needs `target` to be absent or empty.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{_PARTIAL}{secrets.token_hex(6)}-{target.name}")
    try:
        with writing(target):
            yield partial
            for path in [*partial.rglob("*"), partial]:
                _sync(path)
            partial.replace(target)
            _sync(target.parent)
    finally:
        _remove(partial)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in a lack of space, which the system reports from a write or a sync without any path."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE and not error.filename:
            error.filename = str(path)
        raise


def resumable_path(folder: Path, name: str) -> Path:
    """Return where in `folder` to make `name` over several tries, and delete the folder's other partials."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{_PARTIAL}{name}"
    for path in set(folder.glob(f"{_PARTIAL}*")) - {partial}:
        _remove(path)
    return partial


def is_resumable(folder: Path, name: str) -> bool:
    """Return whether an earlier try left something at the `resumable_path` of `name`."""
    return (folder / f"{_PARTIAL}{name}").exists()


def write_atomic(target: Path, data: bytes, *, private: bool = False) -> None:
    """Replace `target` with `data`. A private file is never readable by other users, even briefly."""
    with atomic_path(target) as partial:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o644)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_partials(folder: Path) -> None:
    """Delete what a killed writer left in `folder`. The caller must be the folder's only writer."""
    for path in folder.glob(f"{_PARTIAL}*"):
        _remove(path)


@contextmanager
def locked(path: Path, *, busy: str | None = None) -> Iterator[None]:
    """Hold an exclusive lock. With `busy`, fail with that message instead of waiting for its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        if busy is None:
            fcntl.flock(file, fcntl.LOCK_EX)
        elif not _try_lock(file, fcntl.LOCK_EX):
            time.sleep(0.2)  # `is_locked` holds the lock for an instant
            if not _try_lock(file, fcntl.LOCK_EX):
                raise FinerError(busy)
        yield


@contextmanager
def work_folder(path: Path, *, busy: str | None = None) -> Iterator[Path]:
    """Yield `path` as an empty private folder, `locked` against other users of it, and remove it afterwards.

    What a killed process left there goes first.
    """
    with locked(path.with_name(f"{path.name}.lock"), busy=busy):
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(mode=0o700)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def is_locked(path: Path) -> bool:
    """Return whether anyone holds the lock at `path`, without waiting or creating the file."""
    try:
        with path.open("rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def cache_folder(name: str) -> Path:
    """Return a folder under $XDG_CACHE_HOME/finer, for what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "finer", name)
