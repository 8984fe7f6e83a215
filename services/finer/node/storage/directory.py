"""A node's folder, and the stores in it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from finer.node.settings import NodeSettings
from finer.node.storage.examples import ExampleStore
from finer.node.storage.journal import Journal
from finer.node.storage.ledger_key import check_ledger_key
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer.node.storage.serving_state import ServingState
from finer.runtime.archive import last_backup
from finer.runtime.member import MemberDirectory
from finer.runtime.settings import load_settings
from finer.tagger.settings import TaggerSettings
from finer_core.errors import FinerError
from finer_core.files import locked, work_folder
from finer_core.release.store import ReleaseStore
from finer_core.trust.sealing import Sealer

EXAMPLES, JOURNAL, LEDGER = "examples.sqlite", "journal.sqlite", "privacy.sqlite"
LEARNER_LOCK = ".learner.lock"
RESTORING = ".restoring"


def scratch(folder: Path) -> AbstractContextManager[Path]:
    """Lend an empty working folder to one at a time of the commands that copy, delete or seal notes.

    What a killed backup or restore left there, sealed notes included, goes when the next one begins.
    """
    return work_folder(folder / ".scratch")


class NodeDirectory(MemberDirectory):
    """A node's folder, whose stores open on first use. One that a restore left unfinished is refused."""

    def __init__(self, folder: Path) -> None:
        if (folder / RESTORING).exists():
            raise FinerError(f"{folder}: a restore was cut short. Run that `finer node restore` again.")
        super().__init__(folder, "site")
        self.models = folder / "models"
        self.base = folder / "base"
        self.lock = folder / LEARNER_LOCK
        self.tagger_lock = folder / ".tagger.lock"
        self.supervisor_lock = folder / ".run.lock"

    @cached_property
    def settings(self) -> NodeSettings:
        """The contents of node.toml, as they were when first read."""
        return load_settings(NodeSettings, self.settings_file)

    @property
    def tagger_settings(self) -> TaggerSettings:
        """The [tagger] table, with its files' paths taken relative to this folder."""
        tagger = self.settings.tagger
        paths = {name: self.folder / value for name, value in tagger if isinstance(value, Path)}
        return tagger.model_copy(update=paths)

    @cached_property
    def sealer(self) -> Sealer:
        """The node's sealing keys, from the key file that the settings name."""
        return Sealer.load(self.folder / self.settings.key_file, data_dir=self.folder)

    def last_backup(self) -> str | None:
        """Return when the newest backup was made, in ISO 8601 and UTC, or None for never."""
        at = last_backup(self.folder)
        return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds") if at else None

    @cached_property
    def ledger(self) -> PrivacyLedger:
        """The record of the privacy budget spent, in privacy.sqlite."""
        return PrivacyLedger(self.folder / LEDGER, lambda: self.examples.trained_keys())

    @cached_property
    def examples(self) -> ExampleStore:
        """The sealed notes, in examples.sqlite. They open only under the key that goes with the ledger."""
        path = self.folder / EXAMPLES
        # None is made under a key that is then refused, since the right one could not open it.
        store = ExampleStore(path, self.sealer) if path.exists() else None
        check_ledger_key(self.ledger, self.sealer, store)
        return store or ExampleStore(path, self.sealer)

    @cached_property
    def journal(self) -> Journal:
        """The record of updates, gate reports and what is served, in journal.sqlite."""
        return Journal(self.folder / JOURNAL)

    @cached_property
    def releases(self) -> ReleaseStore:
        """The release store that the tagger follows."""
        return ReleaseStore(self.folder / self.settings.releases)

    @contextmanager
    def changing_serving_state(self) -> Iterator[ServingState]:
        """Yield the serving state, which no other process changes until the block ends."""
        with locked(self.folder / ".serving.lock"):
            yield self.journal.serving.state()

    def open_databases(self) -> tuple[ExampleStore, Journal, PrivacyLedger]:
        """Create or migrate all three databases now, so that a fault in one shows before it is relied on."""
        return self.examples, self.journal, self.ledger
