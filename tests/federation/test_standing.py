from types import SimpleNamespace

import pytest

from finer_core.federation.detector import TaskRules
from finer_core.federation.poll import Tally
from finer_core.federation.standing import weigh
from finer_core.text.scoring import Counts

GOOD, WORSE, COLLAPSED, NOTHING = ({"A": Counts(right, right, 100)} for right in (90, 70, 20, 0))


def standing(accepted, rejected, holdout=WORSE, *, good=GOOD, refusals=0, task_rounds=2):
    tally = Tally(sites=5, accepted=accepted, rejected=rejected, holdout=holdout)
    card = SimpleNamespace(task_rounds=task_rounds)
    return weigh(tally, card, TaskRules(), good=good, refusals=refusals)


@pytest.mark.parametrize(
    ("accepted", "rejected", "expected"),
    [(0, 0, "unverified"), (3, 2, "accepted"), (2, 2, "refused"), (0, 1, "refused")],
)
def test_the_sites_that_can_tell_decide(accepted, rejected, expected):
    assert standing(accepted, rejected) == expected


def test_the_counts_overrule_gates_that_pass_what_they_cannot_judge():
    assert standing(3, 1, COLLAPSED) == standing(4, 0, NOTHING, good={}) == "refused"
    assert standing(4, 0, {"A": Counts(1, 1, 5)}, good={"A": Counts(4, 4, 5)}) == "accepted"


def test_a_weak_new_type_is_no_collapse():
    assert standing(4, 0, GOOD | {"B": Counts(0, 0, 1000)}) == "accepted"


def test_a_lone_site_is_outvoted_in_the_end():
    assert [standing(0, 1, refusals=n) for n in (2, 3)] == ["refused", "outvoted"]
    assert standing(0, 1, COLLAPSED, refusals=3) == "suspect"
    assert standing(1, 1, refusals=3) == "outvoted"


def test_several_sites_are_never_outvoted_and_only_a_model_that_is_not_ruined_gets_a_trial():
    assert [standing(0, 2, refusals=3, task_rounds=n) for n in (7, 8)] == ["on_trial", "refused"]
    assert standing(0, 2, COLLAPSED, refusals=99) == standing(3, 1, COLLAPSED, refusals=99) == "refused"


def test_a_first_model_gets_more_rounds_at_each_start_and_one_site_cannot_restart_it():
    assert [standing(0, 4, NOTHING, good=None, task_rounds=n) for n in (15, 16)] == ["on_trial", "refused"]
    assert standing(0, 4, NOTHING, good=None, task_rounds=16, refusals=1) == "on_trial"
    assert standing(0, 1, NOTHING, good=None, task_rounds=16) == "outvoted"
