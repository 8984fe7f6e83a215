"""Today's code runs a further round on the released folders, and on their backups."""

import shutil
from types import SimpleNamespace

import pytest

from finer.node.storage.directory import NodeDirectory
from finer_core.privacy.accounting import epsilon_spent
from tests.compat.federation import AGGREGATOR, MEMBERS, PINNED, PRIVATE, SITES
from tests.compat.growth import ACCOUNTED, losses

pytestmark = pytest.mark.xdist_group("compat")


@pytest.fixture(scope="module")
def upgraded(released, today, original, tmp_path_factory):
    """Each member's status under the released code, and after a round under today's."""
    with original.copy(tmp_path_factory.mktemp("upgraded") / "federation") as federation:
        before = {name: federation.status(released, name) for name in MEMBERS}
        federation.start(today, *MEMBERS)
        round = federation.round(today)
        assert (round["state"], round["dropped"]) == ("published", {}), round
        federation.wait_for_gates(round["model"])
        metrics = {name: federation.metrics(name) for name in MEMBERS}
    after = {name: federation.status(today, name) for name in MEMBERS}
    return SimpleNamespace(federation=federation, round=round, before=before, after=after, metrics=metrics)


def test_the_task_goes_on_from_the_released_model_under_its_teacher(upgraded):
    before, after = (status[AGGREGATOR]["model"] for status in (upgraded.before, upgraded.after))

    assert (upgraded.round["number"], after["version"], after["task_rounds"]) == (3, 3, 2)
    assert [after[key] for key in ("task", "teacher", "types")] == [
        before[key] for key in ("task", "teacher", "types")
    ]
    assert upgraded.federation.contributors(3) == SITES


@pytest.mark.parametrize("site", SITES)
def test_the_gate_judges_the_new_model_on_the_same_hold_out(upgraded, site):
    before, after = upgraded.before[site], upgraded.after[site]

    def mentions(status):
        return {name: check["support"] for name, check in status["gate"]["types"].items()}

    assert after["gate"]["release"].startswith("3-")
    assert any(mentions(before).values()) and mentions(after) == mentions(before)
    assert losses(before["examples"], after["examples"]) == []


def test_a_private_round_is_charged_on_top_of_the_released_ones(upgraded):
    before, after = (status[PRIVATE]["privacy"] for status in (upgraded.before, upgraded.after))

    assert (before["private_rounds"], after["private_rounds"], after["held_back"]) == (2, 3, None)
    rounds = [
        charge.mechanism for charge in NodeDirectory(upgraded.federation.folder / PRIVATE).ledger.charges()
    ]
    earlier, spent = (epsilon_spent(rounds[:count], delta=after["dp"]["delta"]) for count in (2, 3))
    assert earlier < spent == after["dp"]["epsilon_spent"] < 8
    assert after["dp"]["rounds_left"] == before["dp"]["rounds_left"] - 1


def test_a_pin_holds(upgraded):
    before, after = (status[PINNED] for status in (upgraded.before, upgraded.after))

    assert before["promoted"].startswith("1-")
    assert (after["promoted"], after["serving"]["pinned"]) == (before["promoted"], True)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_member_still_has_every_series_that_it_had(original, upgraded, name):
    before, now = set(original.last_metrics[name]), set(upgraded.metrics[name])

    assert len(before) > 50
    assert sorted(before - now) == []


def test_backups_restore_to_what_they_did_and_the_federation_goes_on(released, today, federation, tmp_path):
    for name in MEMBERS:
        shutil.rmtree(federation.folder / name)
    other = federation.copy(tmp_path / "other")
    for name in MEMBERS:
        released.finer(*other.command(name, "restore", other.backup(name)))
        today.finer(*federation.command(name, "restore", federation.backup(name)))
        before, now = other.status(released, name), federation.status(today, name)
        assert before["last_backup"] and before["model" if name == AGGREGATOR else "promoted"]
        assert losses(before, now, ignoring=["disk_free_bytes", "requested_at", *ACCOUNTED]) == []

    federation.start(today, *MEMBERS)
    federation.processes[AGGREGATOR].wait_until(lambda: len(federation.audit(AGGREGATOR, "round_ended")) > 2)
    round = federation.round(today)

    assert (round["state"], round["model"], round["dropped"]) == ("published", 3, {}), round
    assert federation.contributors(round["number"]) == SITES


def test_a_restore_over_a_released_folder_forgets_again_what_was_forgotten_since(released, today, federation):
    before = federation.status(released, PRIVATE)

    today.finer(*federation.command(PRIVATE, "restore", federation.backup(PRIVATE), "--replace"))

    (restored,) = federation.audit(PRIVATE, "restored")
    assert restored["notes_forgotten_again"] == 4
    assert losses(before, federation.status(today, PRIVATE), ignoring=ACCOUNTED) == []
