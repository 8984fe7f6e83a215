"""The key that seals the aggregator's backups. Nothing else needs it, so rounds go on without it."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from finer.aggregator.settings import AggregatorSettings
from finer.runtime.backup_keys import default_key_file, key_in, last_backup_weaknesses, name_key
from finer.runtime.member import MemberDirectory, create_member
from finer.runtime.settings import load_settings, render_settings
from finer.runtime.weakness import Weakness
from finer_core.errors import FinerError
from finer_core.trust.sealing import Sealer

NO_KEY = Weakness(
    "the aggregator has no sealing key, so its backups are not authenticated and hold its private keys in "
    "the clear",
    "Run `finer aggregator make-key`, keep a copy of that key off this host, and make a new backup.",
)


def create_with_key(
    folder: Path,
    hosts: Sequence[str],
    values: dict[str, Any],
    assignments: Sequence[str],
    *,
    key_file: Path | None,
) -> Path | None:
    """Make the aggregator's folder and its sealing key, and return the key's path.

    The folder is made without one, and None returned, if no place was named and DIR.key cannot be a key.
    """
    chosen = {"key_file": key_file.absolute()} if key_file else {}
    settings = render_settings(AggregatorSettings, values | chosen, assignments)
    named = tomllib.loads(settings.decode()).get("key_file")
    path: Path | None = None
    made = False
    if named != "":
        path = key_in(folder, named) if named else default_key_file(folder)
        made = not path.exists()
        try:
            _open_or_create(path, folder)
        except (OSError, FinerError):
            if named:
                raise
            path = None  # as where the folder is the only place that can be written
    try:
        if path and not named:
            settings = render_settings(AggregatorSettings, values | {"key_file": path}, assignments)
        create_member(folder, name="aggregator", role="aggregator", hosts=hosts, settings=settings)
    except BaseException:
        if path and made:
            path.unlink()
        raise
    return path


def make_key(home: MemberDirectory, key_file: Path | None) -> Path:
    """Give the aggregator a sealing key, by default DIR.key, and return its path. A file there is kept."""
    named = _key_file(home)
    if named and (home.folder / named).exists():
        raise FinerError(
            f"{home.settings_file}: names the key {named} already. `finer aggregator rotate-key` renews it."
        )
    path = key_file or (home.folder / named if named else default_key_file(home.folder))
    _open_or_create(path, home.folder)
    name_key(home.settings_file, path)
    home.audit().append("key_made")
    return path


def rotate_key(home: MemberDirectory, *, retire_old: bool) -> Path:
    """Seal later backups under a new key, and return the key file's path."""
    if not (named := _key_file(home)):
        raise FinerError(f"{home.settings_file}: names no key_file. Run `finer aggregator make-key`.")
    sealer = Sealer.load(home.folder / named, data_dir=home.folder)
    sealer.rotate()
    if retire_old:
        sealer.retire_old_keys()
    home.audit().append("key_rotated", old_keys_retired=retire_old)
    return sealer.key_file


def weaknesses(home: MemberDirectory) -> Iterator[Weakness]:
    """Yield the ways in which the aggregator's backups protect less than a new folder's. It only reads."""
    if not (named := _key_file(home)):
        yield NO_KEY
    elif not (home.folder / named).exists():
        yield Weakness(
            f"the sealing key {named} is not there, so no backup can be made",
            "Put its copy back. If it is lost, run `finer aggregator make-key`, and make a new backup.",
        )
    else:
        yield from last_backup_weaknesses(home, named)


def _open_or_create(key_file: Path, folder: Path) -> None:
    (Sealer.load if key_file.exists() else Sealer.create)(key_file, data_dir=folder)


def _key_file(home: MemberDirectory) -> Path | None:
    return load_settings(AggregatorSettings, home.settings_file).key_file
