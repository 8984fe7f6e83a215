"""A node's settings: the tables of node.toml."""

from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator
from pydantic_settings import SettingsConfigDict

from finer.node.training_hours import parse_window
from finer.runtime.address import Address
from finer.runtime.settings import OptionalPath, Settings, ZoneName
from finer.tagger.settings import TaggerSettings
from finer_core.federation.gate import GateRules
from finer_core.federation.recipe_limits import DEFAULT_LIMITS, RecipeLimits
from finer_core.federation.sampling import DEFAULT_ROUND_WORDS
from finer_core.inference.options import DeviceChoice
from finer_core.limits import MAX_COUNT
from finer_core.privacy import config
from finer_core.records import Record


class LearnerSettings(Record):
    """The [learner] table: where and when the node trains, and within what limits."""

    device: DeviceChoice = Field("auto", description="Where to train: auto, cuda or cpu.")
    threads: int = Field(0, ge=0, le=1024, description="CPU threads. 0 means every core that may be used.")
    metrics_listen: Address = Field("127.0.0.1:9461", description="Where Prometheus scrapes /metrics.")
    keep_releases: int = Field(3, ge=1, description="Newest releases kept, beside each type's best.")
    hours: tuple[str, ...] = Field(
        (), description='When to train, such as ["Mon-Fri 19:00-07:00", "Sat-Sun"]. Empty means always.'
    )
    timezone: ZoneName = Field("UTC", description='The IANA zone of those hours, such as "Europe/Oslo".')
    memory_mb: int = Field(
        0, ge=0, description="Stop training once the learner holds this many MiB of RAM. 0 for no cap."
    )
    yield_cpu: bool = Field(True, description="Train and gate only on CPU time that nothing else wants.")

    @field_validator("hours")
    @classmethod
    def _are_windows(cls, hours: tuple[str, ...]) -> tuple[str, ...]:
        for window in hours:
            parse_window(window)
        return hours


class GateSettings(GateRules):
    """The [gate] table: what a model must score, and how one that passes comes to be served."""

    promotion: Literal["auto", "manual"] = Field(
        "auto", description='"manual" serves a model that passed only after `finer node promote`.'
    )
    follow_rollbacks: bool = Field(
        True, description="Stop comparing with models that the aggregator has rolled back."
    )


class DpPolicy(config.PrivateRecipe):
    """The site's own budget, if it has one, and how it trains under its own or the charter's."""

    epsilon: float = Field(
        0, ge=0, le=config.MAX_EPSILON, description="This site's own budget, over all rounds. 0 for none."
    )
    delta: float = Field(
        config.DEFAULT_DELTA, ge=config.MIN_DELTA, le=config.MAX_DELTA, description="Its delta."
    )
    unit: config.Unit = Field("patient", description='What it protects: "patient" or "document".')
    abandon: bool = Field(False, description="Train without a budget, although this site has had one.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if 0 < self.epsilon < config.MIN_EPSILON:
            raise ValueError(f"epsilon must be 0, for none, or at least {config.MIN_EPSILON}")
        if self.model_fields_set & {"delta", "unit"} and "epsilon" not in self.model_fields_set:
            raise ValueError("delta and unit protect nothing without epsilon")
        return self

    @property
    def budget(self) -> config.Budget | None:
        """The site's own privacy budget, or None if epsilon is 0."""
        return config.Budget(epsilon=self.epsilon, delta=self.delta, unit=self.unit) if self.epsilon else None


class Policy(Record):
    """The site's own rules. Where the charter has the same rule, the stricter one holds."""

    min_sites: int = Field(0, ge=0, description="Join no sum that could end with fewer sites in its total.")
    max_updates_per_model: int = Field(
        5, ge=1, description="Unpublished updates from one model, after which each waits ever longer."
    )
    max_rounds_per_day: int = Field(
        48, ge=1, description="Polls, and updates, that may leave in 24 hours, whatever their model."
    )
    max_weight: int = Field(
        0,
        ge=0,
        le=MAX_COUNT,
        description="Words beyond which this site weighs no more. 0 leaves it to the plan.",
    )
    min_steps: int = Field(0, ge=0, le=50, description="Fewest steps of training behind an update.")
    fixed_layout: bool = Field(
        True, description="Train only the tensors that this site's last update trained."
    )
    keep_examples: Literal["always", "task"] = Field(
        "always", description='"task" deletes training examples once the task that learned them has closed.'
    )
    max_round_words: int = Field(
        0, ge=0, description="Annotated words that a round reads of examples that are kept. 0 for all."
    )
    review: bool = Field(
        False, description="Keep a sealed language model of each closed task's notes, for fsl-review."
    )
    withhold_scores: bool = Field(
        False, description="Keep the entropy vote, the gate's verdict and hold-out counts out of the poll."
    )
    recipe: RecipeLimits = RecipeLimits()
    dp: DpPolicy = DpPolicy()

    @model_validator(mode="after")
    def _reviews_only_without_dp(self) -> Self:
        if self.review and self.dp.epsilon:
            raise ValueError("review mixes patients' notes, so it cannot be on together with dp.epsilon")
        return self


NEW_POLICY: dict[str, Any] = {
    "max_weight": 50_000,
    "min_steps": 8,
    "max_round_words": DEFAULT_ROUND_WORDS,
    "recipe": DEFAULT_LIMITS,
    "dp": config.DEFAULT_RECIPE.model_dump(exclude_unset=True),
}
"""What `finer node init` writes. A settings file without these lines has no such limits."""


class NodeSettings(Settings):
    """The whole of node.toml. Environment variables that start with FINER_NODE_ override it."""

    model_config = SettingsConfigDict(env_prefix="FINER_NODE_")

    aggregator: Address = Field(description="The aggregator, by a name that its certificate holds.")
    proxy: str = Field(
        "", repr=False, description='An HTTP CONNECT proxy to it, such as "http://user:password@proxy:3128".'
    )
    key_file: Path = Field(description="The key that seals examples. It must lie outside this folder.")
    base_model: OptionalPath = Field(
        None, description="A folder with the charter's base model. Empty fetches it from the aggregator."
    )
    releases: Path = Field(Path("releases"), description="The release store, which taggers read.")
    learner: LearnerSettings = LearnerSettings()
    policy: Policy = Policy()
    gate: GateSettings = GateSettings()
    tagger: TaggerSettings = TaggerSettings()

    @field_validator("proxy")
    @classmethod
    def _is_proxy(cls, url: str) -> str:
        """Refuse a URL that gRPC cannot parse, which it would log, password and all, and then bypass."""
        try:
            parts = urlsplit(url)
            whole = parts.scheme == "http" and parts.hostname and parts.port
            if not url or (whole and parts.path in ("", "/") and not (parts.query or parts.fragment)):
                return url
        except ValueError:
            pass
        raise ValueError("write http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT with %-escapes")
