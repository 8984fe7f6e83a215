"""A member's backup: one tar file, whose first entry lists the size and hash of every other."""

import hashlib
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import AwareDatetime

from finer.runtime.member import MemberDirectory
from finer_core.errors import FinerError
from finer_core.files import atomic_path, locked, write_atomic
from finer_core.records import Record
from finer_core.trust.members import Role

_MANIFEST = "backup.json"
_STAMP = "last-backup.json"
_MAX_MANIFEST_BYTES = 16 << 20
_PLAIN_PATH = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
_KINDS: dict[Role, str] = {"site": "a node", "aggregator": "an aggregator"}


class BackupEntry(Record):
    """The size in bytes and the hash of one file in a backup."""

    size: int
    sha256: str


class BackupManifest(Record):
    """The contents of backup.json: whose backup it is, when it was made, and every file in it."""

    format: Literal[1] = 1
    role: Role
    name: str
    federation: str
    created: AwareDatetime
    files: dict[str, BackupEntry]


class _Stamp(Record):
    format: Literal[1] = 1
    created: AwareDatetime


def write_backup(target: Path, home: MemberDirectory, files: Mapping[str, Path]) -> BackupManifest:
    """Archive `files` under their names, with the member's identity, settings and audit log.

    A file may be replaced, deleted or appended to meanwhile, but not rewritten in place.
    """
    if target.exists():
        raise FinerError(f"{target}: exists already, and is kept. Give the backup another name.")
    if home.folder.resolve() in target.resolve().parents:
        raise FinerError(f"{target}: lies inside the folder that it would back up. Choose a place outside.")
    with ExitStack() as stack:
        with locked(home.identity.folder / ".lock"):
            own = [*home.identity.folder.glob("[!.]*"), home.settings_file, *home.folder.glob("audit.log")]
            paths = {path.relative_to(home.folder).as_posix(): path for path in own} | dict(files)
            opened = {name: stack.enter_context(path.open("rb")) for name, path in sorted(paths.items())}
        manifest = BackupManifest(
            role=home.identity.role,
            name=home.identity.name,
            federation=home.charter.federation,
            created=datetime.now(UTC),
            files={name: _copy(file, None) for name, file in opened.items()},
        )
        with atomic_path(target) as partial:
            with _create(partial) as output, tarfile.open(fileobj=output, mode="w") as archive:
                listing = manifest.encode()
                _add(archive, _MANIFEST, io.BytesIO(listing), len(listing), manifest)
                for name, file in opened.items():
                    _add(archive, name, file, manifest.files[name].size, manifest)
            _unpack(partial, None)
    write_atomic(home.folder / _STAMP, _Stamp(created=manifest.created).encode())
    return manifest


def verify_backup(source: Path) -> BackupManifest:
    """Check every file of a backup, and return its manifest. Raises FinerError if it is damaged."""
    return _unpack(source, None)


@contextmanager
def restoring(source: Path, folder: Path, *, role: Role) -> Iterator[tuple[Path, BackupManifest]]:
    """Yield the unpacked backup, which moves into `folder` when the block ends without an error.

    `folder` may be a mount point, so it is filled rather than replaced. No command takes it for a member's
    folder until its settings file is there, and that moves last.
    """
    if folder.exists() and (not folder.is_dir() or {p.name for p in folder.iterdir()} - {"lost+found"}):
        raise FinerError(
            f"{folder}: is not empty, and nothing in it was changed. Move it aside, or restore to a new one."
        )
    if (found := verify_backup(source).role) != role:
        raise FinerError(f"{source}: is the backup of {_KINDS[found]}, not of {_KINDS[role]}.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(PermissionError):  # a volume that belongs to another user
        folder.chmod(0o700)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        manifest = _unpack(source, partial := Path(name))
        write_atomic(partial / _STAMP, _Stamp(created=manifest.created).encode())
        yield partial, manifest
        for path in sorted(partial.iterdir(), key=lambda path: path.suffix == ".toml"):
            path.rename(folder / path.name)


def last_backup(folder: Path) -> float:
    """Return when the newest backup of `folder` was made, in seconds since 1970, or 0 for never."""
    with suppress(OSError, FinerError):
        return _Stamp.read(folder / _STAMP).created.timestamp()
    return 0


def _add(archive: tarfile.TarFile, name: str, file: IO[bytes], size: int, manifest: BackupManifest) -> None:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.mtime = size, 0o600, int(manifest.created.timestamp())
    file.seek(0)
    archive.addfile(info, file)


def _unpack(source: Path, folder: Path | None) -> BackupManifest:
    """Check every file, and write it under `folder` if given. Names come from the manifest, never links."""

    def damaged(how: str) -> FinerError:
        return FinerError(f"{source}: not a whole FINER backup ({how}). Copy it again, or use another.")

    if source.is_dir():
        raise FinerError(f"{source}: is a folder. Give the tar file that the `backup` command wrote.")
    try:
        with tarfile.open(source, "r|*") as archive:
            first = archive.next()
            if first is None or first.name != _MANIFEST or not first.isfile():
                raise damaged(f"it does not start with {_MANIFEST}")
            listing = _content(archive, first).read(_MAX_MANIFEST_BYTES)
            manifest = BackupManifest.decode(listing, place=f"{source}: {_MANIFEST}")
            missing = dict(manifest.files)
            while info := archive.next():
                entry = missing.pop(info.name, None)
                if not (entry and info.isfile() and _PLAIN_PATH.fullmatch(info.name)):
                    raise damaged(f"{info.name[:100]!a} does not belong in it")
                if _copy(_content(archive, info), folder and folder / info.name) != entry:
                    raise damaged(f"{info.name} was altered")
    except (tarfile.TarError, EOFError):
        raise damaged("it is cut short, or not a tar file") from None
    if missing:
        raise damaged(f"it lacks {min(missing)[:100]!a}")
    return manifest


def _content(archive: tarfile.TarFile, info: tarfile.TarInfo) -> IO[bytes]:
    return archive.extractfile(info) or io.BytesIO()


def _copy(file: IO[bytes], target: Path | None) -> BackupEntry:
    digest, size = hashlib.sha256(), 0
    with ExitStack() as stack:
        if target:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        output = stack.enter_context(_create(target)) if target else None
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            size += len(chunk)
            if output:
                output.write(chunk)
        if output:
            output.flush()
            os.fsync(output.fileno())
    return BackupEntry(size=size, sha256=digest.hexdigest())


def _create(path: Path) -> IO[bytes]:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
