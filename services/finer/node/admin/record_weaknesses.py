"""Finds where a node's ledger and last backup protect less than new ones would. It only reads the folder."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from finer.node.storage.directory import EXAMPLES, LEDGER, NodeDirectory
from finer.node.storage.example_codec import NoteKeys
from finer.node.storage.example_payers import COMMON_FROM
from finer.node.storage.example_sides import EVER_TRAINED
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer.runtime.backup_keys import last_backup_weaknesses
from finer.runtime.database import copy_database
from finer.runtime.weakness import Weakness
from finer_core.errors import StorageError


def weaknesses(home: NodeDirectory) -> Iterator[Weakness]:
    """Yield the weaknesses of the node's last backup and of its privacy ledger."""
    yield from last_backup_weaknesses(home, home.settings.key_file)
    if not (home.folder / LEDGER).exists():
        return
    with tempfile.TemporaryDirectory() as work:
        copy_database(home.folder / LEDGER, copy := Path(work) / LEDGER)  # opening would migrate it
        found = list(_of_ledger(PrivacyLedger(copy), home.folder / EXAMPLES))
    yield from found


def _of_ledger(ledger: PrivacyLedger, store: Path) -> Iterator[Weakness]:
    if not (charges := ledger.charges()):
        return
    if gap := ledger.gap():
        found = "the ledger was reconciled, and may not know every patient who trained in the lost rounds"
        unchecked = "" if gap.enforced else ", so those who are added again get a new budget"
        yield Weakness(
            found + unchecked,
            "Add the notes from before the loss again with `--lost-rounds charge`, then run "
            "`finer node reconcile --all-added`.",
        )
    paid = {key for key, first in ledger.groups().items() if charges[first - 1].unit == "patient"}
    notes = {note for note in (*ledger.texts(), *_trained(store)) if note.patient}
    if nameless := len(paid - {note.patient for note in notes} - ledger.former_patients()):
        yield Weakness(
            f"the ledger does not know the texts of {nameless:,} patients who have spent budget and are no "
            "longer stored, so under other ids they would get a new one",
            "Add those patients again only under the ids that they had, and with the same key file.",
        )
    holders, common = Counter(note.content for note in notes), ledger.common_texts()
    suspect = {content for content, count in holders.items() if 1 < count < COMMON_FROM} - common
    if twice := len({note.patient for note in notes if note.content in suspect} & paid):
        yield Weakness(
            f"{twice:,} patient ids that have spent budget share a note's very text with another id, and "
            "where two are one person their epsilons add up, beyond what is shown",
            "If they are one, forget them under the later ids. If not, add their notes again with "
            "`--shared-text distinct`.",
        )


def _trained(store: Path) -> list[NoteKeys]:
    """Read `ExampleStore.trained_keys` without migrating the store, and without its key."""
    if not store.exists():
        return []
    try:
        with closing(sqlite3.connect(store)) as connection:
            query = f"SELECT content, patient FROM ({EVER_TRAINED})"
            return [NoteKeys(*row) for row in connection.execute(query)]
    except sqlite3.DatabaseError:
        raise StorageError(
            f"{store}: cannot be read. Run FINER as its owner, or restore it from a backup."
        ) from None
