"""node.toml."""

from pathlib import Path
from typing import Literal

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from finer.runtime.address import Address
from finer.runtime.settings import OptionalPath, Settings
from finer.tagger.settings import TaggerSettings
from finer_core.federation.gate import GateRules
from finer_core.inference.options import DeviceChoice
from finer_core.records import Record


class LearnerSettings(Record):
    device: DeviceChoice = Field("auto", description="Where to train: auto, cuda or cpu.")
    threads: int = Field(0, ge=0, le=1024, description="CPU threads. 0 means every core that may be used.")
    metrics_listen: Address = Field("127.0.0.1:9461", description="Where Prometheus scrapes /metrics.")
    keep_releases: int = Field(3, ge=1, description="Newest releases kept, beside each type's best.")


class Policy(Record):
    """The site's own rules. Where the charter has the same rule, the stricter one holds."""

    min_sites: int = Field(0, ge=0, description="Join no sum that could end with fewer sites in its total.")
    max_updates_per_model: int = Field(
        5, ge=1, description="Updates sent from one parent model, after which this site sends no more."
    )
    keep_examples: Literal["always", "task"] = Field(
        "always", description='"task" deletes training examples once the task that learned them has closed.'
    )
    review: bool = Field(
        False, description="Keep a sealed language model of each closed task's notes, for fsl-review."
    )


class NodeSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="FINER_NODE_")

    aggregator: Address = Field(description="The aggregator, by a name that its certificate holds.")
    proxy: str = Field(
        "", description='An HTTP CONNECT proxy to the aggregator, such as "http://proxy:3128".'
    )
    key_file: Path = Field(description="The key that seals examples. It must lie outside this folder.")
    base_model: OptionalPath = Field(None, description="A folder with the charter's base model, if no hub.")
    learner: LearnerSettings = LearnerSettings()
    policy: Policy = Policy()
    gate: GateRules = GateRules()
    tagger: TaggerSettings = TaggerSettings()
