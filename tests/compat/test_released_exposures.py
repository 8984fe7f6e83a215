"""The scenarios that today's code withstands in tests/privacy do expose a site on the released code."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compat")]


@pytest.fixture
def play(released, tmp_path):
    return lambda name: released.program("exposures", name, tmp_path)


def test_the_release_showed_its_verdicts_and_let_an_echo_measure_its_log(play):
    assert play("attestations") == {
        "verdicts": [True, False],
        "growth": [2, 1],
        "answers_to_guesses": ["", "behind_checkpoint"],
        "plain_site_attests": True,
    }


def test_the_release_trained_privately_for_free(play):
    assert play("free_training") == {"answers": ["empty_update", "", "", ""], "trainings": 4, "charges": 0}


def test_the_release_summed_a_type_from_too_few_annotators(play):
    assert play("few_annotators") == {
        "default_floor": 1,
        "whole_sum": [""] * 4,
        "rows_in_total": ["AGE", "CITY", "SIGN"],
        "lone_rows_shown": True,
        "after_a_drop_out": [""] * 3,
        "lone_counts_shown": True,
    }


def test_the_release_let_a_large_site_be_the_total(play):
    found = play("large_site")

    assert found["share"] > 0.8 and found["cosine"] > 0.99 and not found["reported"]


def test_the_release_followed_any_plan(play):
    assert play("crafted_plans") == {
        "single": {"steps": 1, "dropout": 0, "epochs": 1},
        "long": {"steps": 50, "dropout": 0, "epochs": 50},
        "head_only": "",
        "other_layout": "",
    }


def test_the_releases_manual_denied_that_a_budget_can_be_withheld(play):
    assert play("withheld_charter") == {
        "trains_without_noise": True,
        "manual_denies_it": True,
        "manual_warns": False,
    }


def test_one_held_out_patient_changed_what_the_release_sent(play):
    found = play("twins")

    assert found["differences"] and found["charged"][0] == 0
