"""The JSON and the exit statuses of commands that change nothing."""

import json

import pytest

from tests.compat.federation import AGGREGATOR, OLD, PLAIN
from tests.compat.growth import losses

pytestmark = pytest.mark.xdist_group("compat")


def test_evaluate_gives_a_released_store_the_same_scores(released, today, federation):
    store = federation.folder / PLAIN / "releases"
    command = ["evaluate", federation.export(PLAIN, OLD), "--model", store, "--missed", "--precision", "fp32"]
    before, now = (tree.json(*command) for tree in (released, today))

    assert len(before["models"]) == 1
    assert losses(before, now) == []


def test_data_check_gives_the_same_counts(released, today, federation):
    before, now = (tree.json("data", "check", federation.export(PLAIN, OLD)) for tree in (released, today))

    assert before["documents"] == 60
    assert losses(before, now) == []


def test_doctor_keeps_its_keys_and_its_checks(released, today, federation):
    command = ["doctor", "--dir", federation.folder / AGGREGATOR, "--json"]
    environment = {"FINER_AGGREGATOR_LISTEN": federation.address}

    def report(tree):
        found = json.loads(tree.run(*command, environment=environment).output)
        return found | {"findings": {finding["check"]: finding for finding in found["findings"]}}

    before, now = report(released), report(today)

    assert before["findings"]
    assert losses(before, now, ignoring=["status", "found", "remedy"]) == []


@pytest.mark.parametrize(
    ("name", "command", "status"),
    [
        (PLAIN, ["status", "--no-such-flag"], 2),
        ("no-such-folder", ["status"], 1),
        (PLAIN, ["forget", "--patient", "nobody"], 1),
        (AGGREGATOR, ["round"], 1),
    ],
    ids=["a usage error", "a missing folder", "an unknown patient", "a round with no aggregator running"],
)
def test_a_failure_ends_with_the_same_status(released, today, federation, name, command, status):
    assert [tree.run(*federation.command(name, *command)).poll() for tree in (released, today)] == [
        status
    ] * 2
