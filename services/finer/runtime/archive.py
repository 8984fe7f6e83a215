"""A member's backup: one tar file, whose first entry lists the size and hash of every other.

In format 2 every file is sealed, piece by piece, and the second entry is a seal over the first. The hashes
are those of the sealed bytes, so damage shows without the key, and nothing in it can be read or reused
without it. Format 1 has no seal, and its files are in the clear.
"""

import hashlib
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import AwareDatetime

from finer.runtime.member import MemberDirectory
from finer_core.errors import FinerError
from finer_core.files import atomic_path, locked, write_atomic
from finer_core.records import Record, added_field
from finer_core.trust.members import Role
from finer_core.trust.sealing import OVERHEAD, Sealer, SealingError, key_id

_MANIFEST, _SEAL = "backup.json", "backup.seal"
_STAMP = "last-backup.json"
_MAX_MANIFEST_BYTES = 16 << 20
_PIECE = 1 << 20  # stored backups depend on this: it never changes
_PLAIN_PATH = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)


class BackupEntry(Record):
    """The size in bytes and the hash of one file, as it lies in a backup."""

    size: int
    sha256: str


class BackupManifest(Record):
    """The contents of backup.json: whose backup it is, when it was made, and every file in it."""

    format: Literal[1, 2] = 1
    role: Role
    name: str
    federation: str
    created: AwareDatetime
    files: dict[str, BackupEntry]
    key_file: str = added_field("")  # where the member's settings had its sealing key

    @property
    def sealed(self) -> bool:
        """Whether the backup claims to be sealed and authenticated."""
        return self.format == 2


class BackupStamp(Record):
    """The contents of last-backup.json: when the newest backup was made, and under which key, if any."""

    format: Literal[1] = 1
    created: AwareDatetime
    key: str = added_field("")


@dataclass(frozen=True)
class Backup:
    """A backup whose files match its manifest. Until `authenticate`, that manifest may be anyone's."""

    source: Path
    manifest: BackupManifest
    listing: bytes  # the manifest, as it is stored
    seal: bytes

    @property
    def stamp(self) -> BackupStamp:
        """What the member's folder keeps of this backup."""
        return BackupStamp(created=self.manifest.created, key=key_id(self.seal) or "")

    def authenticate(self, sealer: Sealer) -> None:
        """Raise SealingError unless a holder of this key file made the backup just as it is."""
        if not sealer.holds(self.stamp.key):
            raise SealingError(
                f"{sealer.key_file}: wrong key. {self.source} is sealed under key {self.stamp.key}, which "
                "this file does not hold. It may belong to another node or aggregator, be a copy from before "
                "a rotation, or have retired that key. Give a copy that has it with --key-file."
            )
        try:
            sealer.open(self.seal, context=_seal_context(self.listing))
        except SealingError:
            raise SealingError(
                f"{self.source}: was altered after it was made, so nothing in it can be trusted. Use another "
                "backup, and find out who could write to this one."
            ) from None


def write_backup(
    target: Path, home: MemberDirectory, files: Mapping[str, Path], *, key_file: Path | None
) -> BackupManifest:
    """Archive `files` under their names, with the member's identity, settings and audit log.

    All is sealed under `key_file`, which is relative to the folder; without one, the backup has format 1.
    A file may be replaced, deleted or appended to meanwhile, but not rewritten in place.
    """
    if target.exists():
        raise FinerError(f"{target}: exists already, and is kept. Give the backup another name.")
    if home.folder.resolve() in target.resolve().parents:
        raise FinerError(f"{target}: lies inside the folder that it would back up. Choose a place outside.")
    sealer = Sealer.load(home.folder / key_file, data_dir=home.folder) if key_file else None
    with ExitStack() as stack:
        with locked(home.identity.folder / ".lock"):
            own = [*home.identity.folder.glob("[!.]*"), home.settings_file, *home.folder.glob("audit.log")]
            paths = {path.relative_to(home.folder).as_posix(): path for path in own} | dict(files)
            opened = {name: stack.enter_context(path.open("rb")) for name, path in sorted(paths.items())}
        manifest = BackupManifest(
            format=2 if sealer else 1,
            role=home.identity.role,
            name=home.identity.name,
            federation=home.charter.federation,
            created=datetime.now(UTC),
            files={},
            key_file=str(key_file or ""),
        )
        with atomic_path(target) as partial:
            with _create(partial) as output:
                _pack(output, manifest, opened, sealer)
            backup = _unpack(partial, sealer, None)
    write_atomic(home.folder / _STAMP, backup.stamp.encode())
    return backup.manifest


