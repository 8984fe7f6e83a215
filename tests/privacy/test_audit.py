"""An audit in one run, of the vectors that a private site would mask.

Steinke, Nasr and Jagielski 2023, https://arxiv.org/abs/2305.08846
"""

import numpy as np
import pytest
from scipy import optimize, stats

from finer_core.federation.averaging import apply_update
from finer_core.federation.bound import DEFAULT_BOUND
from finer_core.federation.plan import TrainPlan
from finer_core.federation.private_site import private_update_vector
from finer_core.federation.published import ModelRef, Task
from finer_core.federation.quantiser import Quantiser
from finer_core.learning.batches import make_examples
from finer_core.learning.private import PrivateTrainer
from finer_core.privacy.accounting import Mechanism, calibrate
from finer_core.privacy.config import DEFAULT_RECIPE, Budget
from finer_core.text.spans import Document, Span
from finer_core.weights.model import grow, initial_model
from finer_core.weights.recipe import Recipe

CANARIES, GUESSES, CONFIDENCE = 600, 200, 0.999
TYPES = [f"T{n}" for n in range(CANARIES)]
BUDGET = Budget(epsilon=2, unit="document")


def lower_bound(right):
    """The epsilon below which so many right guesses are rarer than 1 - CONFIDENCE: their Corollary 5.4."""

    def chance(epsilon):
        guesses = stats.binom(GUESSES, 1 / (1 + np.exp(-epsilon)))
        steps = np.arange(1, right + 1)
        slack = ((guesses.sf(right - steps - 1) - guesses.sf(right - 1)) / steps).max()
        return guesses.sf(right - 1) + 2 * CANARIES * BUDGET.delta * slack - (1 - CONFIDENCE)

    return optimize.brentq(chance, 0, 20) if chance(0) < 0 else 0.0


def audit(base, noise):
    """Each canary is a note with a type of its own, so its gradient lies in rows that no other moves much."""
    trainer, recipe = PrivateTrainer(base, device="cpu"), DEFAULT_RECIPE
    start = model = grow(initial_model(base, Recipe(lora_rank=2)), TYPES)
    canaries = [Document("", "fever", (Span(0, 5, name),), frozenset(TYPES)) for name in TYPES]
    member = np.random.default_rng(0).random(CANARIES) < 0.5
    plan = TrainPlan(
        round=1,
        model=ModelRef(version=0, digest="0" * 64),
        task=Task(number=1, cause="types"),
        new_types=(),
        recipe=Recipe(),
        quantiser=Quantiser(sites=3, max_weight=200_000),
        bound=DEFAULT_BOUND,
    )
    change = dict.fromkeys(start.tensors, 0.0)
    for _ in range(recipe.rounds):  # an aggregator that lies sends the same model each time
        vector = private_update_vector(
            plan,
            trainer,
            [[canary] for canary, inside in zip(canaries, member, strict=True) if inside],
            private=recipe,
            mechanism=Mechanism(noise, recipe.sampling_rate, recipe.steps),
            declared=TYPES,
            parent=start,
            teacher=None,
        )
        model = apply_update(start, vector, contributors=1, quantiser=plan.quantiser).model
        change = {name: total + model.tensors[name] - start.tensors[name] for name, total in change.items()}
    network = trainer.network(start).eval()
    batch = network.collate(make_examples(canaries, trainer.windower("sentences"), start.labels))
    feature, rows = network.forward(batch).features[0].detach().numpy(), batch.labels.numpy()
    order = np.argsort(change["classifier.weight"][rows] @ feature + change["classifier.bias"][rows])
    return int((~member[order[: GUESSES // 2]]).sum() + member[order[-GUESSES // 2 :]].sum())


@pytest.mark.slow
def test_an_audit_finds_less_than_the_claimed_epsilon_and_more_with_the_noise_off(base):
    right = audit(base, calibrate(budget=BUDGET, recipe=DEFAULT_RECIPE))
    bare = audit(base, 0.0)
    print(f"{right} and {bare} right of {GUESSES}: epsilon {lower_bound(right):.2f}, {lower_bound(bare):.2f}")
    assert right > GUESSES / 2  # the canaries are seen through the noise, so the audit has power
    assert lower_bound(right) < BUDGET.epsilon < lower_bound(bare)
