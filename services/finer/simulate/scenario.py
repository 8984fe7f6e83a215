"""How a corpus is partitioned into tasks and sites."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from finer_core.limits import MAX_SITES
from finer_core.records import Record, added_field

HOSPITALS: dict[str, Any] = {
    "sites": 5,
    "joining": 0,
    "sampled": MAX_SITES,
    "partial_first": True,
    "holding": "documents",
    "unequal": True,
    "keep_examples": True,
}
"""The defaults of `finer simulate --hospitals`."""


class Scenario(Record):
    """The tasks, sites and rounds of a simulation. The defaults are the FG-a-PG-b benchmark's."""

    first: int = Field(ge=1, description="Types in the first task.")
    step: int = Field(ge=1, description="Types in each later task.")
    order: tuple[str, ...] = Field(
        (), description="The types to learn, in order, separated by commas. Without it, all, alphabetically."
    )
    rounds: int = Field(4, ge=1, le=1000, description="Rounds in each task.")
    sites: int = Field(10, ge=1, le=200, description="Sites in the first task. 1 is the central case.")
    joining: int = Field(4, ge=0, le=20, description="Sites that join with each later task.")
    sampled: int = Field(4, ge=1, description="Sites that train in a round.")
    coverage: float = Field(0.5, gt=0, le=1, description="Share of a task's types that a site annotates.")
    partial_first: bool = Field(False, description="Apply --coverage to the first task too.")
    slicing: Literal["rarest", "random", "mentions"] = Field(
        "rarest",
        description="A sentence goes to the task of its 'rarest' type, to a 'random' task, "
        "or to every task whose types it 'mentions'.",
    )
    holding: Literal["overlapping", "disjoint", "patients", "documents"] = Field(
        "overlapping",
        description="Sites hold 'overlapping' samples of a task's sentences, 'disjoint' parts, "
        "or whole 'patients' or 'documents' with a tenth held out.",
    )
    unequal: bool = added_field(
        False, description="The nth site holds 1/n as many patients or documents as the first."
    )
    keep_examples: bool = added_field(
        False, description="Sites keep earlier tasks' notes, as a new node does."
    )
    seed: int = Field(0, ge=0, description="Seeds the dealing, the sampling and the training.")

    @model_validator(mode="after")
    def _deals_whole_units(self) -> Self:
        if self.unequal and self.holding not in ("patients", "documents"):
            raise ValueError("--unequal needs --holding patients or documents")
        return self

    def sites_in(self, task: int) -> int:
        """Return the number of sites in a task, counted from 0."""
        return self.sites + task * self.joining if self.sites > 1 else 1
