from dataclasses import replace

import dp_accounting
import pytest

from finer_core.privacy.accounting import Mechanism, allowance, calibrate, epsilon_spent
from finer_core.privacy.config import Budget, PrivateRecipe, stricter

RECIPE = PrivateRecipe(rounds=4, steps=8, sampling_rate=0.25)


def google(accountant, history, delta):
    for m in history:
        step = dp_accounting.PoissonSampledDpEvent(m.sampling_rate, dp_accounting.GaussianDpEvent(m.noise))
        accountant.compose(step, m.steps)
    return accountant.get_epsilon(delta)


def exactly(history):
    return google(dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-3), history, 1e-6)


@pytest.mark.parametrize(
    "history", [[Mechanism(1.5, 0.25, 64)], [Mechanism(9.0, 0.25, 8)] * 2, [Mechanism(1.1, 0.01, 1000)]]
)
def test_repeats_of_one_round_cost_what_googles_exact_accountant_says(history):
    assert -0.005 < epsilon_spent(history, delta=1e-6) - exactly(history) < 0.03


@pytest.mark.parametrize(
    "history",
    [
        [Mechanism(4.0, 1.0, 3), Mechanism(2.0, 0.1, 50), Mechanism(1.2, 0.05, 20)],
        [Mechanism(3.0, 0.25, 8), Mechanism(1.5, 0.25, 8)],
    ],
    ids=["other rates", "less noise later"],
)
def test_rounds_whose_terms_changed_cost_what_the_renyi_accountant_says(history):
    ours = epsilon_spent(history, delta=1e-6)
    assert ours == pytest.approx(google(dp_accounting.rdp.RdpAccountant(), history, 1e-6), rel=0.01)
    assert exactly(history) <= ours


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-12), (1, 1e-6), (8, 1e-5)])
def test_the_planned_rounds_spend_the_whole_budget_and_no_more(epsilon, delta):
    noise = calibrate(budget=Budget(epsilon=epsilon, delta=delta), recipe=RECIPE)
    assert 0.99 * epsilon < epsilon_spent([Mechanism(noise, 0.25, 8)] * 4, delta=delta) <= epsilon


def test_after_the_budget_tightens_the_noise_allows_for_what_is_already_spent():
    loose = allowance([], budget=Budget(epsilon=8), recipe=RECIPE).mechanism
    tight = Budget(epsilon=6)
    next_round = allowance([(loose,) * 3, (loose,)], budget=tight, recipe=RECIPE)
    assert next_round.oldest == 2
    assert next_round.mechanism.noise > calibrate(budget=tight, recipe=RECIPE)
    assert 5.95 < epsilon_spent([loose, *[next_round.mechanism] * 3], delta=tight.delta) <= 6


def test_a_round_with_more_noise_than_needed_leaves_the_next_at_the_least():
    fresh = allowance([], budget=Budget(epsilon=8), recipe=RECIPE).mechanism
    earlier = replace(fresh, noise=1.06 * fresh.noise)
    assert allowance([(earlier,)], budget=Budget(epsilon=8), recipe=RECIPE).mechanism == fresh


def test_the_stricter_of_two_budgets_is_stricter_in_each_term():
    charter, site = Budget(epsilon=8, delta=1e-7), Budget(epsilon=3, delta=1e-5, unit="document")
    assert stricter(charter, site) == stricter(site, charter) == Budget(epsilon=3, delta=1e-7, unit="patient")
    assert (stricter(None, site), stricter(charter, None), stricter(None, None)) == (site, charter, None)
