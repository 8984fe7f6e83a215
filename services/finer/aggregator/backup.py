"""The aggregator's backup and its restore."""

import os
import tempfile
from pathlib import Path

from finer.aggregator.home import AggregatorHome
from finer.runtime.archive import Manifest, restoring, write_backup
from finer.runtime.database import copy_database
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard, decode_weights


def back_up(home: AggregatorHome, target: Path) -> Manifest:
    """Safe while the aggregator runs. A round in progress is left out."""
    history = home.history
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=home.folder) as name:
        files = {home.database.name: Path(name) / home.database.name}
        # Hard links hold the weights that go with this copy of the cards, whatever is pruned afterwards.
        with history.frozen():
            copy_database(home.database, files[home.database.name])
            cards = {_name(card): card for card in history.kept()}
            for entry, card in cards.items():
                files[entry] = Path(name) / str(card.ref.version)
                os.link(history.weights_path(card.ref.version), files[entry])
        for entry, card in cards.items():
            try:
                decode_weights(card, files[entry].read_bytes(), place=entry)
            except FinerError:
                raise FinerError(
                    f"{home.folder / entry}: is damaged, so no backup was made. Delete it and try again; if "
                    "rounds need it, the next one takes it back from a site."
                ) from None
        manifest = write_backup(target, home, files)
    home.audit().append("backup_made", models=sorted(card.ref.version for card in cards.values()))
    return manifest


def restore(source: Path, folder: Path) -> Manifest:
    with restoring(source, folder, role="aggregator") as (partial, manifest):
        home = AggregatorHome(partial)
        while round := home.ledger.unfinished():
            home.ledger.end(round.number, "idle", "it had not ended when the backup was made")
        home.flags.add("restored")
        home.ledger.request("restore")
        home.audit().append("restored", backup_made=manifest.created.isoformat())
    return manifest


def _name(card: ModelCard) -> str:
    return f"models/{card.ref.version}.safetensors"
