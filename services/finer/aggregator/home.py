"""The aggregator's folder."""

from functools import cached_property
from pathlib import Path

from finer.aggregator.checkpoints import Checkpoints
from finer.aggregator.database import open_database
from finer.aggregator.flags import Flags
from finer.aggregator.history import ModelHistory
from finer.aggregator.ledger import Ledger
from finer.aggregator.pending import PendingUpdate
from finer.aggregator.settings import AggregatorSettings
from finer.runtime.member import MemberHome
from finer.runtime.settings import load_settings
from finer_core.weights.checkpoint import Checkpoint
from finer_core.weights.model import Model, initial_model

_PRIVATE_LORA_RANK = 8


class AggregatorHome(MemberHome):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "aggregator")
        self.database = folder / "state.sqlite"
        database = open_database(self.database)
        self.flags = Flags(database)
        self.ledger = Ledger(database)
        self.checkpoints = Checkpoints(database)
        self.history = ModelHistory(database, folder / "models")
        self.pending = PendingUpdate(folder / "pending")
        self.uploads = folder / "uploads"
        self.lock = folder / ".aggregator.lock"

    @cached_property
    def settings(self) -> AggregatorSettings:
        return load_settings(AggregatorSettings, self.settings_file)

    def first_model(self, *, private: bool) -> Model:
        """Model 0. Noise falls on every trainable number, so a private federation defaults to adapters."""
        recipe = self.settings.recipe
        if private and "lora_rank" not in recipe.model_fields_set:
            recipe = recipe.model_copy(update={"lora_rank": _PRIVATE_LORA_RANK})
        return initial_model(self.base_model(), recipe)

    def base_model(self) -> Checkpoint:
        """Checked against the charter at each call, so a file that was damaged is never passed on."""
        return self.open_base_model(self.identity.held_charter().charter, self.settings.base_model)
