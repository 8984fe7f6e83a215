"""The demo's data: a corpus partitioned into two tasks, first among four hospitals and then among five."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Literal

from finer.demo import notes
from finer.simulate.partitioning import Stage, partition, sentences, task_types
from finer.simulate.scenario import Scenario
from finer_core.corpus.reading import load_corpus
from finer_core.errors import FinerError
from finer_core.text.spans import Document

MOST_WORDS = 100_000  # bounds the run's time on any corpus
_FEWEST_SENTENCES = 60  # so that no hospital's few sentences all fall into its hold-out
_SUMMARY = """\
Patient: Oriel Vask, seen 12 March 2024. MRN 4471902, phone 617-555-0142.
Admitted for pneumonia on 14 March 2024. No sign of pulmonary embolism on CT.
Family history includes lung cancer. Allergic to torvacillin.
Started zelvamol 20 mg daily for gout. Return if you develop angina."""


@dataclass(frozen=True)
class DemoScenario:
    """What the demo trains and scores on, and for how long. `source` names the corpus in words."""

    source: str
    stages: Sequence[Stage]
    test: Sequence[Document]
    rounds: int  # in each task
    epochs: int  # in each round
    summary: str = ""  # a note on which to show assertions and de-identification
    kept: Sequence[str] = ()  # the types that identify nobody


def synthetic_scenario() -> DemoScenario:
    """Build the default scenario, from 600 synthetic training notes and 200 test notes."""
    first, second = notes.TASKS
    # Slicing by type would leave the second task's templated sentences with almost no name or date, unlike a
    # hospital's later notes, and distillation keeps only the old types that the new text holds.
    stages = _two_tasks(notes.generate(600, seed=1, split="train"), first + second, slicing="random")
    test = notes.generate(200, seed=2, split="test")
    source = "synthetic notes, whose test names and drugs never occur in training"
    return DemoScenario(source, stages, test, rounds=3, epochs=1, summary=_SUMMARY, kept=second)


def corpus_scenario(train: Path, test: Path, encoding: str | None = None) -> DemoScenario:
    """Build a scenario from a corpus, of which a random sample of up to MOST_WORDS words trains.

    Raises FinerError if `train` has too few types or sentences, or `test` annotates none of its types.
    """
    corpus, scored = load_corpus(train, encoding), load_corpus(test, encoding)
    types = sorted({span.type for document in corpus.documents for span in document.spans})
    if len(types) < 2:
        raise FinerError(
            f"{train}: annotates {len(types)} of the 2 types that two tasks need. Use another corpus."
        )
    if not scored.types & set(types):
        raise FinerError(f"{test}: annotates none of the types of {train}. Give two parts of one corpus.")
    pool = [sentence for document in corpus.documents for sentence in sentences(document)]
    if len(pool) < _FEWEST_SENTENCES:
        raise FinerError(f"{train}: has {len(pool)} sentences, and five hospitals need {_FEWEST_SENTENCES}.")
    random.Random(0).shuffle(pool)
    words = accumulate(len(sentence.text.split()) for sentence in pool)
    taken = [sentence for sentence, total in zip(pool, words, strict=True) if total <= MOST_WORDS]
    sampled = f" (a random {len(taken):,} of its {len(pool):,} sentences)" if len(taken) < len(pool) else ""
    stages = _two_tasks(taken, types, slicing="rarest")
    return DemoScenario(f"{train}{sampled}", stages, scored.documents, rounds=4, epochs=2)


def _two_tasks(
    documents: Sequence[Document], types: Sequence[str], *, slicing: Literal["rarest", "random"]
) -> list[Stage]:
    """Partition a corpus into two tasks, so that no sentence is in both or at two hospitals.

    Each hospital annotates about three types in four, or half where the first task has three or fewer.
    """
    first = (len(types) + 1) // 2
    scenario = Scenario(
        first=first,
        step=len(types) - first,
        order=tuple(types),
        slicing=slicing,
        sites=4,
        joining=1,
        holding="disjoint",
        coverage=0.75 if first > 3 else 0.5,
        partial_first=True,
    )
    return partition(documents, task_types(scenario, types), scenario)
