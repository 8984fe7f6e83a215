"""The aggregator's backup and its restore."""

import os
import shutil
from pathlib import Path

from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime import logs
from finer.runtime.archive import BackupManifest, restoring, write_backup
from finer.runtime.backup_keys import CheckedBackup, name_key, open_backup
from finer.runtime.database import copy_database
from finer_core.errors import FinerError
from finer_core.federation.published import decode_weights
from finer_core.files import work_folder
from finer_core.trust.sealing import Sealer


def back_up(home: AggregatorDirectory, target: Path) -> BackupManifest:
    """Write the aggregator's database, models and identity to the tar file `target`.

    It is sealed if the settings name a key. Safe while the aggregator runs. A round in progress is left out,
    and so is an earlier model that is damaged. Raises FinerError if the newest model or its teacher is.
    """
    registry, busy = home.registry, f"{home.folder}: another backup of it is being made."
    with work_folder(home.folder / ".backup", busy=busy) as staging:
        files = {home.database.name: staging / home.database.name}
        # Hard links hold the weights that go with this copy of the cards, whatever is pruned afterwards.
        with registry.frozen():
            copy_database(home.database, files[home.database.name])
            cards = {f"models/{card.ref.version}.safetensors": card for card in registry.kept()}
            needed = ((latest := registry.latest()).ref, latest.task.teacher) if cards else ()
            for entry, card in cards.items():
                files[entry] = staging / str(card.ref.version)
                try:
                    os.link(registry.weights_path(card.ref.version), files[entry])
                except OSError:  # some network file systems have no hard links
                    shutil.copyfile(registry.weights_path(card.ref.version), files[entry])
        for entry, card in list(cards.items()):
            try:
                decode_weights(card, files[entry].read_bytes(), place=entry)
            except FinerError:
                if card.ref not in needed:
                    logs.warning("a damaged model is left out of the backup", model=card.ref.version)
                    del cards[entry], files[entry]
                    continue
                raise FinerError(
                    f"{home.folder / entry}: is damaged, so no backup was made. Try again after the next "
                    "round, which takes it back from a site."
                ) from None
        manifest = write_backup(target, home, files, key_file=home.settings.key_file)
    home.audit().append("backup_made", models=sorted(card.ref.version for card in cards.values()))
    return manifest


def restore(
    source: Path, folder: Path, *, key_file: Path | None = None, only_authenticated: bool = False
) -> CheckedBackup:
    """Unpack a backup into the empty `folder`, and queue a round that recovers what came after it.

    The restored settings name the key that opened it, or else `key_file`, for the backups to come.
    """
    checked = open_backup(
        source, folder, role="aggregator", key_file=key_file, only_authenticated=only_authenticated
    )
    manifest = checked.backup.manifest
    sealer = checked.sealer or (Sealer.load(key_file, data_dir=folder) if key_file else None)
    with restoring(checked.backup, folder, checked.sealer) as partial:
        home = AggregatorDirectory(partial)
        if sealer and (folder / (home.settings.key_file or "")).resolve() != sealer.key_file.resolve():
            name_key(home.settings_file, sealer.key_file)
        while round := home.rounds.unfinished():
            home.rounds.end(round.number, "idle", "it had not ended when the backup was made")
        home.flags.add("restored")
        home.rounds.request("restore")
        home.audit().append(
            "restored", backup_made=manifest.created.isoformat(), authenticated=manifest.sealed
        )
    return checked
