"""What a run is and what it scored, as stored in result.json."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from finer.simulate.scenario import Scenario
from finer_core.privacy.config import Budget, PrivateRecipe
from finer_core.records import Record, added_field
from finer_core.text.scoring import score
from finer_core.text.spans import Document, Entity
from finer_core.weights.recipe import Recipe

NOTHING = ""  # in a confusion matrix: no span with these exact offsets


class Privacy(Record):
    """The budget of every site in a private run, and how they train under it."""

    budget: Budget
    recipe: PrivateRecipe


class Experiment(Record):
    """The settings of one run: its method, scenario and recipe, and any privacy budget."""

    method: str
    strength: float = 1.0  # scales a baseline's published distillation weights
    scenario: Scenario
    recipe: Recipe
    privacy: Privacy | None = added_field(None)


class Sources(Record):
    """Digests of what a run was made from."""

    encoder: str
    train: str
    test: str
    release: str
    unannotated: str = added_field("")


class Step(Record):
    """The scores after one task, over all types seen so far."""

    types: tuple[str, ...]
    new_types: tuple[str, ...]
    micro_f1: float
    macro_f1: float
    per_type: dict[str, float]
    first_task_micro_f1: float
    confusion: dict[str, dict[str, int]]  # annotated type, then predicted type


class Result(Record):
    """The contents of result.json: a finished run's scores, and what it was made from."""

    format: Literal[1] = 1
    steps: tuple[Step, ...]
    mean_micro_f1: float
    mean_macro_f1: float
    experiment: Experiment
    sources: Sources

    @classmethod
    def of(cls, steps: Sequence[Step], experiment: Experiment, sources: Sources) -> "Result":
        """Build a result from its steps, with their mean F1 scores to two decimals."""
        return cls(
            steps=tuple(steps),
            mean_micro_f1=round(fmean(step.micro_f1 for step in steps), 2),
            mean_macro_f1=round(fmean(step.macro_f1 for step in steps), 2),
            experiment=experiment,
            sources=sources,
        )

    @property
    def first_task_loss(self) -> float:
        """Points of micro-F1 that the first task's types lost between the first step and the last."""
        return self.steps[0].first_task_micro_f1 - self.steps[-1].first_task_micro_f1

    def forgetting(self, name: str) -> float | None:
        """Return a type's best F1 before the last step, less its last; None if it has no earlier score."""
        earlier = [step.per_type[name] for step in self.steps[:-1] if name in step.per_type]
        return max(earlier) - self.steps[-1].per_type.get(name, 0) if earlier else None


def score_step(
    documents: Sequence[Document], found: Sequence[Sequence[Entity]], tasks: Sequence[tuple[str, ...]]
) -> Step:
    """Score the last of `tasks`. Annotations of the types still to come do not count."""
    seen = tuple(name for types in tasks for name in types)
    tagged = [
        (d.annotated_for(frozenset(seen)), entities) for d, entities in zip(documents, found, strict=True)
    ]
    scores = score(tagged)
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    for document, entities in tagged:
        annotated = {(span.start, span.end): span.type for span in document.spans}
        predicted = {(e.start, e.end): e.type for e in entities if e.type in document.types}
        for place in annotated | predicted:
            confusion[annotated.get(place, NOTHING)][predicted.get(place, NOTHING)] += 1
    return Step(
        types=seen,
        new_types=tasks[-1],
        micro_f1=round(scores.micro_f1, 2),
        macro_f1=round(scores.macro_f1, 2),
        per_type={t: round(c.f1, 2) for t, c in scores.per_type.items() if c.support or c.predicted},
        first_task_micro_f1=round(scores.only(tasks[0]).micro_f1, 2),
        confusion={name: dict(row) for name, row in confusion.items()},
    )
