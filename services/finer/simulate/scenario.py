"""How a corpus is dealt into tasks and sites. The defaults are the FG-a-PG-b benchmark's."""

from typing import Literal

from pydantic import Field

from finer_core.records import Record


class Scenario(Record):
    first: int = Field(ge=1)  # types in the first task
    step: int = Field(ge=1)  # types in each later one
    order: tuple[str, ...] = ()  # every type that takes part; by default all, alphabetically
    slicing: Literal["rarest", "random", "mentions"] = "rarest"
    sites: int = Field(10, ge=1, le=200)  # one site is the central case: it holds all, and nobody joins it
    joining: int = Field(4, ge=0, le=20)
    sampled: int = Field(4, ge=1)
    holding: Literal["overlapping", "disjoint"] = "overlapping"
    coverage: float = Field(0.5, gt=0, le=1)  # the share of a task's types that a site annotates
    partial_first: bool = False
    rounds: int = Field(5, ge=1, le=1000)
    seed: int = Field(0, ge=0)
