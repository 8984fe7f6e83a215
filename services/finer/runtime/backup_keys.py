"""Finds the sealing key of a member's backup, and says how far a backup can be trusted."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from finer.runtime.archive import Backup, backup_stamp, verify_backup
from finer.runtime.member import COMMANDS, MemberDirectory, settings_file
from finer.runtime.weakness import Weakness
from finer_core.decoding import read_toml_text
from finer_core.errors import FinerError
from finer_core.files import write_atomic
from finer_core.trust.members import Role
from finer_core.trust.sealing import Sealer, SealingError

_KINDS: dict[Role, str] = {"site": "a node", "aggregator": "an aggregator"}
_UNSEALED = (
    "WARNING: this backup is UNAUTHENTICATED, like all those of release 0.1.0. Whoever could write to it "
    "could have changed it, and whoever could read it has the member's private keys. Check the settings and "
    "the steward's fingerprint in it before you rely on it."
)


@dataclass(frozen=True)
class CheckedBackup:
    """A whole backup, the key that authenticated it if any did, and a line on that for the operator."""

    backup: Backup
    sealer: Sealer | None
    assurance: str


def default_key_file(folder: Path) -> Path:
    """Return DIR.key, where `init` makes a member's sealing key unless it is told another place."""
    return Path(f"{folder.resolve()}.key")


def open_backup(
    source: Path, folder: Path, *, role: Role, key_file: Path | None, only_authenticated: bool
) -> CheckedBackup:
    """Check a backup that is to be restored into `folder`. Raises FinerError if it may not be.

    One that is sealed must be authenticated. One that is not passes, unless `only_authenticated`.
    """
    backup = verify_backup(source)
    if (found := backup.manifest.role) != role:
        raise FinerError(f"{source}: is the backup of {_KINDS[found]}, not of {_KINDS[role]}.")
    return _authenticate(backup, folder, key_file, only_authenticated=only_authenticated, needs_key=True)


def check_backup(
    source: Path, folder: Path | None, *, key_file: Path | None, only_authenticated: bool
) -> CheckedBackup:
    """Check a backup and write nothing. On a host that knows of no key for it, only damage shows."""
    checked = _authenticate(
        verify_backup(source),
        folder,
        key_file,
        only_authenticated=only_authenticated,
        needs_key=only_authenticated,
    )
    if checked.sealer:
        verify_backup(source, checked.sealer)
    return checked


def name_key(settings: Path, key_file: Path) -> None:
    """Set `key_file` in a member's settings file, and keep the rest of it as it is."""
    document = tomlkit.parse(read_toml_text(settings))
    document["key_file"] = str(key_file.absolute())
    write_atomic(settings, tomlkit.dumps(document).encode())


def key_in(folder: Path, key_file: Path | str) -> Path:
    """Return the path that the setting `key_file` means in `folder`, which need not exist yet."""
    return folder / key_file if folder.exists() else Path(os.path.normpath(folder.resolve() / key_file))


def last_backup_weaknesses(home: MemberDirectory, key_file: Path) -> Iterator[Weakness]:
    """Yield what is wrong with the newest backup of a member whose settings name `key_file`."""
    if (stamp := backup_stamp(home.folder)) is None:
        return
    last = f"the last backup, of {stamp.created:%Y-%m-%d},"
    again = f"Make a new one with `finer {home.identity.command} backup`"
    if not stamp.key:
        yield Weakness(
            f"{last} is not authenticated, and holds private keys and any password in the clear",
            f"{again}, and delete the earlier ones.",
        )
        return
    with suppress(SealingError):  # a key file that cannot be read is a fault, not a weakness
        if not Sealer.load(home.folder / key_file).holds(stamp.key):
            yield Weakness(f"{last} is sealed under a key that {key_file} no longer holds", f"{again}.")


def _authenticate(
    backup: Backup, folder: Path | None, given: Path | None, *, only_authenticated: bool, needs_key: bool
) -> CheckedBackup:
    manifest = backup.manifest
    if not manifest.sealed:
        if only_authenticated:
            raise FinerError(
                f"{backup.source}: is not authenticated. If it is from release 0.1.0, or from an aggregator "
                "that had no key, leave out --only-authenticated. If not, it is forged: use another."
            )
        return CheckedBackup(backup, None, _UNSEALED)
    own = given or _own_key(manifest.role, folder)
    path = own or (key_in(folder, manifest.key_file) if folder else Path(manifest.key_file))
    if not path.exists() or not (own or path.is_file()):
        missing = f"{path}: the key that seals this backup is not there"
        if own or needs_key:
            raise SealingError(f"{missing}. Put its copy back, or give it with --key-file.")
        return CheckedBackup(backup, None, f"WARNING: NOT authenticated. {missing}. Give it with --key-file.")
    backup.authenticate(sealer := Sealer.load(path, data_dir=folder))
    whose = "" if own else ", which the backup itself names. If that is not your key file, it is forged"
    return CheckedBackup(backup, sealer, f"Authenticated with {path}{whose}.")


def _own_key(role: Role, folder: Path | None) -> Path | None:
    """Return the key file that this host has for the member. A forged backup would name its own instead."""
    named = os.environ.get(f"FINER_{COMMANDS[role].upper()}_KEY_FILE")
    if folder is None:
        return Path(named) if named else None
    with suppress(OSError, FinerError, tomllib.TOMLDecodeError):
        named = named or tomllib.loads(read_toml_text(settings_file(folder, role))).get("key_file")
    if named:
        return key_in(folder, str(named))
    return default if (default := default_key_file(folder)).exists() else None
