"""`finer node restore`: a backup's notes, with whatever newer records the folder still has."""

import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from finer.node.privacy.attestation import attest
from finer.node.releases.promotion import ReleaseManager
from finer.node.settings import NodeSettings
from finer.node.storage.directory import (
    EXAMPLES,
    JOURNAL,
    LEARNER_LOCK,
    LEDGER,
    RESTORING,
    NodeDirectory,
    scratch,
)
from finer.node.storage.example_codec import key_check
from finer.node.storage.examples import ExampleStore
from finer.node.storage.journal import Journal
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer.runtime.archive import BackupManifest, restoring
from finer.runtime.backup_keys import name_key, open_backup
from finer.runtime.member import is_vacant
from finer.runtime.settings import load_settings
from finer_core.errors import FinerError
from finer_core.files import locked, write_atomic
from finer_core.release.store import ReleaseStore
from finer_core.trust.audit import Head, read_verified
from finer_core.trust.identity import Identity
from finer_core.trust.sealing import Sealer

_SETTINGS, _IDENTITY, _AUDIT = "node.toml", "identity", "audit.log"


@dataclass(frozen=True)
class RestoreResult:
    """Which backup was restored, which of the folder's records stayed, and what was forgotten again."""

    manifest: BackupManifest
    assurance: str  # whether it was authenticated, in words
    kept: tuple[str, ...]  # of the folder's own records
    requests_repeated: int  # to forget, made since the backup
    notes_forgotten: int


def restore(
    source: Path, folder: Path, *, key_file: Path | None, replace: bool, only_authenticated: bool = False
) -> RestoreResult:
    """Restore a backup into `folder`, keeping its newer records, and forget again what they list.

    Nothing in `folder` changes until the backup has been checked. If cut short, run it again.
    """
    _check_target(folder, replace=replace)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    busy = f"{folder}: a learner is running on this folder. Stop it first."
    with locked(folder / LEARNER_LOCK, busy=busy), scratch(folder) as work:
        checked = open_backup(
            source, folder, role="site", key_file=key_file, only_authenticated=only_authenticated
        )
        manifest = checked.backup.manifest
        with restoring(checked.backup, staged := work / "node", checked.sealer):
            pass
        kept = _worth_keeping(folder, staged)
        chosen = {name: (folder if name in kept else staged) / name for name in (_SETTINGS, JOURNAL, LEDGER)}
        settings = load_settings(NodeSettings, chosen[_SETTINGS])
        named = folder / settings.key_file
        if not (checked.sealer or key_file or named.exists()):
            raise FinerError(
                f"{settings.key_file}: the key that seals this backup's notes is not there. Put its copy "
                "back, or give it with --key-file."
            )
        sealer = checked.sealer or Sealer.load(key_file or named, data_dir=folder)
        journal = Journal(chosen[JOURNAL])
        requests, forgotten = _prepare_notes(staged, sealer, journal, PrivacyLedger(chosen[LEDGER]))
        if JOURNAL not in kept:
            journal.replay.reseal_generators(sealer)

        write_atomic(folder / RESTORING, b"")
        with suppress(PermissionError):  # a volume that belongs to another user
            folder.chmod(0o700)
        if (ledger := PrivacyLedger(chosen[LEDGER])).key_check() is None:
            # The restored notes may be older than any who paid, and could then not vouch for the key.
            ledger.bind(key_check(sealer), ExampleStore(staged / EXAMPLES, sealer).trained_keys())
        if LEDGER in kept:
            _hold_for_lost_charges(staged, ledger)
        if key_file or named.resolve() != sealer.key_file.resolve():
            name_key(chosen[_SETTINGS], sealer.key_file)
        _move_in(staged, folder, kept, ReleaseStore(folder / settings.releases))
        (folder / RESTORING).unlink()
        home = NodeDirectory(folder)
        created = manifest.created.isoformat(timespec="seconds")
        home.audit().append(
            "restored",
            created=created,
            kept=kept,
            notes_forgotten_again=forgotten,
            authenticated=manifest.sealed,
        )
        with suppress(FinerError):  # a release that is lost is built again by the learner
            ReleaseManager(home).settle()
    return RestoreResult(manifest, checked.assurance, kept, requests, forgotten)


def _check_target(folder: Path, *, replace: bool) -> None:
    names = {path.name for path in folder.glob("*") if not is_vacant(path)}
    if RESTORING in names or all(name == "releases" or name.startswith(".") for name in names):
        return
    if not names & {_SETTINGS, _IDENTITY, EXAMPLES, LEDGER}:
        raise FinerError(f"{folder}: is neither empty nor a node's folder. Choose another.")
    if not replace:
        raise FinerError(
            f"{folder}: holds a node, and nothing in it was changed. With --replace, its notes give way to "
            "the backup's, while its privacy ledger, audit log and other newer records stay."
        )


