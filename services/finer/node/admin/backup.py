"""`finer node backup`: a node's keys, records, sealed notes and releases in one file."""

from pathlib import Path

from finer.node.storage.directory import EXAMPLES, JOURNAL, LEDGER, NodeDirectory, scratch
from finer.runtime.archive import BackupManifest, write_backup
from finer.runtime.database import copy_database
from finer_core.release.manifest import MANIFEST


def back_up(home: NodeDirectory, target: Path) -> BackupManifest:
    """Write a backup to `target`, with the served, waiting and incumbent releases that are whole.

    It is safe while the node runs. All of it is sealed, and the key that opens it is left out.
    """
    home.open_databases()
    with scratch(home.folder) as work:
        # The ledger last, so that it has the charge for every update that the journal knows.
        files = {name: work / name for name in (EXAMPLES, JOURNAL, LEDGER)}
        for name, copy in files.items():
            copy_database(home.folder / name, copy)
        state, store = home.journal.serving.state(), home.releases
        for release in filter(None, {state.current, state.waiting, state.incumbent}):
            if store.is_intact(release):
                kept = store.get(release)
                files |= {
                    f"releases/{release}/{name}": kept.folder / name for name in (MANIFEST, *kept.files)
                }
        manifest = write_backup(target, home, files, key_file=home.settings.key_file)
    home.audit().append("backup_made", created=manifest.created.isoformat(timespec="seconds"))
    return manifest
