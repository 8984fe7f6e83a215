"""A node's folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from finer.learner.examples import ExampleStore
from finer.learner.journal import Journal
from finer.learner.ledger import PrivacyLedger
from finer.learner.settings import DpPolicy, NodeSettings
from finer.runtime.archive import last_backup
from finer.runtime.member import MemberHome
from finer.runtime.settings import load_settings
from finer.tagger.settings import TaggerSettings
from finer_core.errors import FinerError
from finer_core.files import locked
from finer_core.privacy.terms import Terms, stricter
from finer_core.release.store import ReleaseStore
from finer_core.trust.sealing import Sealer

EXAMPLES, JOURNAL, LEDGER = "examples.sqlite", "journal.sqlite", "privacy.sqlite"
LEARNER_LOCK = ".learner.lock"
RESTORING = ".restoring"


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty folder for one command at a time of those that copy, delete or seal notes.

    What a killed backup or restore left there, sealed notes included, goes when the next one begins.
    """
    work = folder / ".scratch"
    with locked(folder / ".scratch.lock"):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(mode=0o700)
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


class NodeHome(MemberHome):
    def __init__(self, folder: Path) -> None:
        if (folder / RESTORING).exists():
            raise FinerError(f"{folder}: a restore was cut short. Run that `finer node restore` again.")
        super().__init__(folder, "site")
        self.models = folder / "models"
        self.base = folder / "base"
        self.lock = folder / LEARNER_LOCK

    @cached_property
    def settings(self) -> NodeSettings:
        return load_settings(NodeSettings, self.settings_file)

    @property
    def tagger_settings(self) -> TaggerSettings:
        """The [tagger] table, with its files' paths taken relative to this folder."""
        tagger = self.settings.tagger
        paths = {name: self.folder / value for name, value in tagger if isinstance(value, Path)}
        return tagger.model_copy(update=paths)

    @cached_property
    def sealer(self) -> Sealer:
        return Sealer.load(self.folder / self.settings.key_file, data_dir=self.folder)

    def catalogue(self) -> tuple[str, ...]:
        return self.identity.held_charter().charter.types

    def privacy_terms(self) -> Terms | None:
        """None without differential privacy. Read anew each time, so switching it on needs no restart."""
        own = self._dp_policy()
        budget = stricter(self.identity.held_charter().charter.privacy.dp, own.budget)
        if budget is None:
            return None
        # A patient's notes could otherwise be forgotten, and added again as documents with a whole budget.
        if any(charge.unit == "patient" for charge in self.ledger().charges()):
            budget = budget.model_copy(update={"unit": "patient"})
        return Terms(budget, own)

    def dp_lapsed(self) -> bool:
        """Whether this site has had a budget and has none now, without its operator having said so."""
        return bool(self.ledger().charges()) and not self.privacy_terms() and not self._dp_policy().abandon

    def _dp_policy(self) -> DpPolicy:
        return load_settings(NodeSettings, self.settings_file).policy.dp

    def last_backup(self) -> str | None:
        at = last_backup(self.folder)
        return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds") if at else None

    def ledger(self) -> PrivacyLedger:
        return PrivacyLedger(self.folder / LEDGER)

    def examples(self) -> ExampleStore:
        return ExampleStore(self.folder / EXAMPLES, self.sealer)

    def journal(self) -> Journal:
        return Journal(self.folder / JOURNAL)

    def releases(self) -> ReleaseStore:
        return ReleaseStore(self.folder / self.settings.releases)