def _worth_keeping(folder: Path, staged: Path) -> tuple[str, ...]:
    """Name the folder's own records that are whole, and not behind the backup's."""
    backed_up = Identity(staged / _IDENTITY)
    own = None
    with suppress(FinerError, OSError):
        own = Identity(folder / _IDENTITY)
    if own and own.public_key != backed_up.public_key:
        raise FinerError(f"{folder}: belongs to another node than the backup does. Choose an empty folder.")

    def identity() -> bool:
        versions = [each.held_charter().charter.version for each in (own, backed_up) if each]
        return bool(own and own.tls() and versions[0] >= versions[1])

    def audit() -> bool:
        heads, last = (_heads(place / _AUDIT, backed_up.public_key) for place in (folder, staged))
        return last[-1] in heads

    def journal() -> bool:
        return _is_sound(folder / JOURNAL) and Journal(folder / JOURNAL).includes(Journal(staged / JOURNAL))

    def ledger() -> bool:
        if not _is_sound(folder / LEDGER):
            return False
        here, there = (PrivacyLedger(place / LEDGER).charges() for place in (folder, staged))
        return here == there or here != there[: len(here)]

    def settings() -> bool:
        return bool(load_settings(NodeSettings, folder / _SETTINGS))

    checks = {_SETTINGS: settings, _IDENTITY: identity, _AUDIT: audit, JOURNAL: journal, LEDGER: ledger}
    kept = []
    for name, is_good in checks.items():
        with suppress(FinerError, FileNotFoundError):
            if is_good():
                kept.append(name)
    return tuple(kept)


def _prepare_notes(staged: Path, sealer: Sealer, journal: Journal, ledger: PrivacyLedger) -> tuple[int, int]:
    """Open every note, which proves the key, and forget again. Counts those requests, and their notes."""
    examples = ExampleStore(staged / EXAMPLES, sealer)
    examples.reseal()
    # Otherwise the notes that are added next would pass for ones that a model has already learned.
    examples.skip_past(journal.newest_revision())
    since = ledger.forgotten() - PrivacyLedger(staged / LEDGER).forgotten()
    found = examples.withdraw_hashed([(kind, key) for kind, key, _ in since])
    journal.replay.drop_generators(found.revisions)
    examples.erase(found, spent=ledger.groups())
    journal.scrub()
    return len({request for _, _, request in since}), found.training + found.holdout


def _hold_for_lost_charges(staged: Path, ledger: PrivacyLedger) -> None:
    """Hold the site back if the backup has charges that the kept ledger lacks.

    Two ledgers that have gone separate ways must be added up, which `finer node reconcile` does.
    """
    charges, identity = PrivacyLedger(staged / LEDGER).charges(), Identity(staged / _IDENTITY)
    if {charge.id for charge in charges} - {charge.id for charge in ledger.charges()}:
        ledger.note_ahead(attest(identity, charges), signed=True)


def _move_in(staged: Path, folder: Path, kept: tuple[str, ...], store: ReleaseStore) -> None:
    store.folder.mkdir(parents=True, exist_ok=True)
    for release in ReleaseStore(staged / "releases").releases():
        if not store.is_intact(release.version):
            store.discard(release.version)
            with store.adding(release.version) as partial:
                for path in release.folder.iterdir():
                    shutil.copyfile(path, partial / path.name)  # taggers may run as another user
    shutil.rmtree(staged / "releases", ignore_errors=True)
    if _AUDIT not in kept and (folder / _AUDIT).exists():
        (folder / _AUDIT).rename(folder / f"audit-before-{datetime.now(UTC):%Y%m%dT%H%M%S}.log")
    for path in staged.iterdir():
        target = folder / path.name
        if path.name in kept or (path.name == "last-backup.json" and target.exists()):
            continue
        if path.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        for suffix in ("-wal", "-shm"):  # SQLite would play a stale log into the new file
            (folder / f"{path.name}{suffix}").unlink(missing_ok=True)
        path.replace(target)


def _heads(log: Path, public_key: bytes) -> list[Head]:
    return [Head(), *(head for _, head in read_verified(log, public_key))]


def _is_sound(database: Path) -> bool:
    if not (database.exists() and database.stat().st_size):
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("PRAGMA integrity_check").fetchone()[0] == "ok")
    except sqlite3.OperationalError:  # locked or unreadable, which is no reason to overwrite it
        raise OSError(0, "cannot be checked. Run FINER as its owner, and try again", str(database)) from None
    except sqlite3.DatabaseError:
        return False
