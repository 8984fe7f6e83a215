"""Partitions a corpus: its types into tasks, its sentences into slices, and each slice among sites."""

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from finer.simulate.scenario import Scenario
from finer.simulate.units import deal_units
from finer_core.errors import FinerError
from finer_core.text.segments import find_sentences, find_words
from finer_core.text.spans import Document, Span

# The share of a slice that one site holds: the benchmark gives less where all sites annotate the same type.
_HELD_WITH_ONE_TYPE, _HELD = 0.3, 0.6


@dataclass(frozen=True)
class Stage:
    """A task's new types, and what each site holds while it lasts."""

    types: tuple[str, ...]
    holdings: Mapping[str, Sequence[Document]]


def task_types(scenario: Scenario, types: Collection[str]) -> list[tuple[str, ...]]:
    """Return each task's new types, in order. Raises FinerError if the scenario does not fit `types`."""
    order = scenario.order or tuple(sorted(types))
    if unknown := [name for name in order if name not in types]:
        raise FinerError(
            f"--order: the training corpus has no new type {unknown[0]!r}. It has {', '.join(sorted(types))}."
        )
    if len(set(order)) < len(order):
        raise FinerError("--order: names a type twice. Name each once.")
    if scenario.first > len(order):
        raise FinerError(f"--first: there are only {len(order)} types to learn. Choose at most that many.")
    edges = [0, *range(scenario.first, len(order), scenario.step), len(order)]
    return [order[start:stop] for start, stop in pairwise(edges)]


def partition(
    documents: Sequence[Document], tasks: Sequence[tuple[str, ...]], scenario: Scenario
) -> list[Stage]:
    """Divide the documents, or their sentences, among tasks and sites, the same way for the same seed.

    Raises FinerError if a task gets no sentence that covers one of its types.
    """
    rng = random.Random(scenario.seed)
    deal = deal_units if scenario.holding in ("patients", "documents") else _deal_sentences
    stages = []
    for number, (types, shares) in enumerate(zip(tasks, deal(documents, tasks, scenario, rng), strict=True)):
        holdings = _annotate(shares, types, number, scenario, rng)
        if missing := set(types).difference(*(d.types for held in holdings.values() for d in held)):
            raise FinerError(
                f"task {number + 1} gets no sentence that covers {min(missing)!r}: the training corpus is "
                "too small for this many tasks. Raise --first or --step, or leave the type out with --order."
            )
        stages.append(Stage(types, holdings))
    return stages


def sentences(document: Document) -> Iterator[Document]:
    """Yield a document's sentences as documents, leaving two joined where a span crosses between them."""
    _, words = find_words(document.text)
    starts = [int(words[n, 0]) for n in find_sentences(document.text, words)[1:-1]]
    spans, begins = document.spans, [span.start for span in document.spans]
    cuts = [at for at in starts if not (n := bisect_left(begins, at)) or spans[n - 1].end <= at]
    for start, stop in pairwise([0, *cuts, len(document.text)] if len(words) else []):
        inside = spans[bisect_left(begins, start) : bisect_left(begins, stop)]
        moved = tuple(Span(span.start - start, span.end - start, span.type) for span in inside)
        yield Document(document.id, document.text[start:stop], moved, document.types, document.patient)


def _slices(
    pool: Sequence[Document], tasks: Sequence[tuple[str, ...]], scenario: Scenario, rng: random.Random
) -> list[list[Document]]:
    if scenario.slicing == "mentions":
        return [[d for d in pool if any(span.type in types for span in d.spans)] for types in tasks]
    task_of = {name: number for number, types in enumerate(tasks) for name in types}
    edges = [0, *(len(pool) * done // len(task_of) for done in accumulate(map(len, tasks)))]
    if scenario.slicing == "random":
        return [list(pool[start:stop]) for start, stop in pairwise(edges)]
    room = [stop - start for start, stop in pairwise(edges)]
    mentions = Counter(span.type for document in pool for span in document.spans)
    slices: list[list[Document]] = [[] for _ in tasks]
    for document in pool:
        present = sorted(
            {s.type for s in document.spans if s.type in task_of}, key=lambda t: (mentions[t], t)
        )
        open_tasks = [number for number, part in enumerate(slices) if len(part) < room[number]]
        wanted = [task_of[name] for name in present if task_of[name] in open_tasks]
        slices[wanted[0] if wanted else rng.choice(open_tasks)].append(document)
    return slices


def _deal_sentences(
    documents: Sequence[Document], tasks: Sequence[tuple[str, ...]], scenario: Scenario, rng: random.Random
) -> Iterator[list[list[Document]]]:
    pool = [sentence for document in documents for sentence in sentences(document)]
    rng.shuffle(pool)
    for number, part in enumerate(_slices(pool, tasks, scenario, rng)):
        count = scenario.sites_in(number)
        size = math.ceil(len(part) * (_HELD_WITH_ONE_TYPE if scenario.step == 1 else _HELD))
        disjoint = scenario.holding == "disjoint" or count == 1
        yield [part[n::count] if disjoint else rng.sample(part, size) for n in range(count)]


def _annotate(
    held: Sequence[Sequence[Document]],
    types: tuple[str, ...],
    number: int,
    scenario: Scenario,
    rng: random.Random,
) -> dict[str, list[Document]]:
    if (count := len(held)) == 1:
        return {site_name(0): [document.annotated_for(frozenset(types)) for document in held[0]]}
    # Drawn even when unused, so that --partial-first changes nothing but the first task's coverage.
    coverages = _coverages(types, count, scenario.coverage, rng)
    if number == 0 and not scenario.partial_first:
        coverages = [frozenset(types)] * count
    return {
        site_name(n): [document.annotated_for(coverages[n]) for document in held[n]]
        for n in range(count)
        if held[n]
    }


def _coverages(types: tuple[str, ...], count: int, share: float, rng: random.Random) -> list[frozenset[str]]:
    """Draw a random `share` of `types` for each site, from shuffled queues so that every type has a site."""
    size = max(math.ceil(share * len(types)), math.ceil(len(types) / count))
    coverages: list[frozenset[str]] = []
    queue: list[str] = []
    for _ in range(count):
        chosen, queue = queue[:size], queue[size:]
        if len(chosen) < size:
            queue = rng.sample(types, len(types))
            chosen += [name for name in queue if name not in chosen][: size - len(chosen)]
            queue = [name for name in queue if name not in chosen]
        coverages.append(frozenset(chosen))
    return coverages


def site_name(number: int) -> str:
    """Return the name of a site counted from 0: the first is "site-1"."""
    return f"site-{number + 1}"
