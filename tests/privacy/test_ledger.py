from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finer.node.privacy.budget import BudgetTracker, dp_config
from finer_core.errors import FinerError
from finer_core.privacy.accounting import epsilon_spent
from finer_core.privacy.attestation import Charge, histories, lost_charges
from tests.privacy.sites import PRIVATE, add, patients, require_dp, set_policy, spend
from tests.services.rig import finer


@pytest.fixture
def site(empty):
    return empty(sites=("a",), node=PRIVATE)


def dp(site):
    return site.status("a")["privacy"]["dp"]


def names(units):
    return {note.patient for unit in units for note in unit}


def test_spent_patients_retire_and_new_ones_bring_fresh_budget(site):
    home = site.node("a")
    add(site, "a", patients(20, seed=1))
    first = spend(home)
    assert all(len(unit) == 2 and len(names([unit])) == 1 for unit in first)
    assert (0 < dp(site)["epsilon_spent"] < 7, dp(site)["rounds_left"]) == (True, 1)

    add(site, "a", patients(20, seed=2))
    new = names(spend(home)) - names(first)
    assert dp(site)["units_by_rounds_left"] == {"1": len(new)}
    assert dp(site)["spent_units"] == len(first)

    add(site, "a", [replace(patients(1, seed=3)[0], patient=first[0][0].patient)])
    assert names(spend(home)) == new
    assert 7.9 < dp(site)["epsilon_spent"] <= 8
    assert (dp(site)["rounds_left"], spend(home)) == (0, [])


def test_no_patient_overspends_however_the_terms_change(site):
    home, paid = site.node("a"), defaultdict(list)
    for seed, change in enumerate([{}, {"rounds": 3}, {"epsilon": 6}, {}, {"epsilon": 8, "rounds": 2}]):
        add(site, "a", patients(5, seed=seed))
        set_policy(home, **change)
        for patient in names(spend(home)):
            paid[patient].append(home.ledger.charges()[-1].mechanism)
            assert epsilon_spent(paid[patient], delta=1e-6) <= dp_config(home).budget.epsilon
    assert dp(site)["epsilon_spent"] == max(epsilon_spent(history, delta=1e-6) for history in paid.values())


def test_forgetting_a_patient_refunds_nothing(site):
    home, notes = site.node("a"), patients(10, seed=1)
    add(site, "a", notes)
    spend(home)
    site.command("a", "forget", "--patient", spend(home)[0][0].patient)
    add(site, "a", notes)
    assert spend(home) == []


def test_a_note_that_paid_as_one_kind_of_unit_never_trains_as_the_other(site):
    home = site.node("a")
    set_policy(home, unit="document")
    add(site, "a", patients(10, seed=1))
    assert {len(unit) for unit in spend(home)} == {1}
    set_policy(home, unit="patient")
    assert spend(home) == []


def test_a_site_that_has_trained_per_patient_cannot_go_back_to_documents(site):
    home = site.node("a")
    add(site, "a", patients(10, seed=1))
    spend(home)
    set_policy(home, unit="document")
    with pytest.raises(FinerError, match="names no patient"):
        add(site, "a", [replace(note, patient=None) for note in patients(10, seed=1)])


def test_a_bill_is_charged_once_and_a_stale_one_never(site):
    home = site.node("a")
    add(site, "a", patients(10, seed=1))
    first, second = (BudgetTracker(home, dp_config(home)).cost(home.examples.training())[0] for _ in "12")
    made = [home.ledger.charge(first.charge, number=first.number, units=first.units) for _ in "12"]
    with pytest.raises(FinerError, match="ledger changed"):
        home.ledger.charge(second.charge, number=second.number, units=second.units)
    assert (made, home.ledger.charges()) == ([True, False], [first.charge])


def test_an_import_needs_declared_types_and_a_patient_for_every_note(site):
    with pytest.raises(FinerError, match="--covers"):
        add(site, "a", patients(5, seed=1), covers=())
    with pytest.raises(FinerError, match="names no patient"):
        add(site, "a", [*patients(5, seed=1), replace(patients(1, seed=2)[0], patient=None)])
    assert site.status("a")["examples"]["training"] == 0


def test_earlier_notes_with_guessed_types_or_no_patient_are_left_out_until_added_again(empty):
    site = empty(sites=("a",))
    home, guessed = site.node("a"), patients(10, seed=1)
    add(site, "a", guessed, covers=())
    add(site, "a", [replace(note, patient=None) for note in patients(10, seed=2)])
    set_policy(home, epsilon=8, rounds=2, steps=2)
    assert spend(home) == []
    assert dp(site)["without_covers"] + dp(site)["without_patient"] == home.examples.counts().training
    add(site, "a", guessed)
    assert names(spend(home)) == {note.patient for note in home.examples.training()} - {None} != set()


@pytest.mark.parametrize(
    "settings",
    [{"policy.dp.unit": "document"}, {"policy.dp.epsilon": 0.01}, PRIVATE | {"policy.review": True}],
)
def test_a_policy_that_only_looks_private_is_refused(empty, settings):
    with pytest.raises(FinerError, match="epsilon"):
        empty(sites=("a",), node=settings)


def test_the_charter_tightens_and_never_loosens_and_the_stricter_terms_hold(site):
    require_dp(site, "--epsilon", 20, "--unit", "document", "--delta", 1e-7)
    site.command("a", "join", site.steward / "charter.txt")
    assert str(dp_config(site.node("a")).budget) == "epsilon 8, delta 1e-07, per patient"
    for looser in (["--epsilon", 21], ["--delta", 1e-6], ["--epsilon", "nan"]):
        with pytest.raises(FinerError, match=r"tightened|no charter was signed"):
            require_dp(site, *looser)
    require_dp(site, "--epsilon", 3)
    assert "epsilon 3, delta 1e-07, per document" in finer("steward", "show", "--dir", site.steward)


@given(st.integers(1, 4), st.integers(0, 8), st.integers(1, 8), st.integers(0, 2))
def test_reconciling_never_under_counts_any_group(rounds, kept, lost, forked):
    def charge(n, side):
        oldest = max(1, n - rounds + 1)
        return Charge(
            id=bytes([n, side]), oldest=oldest, unit="patient", noise=n + side / 2, sampling_rate=1, steps=1
        )

    true = [charge(n, 0) for n in range(1, kept + lost + 1)]
    own = true[:kept] + [charge(kept + n, 1) for n in range(1, forked + 1)]
    mended = histories(own + lost_charges(own, true))
    for group, history in enumerate(histories(true)):
        assert set(history) <= set(mended[group if group < kept else len(own)])


def test_status_warns_of_too_few_patients_for_the_budget_until_there_are_enough(empty):
    federation = empty(sites=("a",), node={"policy.dp.epsilon": 100})
    add(federation, "a", patients(5, seed=1, each=1))
    needed = federation.status("a")["privacy"]["dp"]["units_needed"]
    assert f"TOO FEW: this budget takes about {needed} patients" in federation.command("a", "status")
    add(federation, "a", patients(2 * needed, seed=2, each=1))
    assert "TOO FEW" not in federation.command("a", "status")