def verify_backup(source: Path, sealer: Sealer | None = None) -> Backup:
    """Check every file of a backup against its manifest. Raises FinerError if it is damaged.

    With `sealer`, it must also be authentic, and every file must open.
    """
    return _unpack(source, sealer, None)


@contextmanager
def restoring(backup: Backup, folder: Path, sealer: Sealer | None) -> Iterator[Path]:
    """Yield the unpacked backup, which moves into `folder` when the block ends without an error.

    `sealer` is None for a backup of format 1, and only then. `folder` may be a mount point, so it is filled
    rather than replaced. No command takes it for a member's folder until its settings file is there, and
    that moves last.
    """
    if folder.exists() and (not folder.is_dir() or {p.name for p in folder.iterdir()} - {"lost+found"}):
        raise FinerError(
            f"{folder}: is not empty, and nothing in it was changed. Move it aside, or restore to a new one."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(PermissionError):  # a volume that belongs to another user
        folder.chmod(0o700)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        if _unpack(backup.source, sealer, partial := Path(name)) != backup:
            raise _damaged(backup.source, "it changed while it was being read")
        write_atomic(partial / _STAMP, backup.stamp.encode())
        yield partial
        for path in sorted(partial.iterdir(), key=lambda path: path.suffix == ".toml"):
            path.rename(folder / path.name)


def backup_stamp(folder: Path) -> BackupStamp | None:
    """Return what `folder` knows of its newest backup, or None if it knows of none."""
    with suppress(OSError, FinerError):
        return BackupStamp.read(folder / _STAMP)
    return None


def last_backup(folder: Path) -> float:
    """Return when the newest backup of `folder` was made, in seconds since 1970, or 0 for never."""
    return stamp.created.timestamp() if (stamp := backup_stamp(folder)) else 0


def _pack(
    output: IO[bytes], manifest: BackupManifest, files: Mapping[str, IO[bytes]], sealer: Sealer | None
) -> None:
    """Write the tar file in one pass. Its head is written again, at the same length, once it has hashes."""

    def add(name: str, size: int, pieces: Iterable[bytes]) -> BackupEntry:
        info, digest = tarfile.TarInfo(name), hashlib.sha256()
        info.size, info.mode, info.mtime = size, 0o600, int(manifest.created.timestamp())
        output.write(info.tobuf())
        for piece in pieces:
            digest.update(piece)
            output.write(piece)
        output.write(bytes(-size % tarfile.BLOCKSIZE))
        return BackupEntry(size=size, sha256=digest.hexdigest())

    def add_head(entries: dict[str, BackupEntry]) -> None:
        listing = manifest.model_copy(update={"files": entries}).encode()
        add(_MANIFEST, len(listing), [listing])
        if sealer:
            add(_SEAL, OVERHEAD, [sealer.seal(b"", context=_seal_context(listing))])

    def pieces(name: str) -> Iterator[bytes]:
        for number, start in enumerate(starts[name]):
            piece = files[name].read(min(_PIECE, sizes[name] - start))
            yield sealer.seal(piece, context=_piece_context(name, number)) if sealer else piece

    sizes = {name: os.fstat(file.fileno()).st_size for name, file in files.items()}
    starts = {name: range(0, size, _PIECE) for name, size in sizes.items()}
    stored = {name: size + (OVERHEAD * len(starts[name]) if sealer else 0) for name, size in sizes.items()}
    add_head({name: BackupEntry(size=size, sha256="0" * 64) for name, size in stored.items()})
    entries = {name: add(name, size, pieces(name)) for name, size in stored.items()}
    output.write(bytes(2 * tarfile.BLOCKSIZE))
    output.write(bytes(-output.tell() % tarfile.RECORDSIZE))
    output.seek(0)
    add_head(entries)


def _unpack(source: Path, sealer: Sealer | None, folder: Path | None) -> Backup:
    """Check every file, and write it under `folder` if given. Names come from the manifest, never links."""
    if source.is_dir():
        raise FinerError(f"{source}: is a folder. Give the tar file that the `backup` command wrote.")
    try:
        with tarfile.open(source, "r|*") as archive:
            backup = _read_head(source, archive)
            if sealer:
                backup.authenticate(sealer)
            missing = dict(backup.manifest.files)
            while info := archive.next():
                entry = missing.pop(info.name, None)
                if not (entry and info.isfile() and _PLAIN_PATH.fullmatch(info.name)):
                    raise _damaged(source, f"{info.name[:100]!a} does not belong in it")
                pieces = _checked_pieces(backup, info.name, _content(archive, info), sealer)
                _write(pieces, folder and folder / info.name)
    except (tarfile.TarError, EOFError):
        raise _damaged(source, "it is cut short, or not a tar file") from None
    if missing:
        raise _damaged(source, f"it lacks {min(missing)[:100]!a}")
    return backup


def _read_head(source: Path, archive: tarfile.TarFile) -> Backup:
    def read(name: str) -> bytes:
        info = archive.next()
        return (
            _content(archive, info).read(_MAX_MANIFEST_BYTES)
            if info and info.name == name and info.isfile()
            else b""
        )

    if not (listing := read(_MANIFEST)):
        raise _damaged(source, f"it does not start with {_MANIFEST}")
    manifest = BackupManifest.decode(listing, place=f"{source}: {_MANIFEST}")
    seal = read(_SEAL) if manifest.sealed else b""
    if manifest.sealed and not key_id(seal):
        raise _damaged(source, "its seal was removed")
    return Backup(source, manifest, listing, seal)


def _checked_pieces(backup: Backup, name: str, file: IO[bytes], sealer: Sealer | None) -> Iterator[bytes]:
    """Yield a file's pieces, opened if there is a `sealer`, then raise FinerError if it is not as listed."""
    digest, size, sealed = hashlib.sha256(), 0, backup.manifest.sealed
    altered = _damaged(backup.source, f"{name} was altered")
    for number, piece in enumerate(iter(lambda: file.read(_PIECE + OVERHEAD), b"")):
        if not (sealed or number) and key_id(piece):
            raise _damaged(backup.source, "its seal was removed")
        digest.update(piece)
        size += len(piece)
        try:
            yield sealer.open(piece, context=_piece_context(name, number)) if sealer else piece
        except SealingError:
            raise altered from None
    if BackupEntry(size=size, sha256=digest.hexdigest()) != backup.manifest.files[name]:
        raise altered


def _write(pieces: Iterable[bytes], target: Path | None) -> None:
    """Read `pieces` to their end, into `target` if there is one."""
    with ExitStack() as stack:
        if target:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        output = stack.enter_context(_create(target)) if target else None
        for piece in pieces:
            if output:
                output.write(piece)
        if output:
            output.flush()
            os.fsync(output.fileno())


def _seal_context(listing: bytes) -> bytes:
    return b"backup manifest " + listing


def _piece_context(name: str, number: int) -> bytes:
    return f"backup piece {number} of {name}".encode()


def _damaged(source: Path, how: str) -> FinerError:
    return FinerError(f"{source}: not a whole FINER backup ({how}). Copy it again, or use another.")


def _content(archive: tarfile.TarFile, info: tarfile.TarInfo) -> IO[bytes]:
    return archive.extractfile(info) or io.BytesIO()


def _create(path: Path) -> IO[bytes]:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
