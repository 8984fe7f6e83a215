"""The aggregator's folder."""

from functools import cached_property
from pathlib import Path

from finer.aggregator.settings import AggregatorSettings
from finer.aggregator.storage.attestations import AttestationStore
from finer.aggregator.storage.checks import CheckStore
from finer.aggregator.storage.flags import Flags
from finer.aggregator.storage.model_registry import ModelRegistry
from finer.aggregator.storage.pending import PendingUpdate
from finer.aggregator.storage.polls import PollStore
from finer.aggregator.storage.round_store import RoundStore
from finer.aggregator.storage.schema import open_database
from finer.runtime.member import MemberDirectory
from finer.runtime.settings import load_settings
from finer_core.federation.published import ModelRef, model_digest
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, initial_model
from finer_core.weights.recipe import Recipe, for_a_budget, for_an_encoder


class AggregatorDirectory(MemberDirectory):
    """The aggregator's folder and the stores in it. Opening it creates or migrates the database."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "aggregator")
        self.database = folder / "state.sqlite"
        database = open_database(self.database)
        self.flags = Flags(database)
        self.rounds = RoundStore(database)
        self.attestations = AttestationStore(database)
        self.polls = PollStore(database)
        self.checks = CheckStore(database)
        self.registry = ModelRegistry(database, folder / "models")
        self.pending = PendingUpdate(folder / "pending")
        self.uploads = folder / "uploads"
        self.lock = folder / ".aggregator.lock"

    @cached_property
    def settings(self) -> AggregatorSettings:
        """The contents of aggregator.toml, read once."""
        return load_settings(AggregatorSettings, self.settings_file)

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe that goes into plans."""
        if not self.settings.rate_by_encoder:
            return self.settings.recipe
        return for_an_encoder(self.settings.recipe, width=self.base_model().hidden_size)

    def first_model(self, *, private: bool) -> Model:
        """Build model 0 from the base model and the recipe."""
        recipe = self.settings.recipe
        return initial_model(self.base_model(), for_a_budget(recipe) if private else recipe)

    def first_model_again(self, ref: ModelRef) -> Model | None:
        """Build model 0 as it was published, or return None if the recipe has changed since."""
        # The charter may have gained its budget since then.
        candidates = (self.first_model(private=private) for private in (False, True))
        return next((first for first in candidates if model_digest(first) == ref.digest), None)

    def base_model(self) -> BaseCheckpoint:
        """Open the base model, checked against the charter each time so that no damaged file is served."""
        return self.open_base_model(self.settings.base_model)
