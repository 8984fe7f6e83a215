"""The aggregator's settings, as aggregator.toml gives them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator
from pydantic_settings import SettingsConfigDict

from finer.runtime.address import Address
from finer.runtime.settings import OptionalPath, Settings, ZoneName
from finer_core.federation.bound import NO_BOUND, UpdateBound
from finer_core.federation.coordinator import DEFAULT_MAX_WEIGHT, SumBits
from finer_core.federation.detector import TaskRules
from finer_core.federation.gate import GateRules
from finer_core.limits import MAX_COUNT
from finer_core.records import Record
from finer_core.weights.recipe import Recipe


class Schedule(Record):
    """When rounds open without an operator's request."""

    cron: str = Field("", description='When rounds open, such as "0 2 * * *". Empty means only on demand.')
    timezone: ZoneName = Field("UTC", description='The zone of `cron`, such as "Europe/Madrid".')
    catch_up: bool = Field(True, description="After downtime, run one round if any were missed.")

    @field_validator("cron")
    @classmethod
    def _valid_cron(cls, cron: str) -> str:
        try:
            if cron:
                next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"not a cron line that ever fires ({error})") from None
        return cron

    def next_after(self, moment: datetime) -> datetime | None:
        """Return the first scheduled time after `moment`, or None if there is none."""
        if not self.cron:
            return None
        # Within the hour that autumn repeats, cronsim offers a fixed time's first occurrence, which is past.
        times = CronSim(self.cron, moment.astimezone(ZoneInfo(self.timezone)))
        return next((time for time in times if time.timestamp() > moment.timestamp()), None)


class Deadlines(Record):
    """How long each step of a round waits for the sites.

    A step ends as soon as every site has answered, so only an absent site makes a round wait.
    """

    check_in: float = Field(600, gt=0, description="Seconds for sites to gate the last model and check in.")
    poll: float = Field(900, gt=0, description="Seconds for a site to work out its poll answers.")
    train: float = Field(14_400, gt=0, description="Seconds for a site to train.")
    upload: float = Field(1800, gt=0, description="Seconds for a site to mask and send its update.")
    step: float = Field(120, gt=0, description="Seconds for each other step of a secure sum.")


class CheckRules(GateRules):
    """What a model must score on the steward's check set, if there is one."""

    tolerance: float = Field(
        10.0, ge=0, le=100, description="Points of recall or F1 that may be lost on the check set."
    )


class AggregatorSettings(Settings):
    """The contents of aggregator.toml, which FINER_AGGREGATOR_* environment variables override."""

    model_config = SettingsConfigDict(env_prefix="FINER_AGGREGATOR_")

    listen: Address = Field("0.0.0.0:50050", description="Where sites connect, over mutual TLS.")
    metrics_listen: Address = Field("127.0.0.1:9460", description="Where Prometheus scrapes /metrics.")
    base_model: OptionalPath = Field(None, description="A folder with the charter's base model, if no hub.")
    key_file: OptionalPath = Field(None, description="The key that seals backups, outside this folder.")
    max_weight: int = Field(
        DEFAULT_MAX_WEIGHT, ge=1, le=MAX_COUNT, description="Words beyond which a site weighs no more."
    )
    sum_bits: SumBits = Field(
        32, description="16 halves an update and its download, where the cohort allows."
    )
    keep_models: int = Field(10, ge=2, description="Newest models whose weights are kept, beside teachers.")
    rate_by_encoder: bool = Field(
        False, description="Unless recipe.learning_rate is set, take the rate for the encoder's size."
    )
    schedule: Schedule = Schedule()
    deadlines: Deadlines = Deadlines()
    tasks: TaskRules = TaskRules()
    recipe: Recipe = Recipe()
    update_bound: UpdateBound = NO_BOUND
    check_set: CheckRules = CheckRules()

    @field_validator("sum_bits", mode="before")
    @classmethod
    def _from_text(cls, bits: object) -> object:
        return int(bits) if bits in ("16", "32") else bits  # as an environment variable gives it
