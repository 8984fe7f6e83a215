import numpy as np
import pytest

from finer_core.federation.coordinator import first_card
from finer_core.federation.detector import Decision, TaskRules, decide
from finer_core.federation.poll import Tally, decode_tally, encode_tally
from finer_core.federation.published import Task
from finer_core.text.labels import Labels
from finer_core.text.scoring import Counts
from finer_core.weights.model import Model

RULES = TaskRules(min_rounds=2, max_rounds=4)
START = first_card(Model(Labels(()), {}), federation="f", base="b")


def decision(rounds, **answers):
    card = START
    if rounds:
        task = Task(number=1, cause="types")
        card = START.model_copy(update={"task": task, "task_rounds": rounds, "types": ("NAME",)})
    return decide(Tally(sites=5, **answers), card, RULES, min_sites_per_type=2)


def test_the_first_task_takes_only_types_that_enough_sites_annotate():
    assert decision(0, type_votes={"NAME": 2, "DRUG": 1}) == Decision(True, "types", ("NAME",))


def test_nothing_starts_while_each_type_has_one_site():
    assert decision(0, type_votes={"NAME": 1, "DRUG": 1}, with_new_examples=2) == Decision(False)


def test_a_young_task_goes_on_whatever_the_votes():
    assert decision(1, type_votes={"DRUG": 5}, entropy_votes=5) == Decision(True)


def test_a_new_type_opens_a_task_once_the_last_has_had_its_rounds():
    assert decision(2, type_votes={"NAME": 5, "DRUG": 2}) == Decision(True, "types", ("DRUG",))


@pytest.mark.parametrize(("votes", "cause"), [(2, None), (3, "entropy")])
def test_entropy_votes_open_a_task_at_their_quorum(votes, cause):
    assert decision(2, entropy_votes=votes) == Decision(True, cause)


def test_a_task_that_is_trained_out_rests_until_there_are_new_examples():
    assert decision(4, type_votes={"NAME": 5}) == Decision(False)
    assert decision(4, with_new_examples=1) == Decision(True, "examples")


def test_summed_answers_decode_to_their_totals():
    catalogue = ("NAME", "DRUG", "DOSE")
    one = Tally(1, 1, 0, 1, 0, {"NAME": 1, "DRUG": 1}, {"NAME": Counts(3, 4, 5)})
    other = Tally(1, 0, 1, 0, 1, {"DRUG": 1}, {"NAME": Counts(1, 1, 2)})

    total = np.add(encode_tally(one, catalogue), encode_tally(other, catalogue))

    expected = Tally(2, 1, 1, 1, 1, {"NAME": 1, "DRUG": 2}, {"NAME": Counts(4, 5, 7)})
    assert decode_tally(total, catalogue) == expected
