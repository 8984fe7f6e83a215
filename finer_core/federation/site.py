"""A site's half of a round: its poll answers and its update, each as a vector to be summed."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from finer_core.federation.averaging import encode_update
from finer_core.federation.gate import Status
from finer_core.federation.plan import PollPlan, TrainPlan
from finer_core.federation.poll import Tally, encode_tally
from finer_core.federation.quantiser import Vector
from finer_core.federation.sampling import count_words
from finer_core.records import canonical
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import Weights
from finer_core.weights.model import Model, grow
from finer_core.weights.recipe import Recipe


@dataclass(frozen=True)
class Drift:
    """How far entropy on unseen text lies above that on earlier text, and whether the text changed."""

    rise: float
    vote: bool


class Trainer(Protocol):
    """What a round needs of local training, stated here so that this package needs no torch."""

    def train(
        self,
        documents: Sequence[Document],
        *,
        model: Model,
        teacher: Model | None,
        recipe: Recipe,
        seed: int,
        generators: Sequence[bytes] = (),
    ) -> Weights:
        """Train `model` on `documents` and return its new tensors. The first task has no `teacher`."""

    def text_changed(self, model: Model, *, earlier: Sequence[Document], unseen: Sequence[Document]) -> Drift:
        """Measure how far `unseen` text differs from `earlier` text, as `model` reads both."""


@dataclass(frozen=True)
class Verdict:
    """What a site's gate made of one model, and the model's hold-out counts by type."""

    status: Status
    holdout: Mapping[str, Counts] = field(default_factory=dict)


def measure_drift(
    trainer: Trainer, model: Model, *, earlier: Sequence[Document], unseen: Sequence[Document]
) -> Drift:
    """Compare `unseen` text with `earlier` text that was never trained on, both under `model`."""
    if not (earlier and unseen and set(model.labels.types) - model.folded):
        return Drift(0.0, vote=False)
    return trainer.text_changed(model, earlier=earlier, unseen=unseen)


def poll_vector(
    plan: PollPlan, *, covers: Collection[str], has_new_examples: bool, drift: Drift, verdict: Verdict | None
) -> Vector:
    """Encode a site's poll answers. It abstains with no `verdict`, or an unverified one."""
    answers = Tally(
        sites=1,
        with_new_examples=int(has_new_examples),
        entropy_votes=int(drift.vote),
        accepted=int(verdict is not None and verdict.status == "passed"),
        rejected=int(verdict is not None and verdict.status == "failed"),
        type_votes=dict.fromkeys(covers, 1),
        holdout=verdict.holdout if verdict else {},
    )
    return encode_tally(answers, plan.catalogue)


def capped_weight(weight: int, plan: TrainPlan, max_weight: int) -> int:
    """Hold a site's weight to the plan's cap, and to the site's own `max_weight` unless that is 0."""
    return max(1, min(weight, max_weight or weight, plan.quantiser.max_weight))


def update_vector(
    plan: TrainPlan,
    trainer: Trainer,
    documents: Sequence[Document],
    *,
    site: str,
    parent: Model,
    teacher: Model | None,
    generators: Sequence[bytes] = (),
    max_weight: int = 0,
    check: Callable[[Vector], None] | None = None,
    dither_key: bytes | None = None,
) -> Vector:
    """Train on `documents` and encode the update, whose weight is their annotated words, capped.

    `check` may refuse the update. It is shown it in 32 bits, since a 16-bit vector's dither would pass for a
    change. `dither_key` is as for `encode_update`.
    """
    start = grow(parent, plan.new_types)
    seed = int.from_bytes(hashlib.sha256(canonical([plan.seed, plan.round, site])).digest()[:7])
    trained = trainer.train(
        documents, model=start, teacher=teacher, recipe=plan.recipe, seed=seed, generators=generators
    )
    words = count_words(document for document in documents if document.types)
    encode = partial(
        encode_update,
        start,
        trained,
        weight=capped_weight(words, plan, max_weight),
        covers=frozenset[str]().union(*(document.types for document in documents)),
        bound=plan.bound,
        head_average=plan.recipe.head_average,
        dither_key=dither_key,
    )
    vector = encode(quantiser=plan.quantiser)
    if check:
        check(encode(quantiser=plan.quantiser.wide) if plan.quantiser.narrow_clip else vector)
    return vector
