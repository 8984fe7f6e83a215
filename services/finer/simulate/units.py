"""Deals a corpus by whole patients or documents, as hospitals hold it and a privacy budget protects it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

from finer.simulate.scenario import Scenario
from finer_core.errors import FinerError
from finer_core.privacy.config import Unit
from finer_core.text.spans import Document

T = TypeVar("T")

_HELD_OUT = 0.1  # as at a node


def by_unit(documents: Sequence[Document], unit: Unit) -> list[list[Document]]:
    """Group documents by their patient or by their text. Raises FinerError if one lacks its patient."""
    groups: dict[str | None, list[Document]] = defaultdict(list)
    for document in documents:
        groups[document.patient if unit == "patient" else document.text].append(document)
    if lacking := groups.get(None):
        raise FinerError(
            f"--train: {len(lacking):,} documents name no patient. Give each its `patient` in canonical "
            "JSONL, or deal documents instead: --unit document under a budget, else --holding documents."
        )
    return list(groups.values())


def deal_units(
    documents: Sequence[Document], tasks: Sequence[tuple[str, ...]], scenario: Scenario, rng: random.Random
) -> list[list[list[Document]]]:
    """Return each task's documents, site by site. A tenth of the units are held out, and none is dealt twice.

    A task's share of the units is its share of the types.
    """
    units = by_unit(documents, "patient" if scenario.holding == "patients" else "document")
    rng.shuffle(units)
    del units[: int(_HELD_OUT * len(units))]
    types = sum(map(len, tasks))
    edges = [0, *(len(units) * done // types for done in accumulate(map(len, tasks)))]
    counts = (scenario.sites_in(number) for number in range(len(tasks)))
    return [
        [
            [document for unit in held for document in unit]
            for held in deal(units[start:stop], count, scenario)
        ]
        for (start, stop), count in zip(pairwise(edges), counts, strict=True)
    ]


def deal(things: Sequence[T], sites: int, scenario: Scenario) -> list[Sequence[T]]:
    """Divide `things` among `sites`: evenly, or in the ratio 1 : 1/2 : 1/3 and so on if `unequal`."""
    if not scenario.unequal:
        return [things[n::sites] for n in range(sites)]
    shares = [0, *accumulate(1 / n for n in range(1, sites + 1))]
    edges = [round(len(things) * share / shares[-1]) for share in shares]
    return [things[start:stop] for start, stop in pairwise(edges)]
