"""Today's code withstands each scenario. tests/compat shows that the release did not."""

import pytest

from tests.privacy import exposures


def test_a_check_in_shows_nothing_of_the_audit_log(tmp_path, tiny_base):
    assert exposures.attestations(tmp_path, tiny_base) == {
        "verdicts": [True, False],
        "growth": [0, 0],
        "answers_to_guesses": ["", ""],
        "plain_site_attests": False,
    }


def test_private_training_is_charged_limited_and_done_once_for_a_round(tmp_path, tiny_base):
    assert exposures.free_training(tmp_path, tiny_base) == {
        "answers": ["", "replayed_round", "", "daily_limit"],
        "trainings": 2,
        "charges": 2,
    }


def test_no_total_holds_a_type_from_too_few_annotators(tmp_path, tiny_base):
    assert exposures.few_annotators(tmp_path, tiny_base) == {
        "default_floor": 2,
        "whole_sum": [""] * 4,
        "rows_in_total": ["AGE", "CITY"],
        "lone_rows_shown": False,
        "after_a_drop_out": ["too_few_annotators"] * 3,
        "lone_counts_shown": False,
    }


@pytest.mark.slow
def test_a_large_site_caps_its_own_weight(tmp_path, tiny_base):
    found = exposures.large_site(tmp_path, tiny_base)

    assert found["share"] < 0.4 and found["cosine"] < 0.97 and found["reported"]


def test_a_new_node_holds_a_plan_to_its_limits_and_its_layout(tmp_path, tiny_base):
    assert exposures.crafted_plans(tmp_path, tiny_base) == {
        "single": {"steps": 9, "dropout": 0.05, "epochs": 3},
        "long": {"steps": 10, "dropout": 0.05, "epochs": 10},
        "head_only": "bad_model",
        "other_layout": "bad_model",
    }


def test_the_manual_says_that_an_aggregator_can_withhold_a_budget(tmp_path, tiny_base):
    assert exposures.withheld_charter(tmp_path, tiny_base) == {
        "trains_without_noise": True,
        "manual_denies_it": False,
        "manual_warns": True,
    }
