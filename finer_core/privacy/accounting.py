"""Compute the epsilon spent, and the noise for the next round, by Opacus's accountants.

The Rényi analysis always holds: Mironov et al. 2019, https://arxiv.org/abs/1908.10530; to (epsilon, delta) by
Balle et al. 2020, https://arxiv.org/abs/1905.09982. The PRV accountant is tighter, and holds for rounds that
were fixed in advance: Gopi et al. 2021, https://arxiv.org/abs/2106.02848

Group n holds the units that first trained in a site's nth private round. Every group is planned for, whether
or not it has members, so the noise follows from the DP config and the rounds, never from who is in the data.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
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
_LEAST_SIGNAL_TO_NOISE = 50  # docs/benchmarks-privacy.md has the runs behind it
# Beyond these, the PRV accountant's rounding could matter, or its grid grows too large.
_PRV_LEAST_DELTA, _PRV_MOST_STEPS, _PRV_MOST_EPSILON = 1e-9, 10_000, 30
_PRV_ERROR = 0.01  # of epsilon, which is added to its estimate
_PRV_SAVES_AT_MOST = 0.2  # of the noise, which bounds the search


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
    return min(_renyi_epsilon(history, delta), _prv_epsilon(history, delta)) if history else 0.0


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


def units_needed(mechanism: Mechanism, *, rounds: int) -> int:
    """Estimate how many units a site needs for their gradients to stand out from the noise.

    Over all the steps, the gradients add up in proportion to their number, and the noise to its root.
    """
    signal = mechanism.sampling_rate * math.sqrt(mechanism.steps * rounds)
    return math.ceil(_LEAST_SIGNAL_TO_NOISE * mechanism.noise / signal)


@lru_cache(maxsize=64)
def calibrate(*, budget: Budget, recipe: PrivateRecipe) -> float:
    """Return the least noise at which a fresh unit stays within `budget` for all of `recipe.rounds`."""

    def excess(bound: Callable[[History, float], float], noise: float) -> float:
        return bound(_ahead((), noise, recipe), budget.delta) - budget.epsilon

    noise = 2 * _LEAST_NOISE
    while excess(_renyi_epsilon, noise) > 0:
        noise *= 2
    noise = _least_noise(lambda each: excess(_renyi_epsilon, each) <= 0, noise / 2, noise)
    if (spare := excess(_prv_epsilon, noise)) >= 0:
        return noise
    # Each try is slow, so take secant steps, and keep the last noise that was seen to be enough.
    known, guess = (noise, spare), noise * (1 - _PRV_SAVES_AT_MOST / 3)
    for _ in range(3):
        if (found := excess(_prv_epsilon, guess)) <= 0:
            noise = min(noise, guess)
        if found in (known[1], math.inf):
            break
        root = guess - found * (guess - known[0]) / (found - known[1])
        known, guess = (guess, found), max(root * _PRECISION, noise * (1 - _PRV_SAVES_AT_MOST), _LEAST_NOISE)
    return noise


@lru_cache(maxsize=4096)
def _needed(history: History, fresh: float, budget: Budget, recipe: PrivateRecipe) -> float | None:
    def lasts(noise: float) -> bool:
        rounds = _ahead(history, noise, recipe)
        bounds = (_renyi_epsilon, _prv_epsilon)
        return any(bound(rounds, budget.delta) <= budget.epsilon for bound in bounds)

    if lasts(fresh):
        return fresh
    most = _MOST_EXTRA_NOISE * fresh
    return _least_noise(lasts, fresh, most) if lasts(most) else None


def _least_noise(lasts: Callable[[float], bool], low: float, high: float) -> float:
    """Find by bisection the least noise that `lasts`; `high` must be enough."""
    while high > low * _PRECISION:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if lasts(middle) else (middle, high)
    return high


def _ahead(history: History, noise: float, recipe: PrivateRecipe) -> History:
    """Return `history`, followed by the rounds that remain at this noise."""
    return history + (Mechanism(noise, recipe.sampling_rate, recipe.steps),) * (recipe.rounds - len(history))


def _renyi_epsilon(history: Sequence[Mechanism], delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    with warnings.catch_warnings():
        # At the first or last order the bound is loose, and still holds.
        warnings.filterwarnings("ignore", "Optimal order")
        epsilon, _ = get_privacy_spent(orders=ORDERS, rdp=sum(map(_divergences, history)), delta=delta)
    return max(float(epsilon), 0.0)


def _prv_epsilon(history: Sequence[Mechanism], delta: float) -> float:
    """Bound the rounds as repeats of the one with least noise, or return infinity if they differ otherwise.

    A round with more noise counts as such a repeat, since anyone could add that noise afterwards.
    """
    least = min(history, key=lambda each: each.noise)
    steps = least.steps * len(history)
    repeats = all(replace(each, noise=least.noise) == least for each in history)
    in_range = delta >= _PRV_LEAST_DELTA and steps <= _PRV_MOST_STEPS
    if not (repeats and in_range and _renyi_epsilon([least] * len(history), delta) <= _PRV_MOST_EPSILON):
        return math.inf
    return _composed(replace(least, steps=steps), delta)


@lru_cache(maxsize=4096)
def _composed(mechanism: Mechanism, delta: float) -> float:
    """Do as Opacus's PRVAccountant does, but size the grid with ORDERS, which takes a tenth of the time."""
    from opacus.accountants.analysis import prv

    steps, delta_error = mechanism.steps, delta / 1000
    whole = _renyi_epsilon([mechanism], delta_error / 4)
    reach = 3 + max(whole, _renyi_epsilon([replace(mechanism, steps=1)], delta_error / (8 * steps)))
    mesh = _PRV_ERROR / math.sqrt(steps * math.log(12 / delta_error) / 2)
    with np.errstate(all="ignore"), suppress(ValueError, RuntimeError):  # its own checks of its precision
        domain = prv.Domain.create_aligned(-reach, reach, mesh)
        loss = prv.PoissonSubsampledGaussianPRV(mechanism.sampling_rate, mechanism.noise)
        step = prv.discretize(prv.TruncatedPrivacyRandomVariable(loss, domain.t_min, domain.t_max), domain)
        *_, most = prv.compose_heterogeneous([step], [steps]).compute_epsilon(delta, delta_error, _PRV_ERROR)
        if math.isfinite(most):
            return max(float(most), 0.0)
    return math.inf


@lru_cache(maxsize=4096)
def _divergences(mechanism: Mechanism) -> NDArray[np.float64]:
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.asarray(
        compute_rdp(
            q=mechanism.sampling_rate, noise_multiplier=mechanism.noise, steps=mechanism.steps, orders=ORDERS
        )
    )
