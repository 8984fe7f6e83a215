"""Compute the epsilon spent, and the noise for the next round, by Opacus's Rényi analysis.

Mironov et al. 2019, https://arxiv.org/abs/1908.10530; to (epsilon, delta) by Balle et al. 2020,
https://arxiv.org/abs/1905.09982

Group n holds the units that first trained in a site's nth private round. Every group is planned for, whether
or not it has members, so the noise follows from the DP config and the rounds, never from who is in the data.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from finer_core.privacy.config import Budget, PrivateRecipe

_HIGH_ORDERS = (40, 48, 56, 64, 80, 96, 128, 192, 256, 384, 512)
ORDERS = (1.5, *(n / 4 for n in range(8, 16)), 4, 4.5, 5, 5.5, *range(6, 33), *_HIGH_ORDERS)

_LEAST_NOISE = 0.25
_PRECISION = 1.001
# After the budget tightens, a group that would need over this times a fresh group's noise retires instead.
_MOST_EXTRA_NOISE = 2.0


@dataclass(frozen=True)
class Mechanism:
    """One round of DP-SGD: `steps` Poisson samples, each summed and given noise.

    The noise's standard deviation is `noise` times the clip norm.
    """

    noise: float
    sampling_rate: float
    steps: int


History = tuple[Mechanism, ...]


@dataclass(frozen=True)
class Allowance:
    """The mechanism for the next round, which every group from `oldest` on can afford."""

    mechanism: Mechanism
    oldest: int


def epsilon_spent(history: Sequence[Mechanism], *, delta: float) -> float:
    """Return the epsilon, at `delta`, of all the rounds in `history` together; zero if it has none."""
    from opacus.accountants.analysis.rdp import get_privacy_spent

    if not history:
        return 0.0
    with warnings.catch_warnings():
        # At the first or last order the bound is loose, and still holds.
        warnings.filterwarnings("ignore", "Optimal order")
        epsilon, _ = get_privacy_spent(orders=ORDERS, rdp=sum(map(_divergences, history)), delta=delta)
    return max(float(epsilon), 0.0)


def allowance(histories: Sequence[History], *, budget: Budget, recipe: PrivateRecipe) -> Allowance:
    """Choose the next round's noise, and the oldest group that may train in it.

    `histories[n - 1]` is what group n has been charged; the round adds one more group.
    """
    noise = fresh = calibrate(budget=budget, recipe=recipe)
    oldest = len(histories) + 1
    for history in reversed(histories):
        if len(history) >= recipe.rounds or (needed := _needed(history, fresh, budget, recipe)) is None:
            break
        noise, oldest = max(noise, needed), oldest - 1
    return Allowance(Mechanism(noise, recipe.sampling_rate, recipe.steps), oldest)


@lru_cache(maxsize=64)
def calibrate(*, budget: Budget, recipe: PrivateRecipe) -> float:
    """Return the least noise at which a fresh unit stays within `budget` for all of `recipe.rounds`."""
    noise = 2 * _LEAST_NOISE
    while not _lasts((), noise, budget, recipe):
        noise *= 2
    return _least_noise((), noise / 2, noise, budget, recipe)


@lru_cache(maxsize=4096)
def _needed(history: History, fresh: float, budget: Budget, recipe: PrivateRecipe) -> float | None:
    if _lasts(history, fresh, budget, recipe):
        return fresh
    if _lasts(history, _MOST_EXTRA_NOISE * fresh, budget, recipe):
        return _least_noise(history, fresh, _MOST_EXTRA_NOISE * fresh, budget, recipe)
    return None


def _least_noise(history: History, low: float, high: float, budget: Budget, recipe: PrivateRecipe) -> float:
    """Find by bisection the least noise that keeps within `budget`; `high` must be enough."""
    while high > low * _PRECISION:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if _lasts(history, middle, budget, recipe) else (middle, high)
    return high


def _lasts(history: History, noise: float, budget: Budget, recipe: PrivateRecipe) -> bool:
    ahead = (Mechanism(noise, recipe.sampling_rate, recipe.steps),) * (recipe.rounds - len(history))
    return epsilon_spent(history + ahead, delta=budget.delta) <= budget.epsilon


@lru_cache(maxsize=4096)
def _divergences(mechanism: Mechanism) -> NDArray[np.float64]:
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.asarray(
        compute_rdp(
            q=mechanism.sampling_rate, noise_multiplier=mechanism.noise, steps=mechanism.steps, orders=ORDERS
        )
    )
