"""Mishaps with a ledger or a backup: each did harm under the released code, and is stopped today."""

import shutil

import pytest

from finer.aggregator import backup_key
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.node.admin import record_weaknesses
from finer.node.storage.directory import NodeDirectory
from finer_core.errors import FinerError
from tests.compat.programs import records_faults
from tests.compat.programs.records_faults import PASSWORD, Site, finer, replace_key, spend
from tests.services.conftest import tiny_base

__all__ = ["tiny_base"]
pytestmark = pytest.mark.xdist_group("compat")

SECOND_BUDGETS = {
    "recased": "--look-alikes",
    "renamed": "--shared-text",
    "forgotten_and_renamed": "--shared-text",
    "reconciled_early": "--lost-rounds",
    "new_key": "reconcile --key new",
}
EDITS = {
    "edited_node_backup": ["BEGIN PRIVATE KEY", PASSWORD],
    "edited_aggregator_backup": ["BEGIN PRIVATE KEY"],
}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def play(site, tiny_base):
    return lambda scenario: getattr(records_faults, scenario)(site.found(tiny_base.folder))


@pytest.fixture
def play_released(released, site, tiny_base):
    return lambda scenario: released.program("records_faults", scenario, site.folder, tiny_base.folder)


def weak(site):
    """What is found in a node's folder, which must stay as it is."""

    def contents():
        return {path: path.read_bytes() for path in site.node.rglob("*") if path.is_file()}

    before = contents()
    found = " ".join(each.found for each in record_weaknesses.weaknesses(NodeDirectory(site.node)))
    assert contents() == before
    return found


@pytest.mark.parametrize("scenario", SECOND_BUDGETS)
def test_a_spent_patient_gets_no_second_budget(play, scenario):
    result = play(scenario)

    assert result["trained_twice"] == 0
    assert SECOND_BUDGETS[scenario] in result["refused"]
    assert not any(secret in result["refused"].lower() for secret in ("mrn-", "study-", "seen on"))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SECOND_BUDGETS)
def test_the_release_gave_a_spent_patient_a_second_budget(play_released, scenario):
    result = play_released(scenario)

    assert result["refused"] is None and result["trained_twice"] > 0


@pytest.mark.parametrize("scenario", EDITS)
def test_a_backup_shows_no_secret_and_does_not_restore_once_edited(play, scenario):
    result = play(scenario)

    assert (result["edit_in_force"], result["readable"]) == (False, [])
    assert "was altered after it was made" in result["refused"]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", EDITS)
def test_the_release_showed_secrets_and_restored_an_edited_backup(play_released, scenario):
    assert play_released(scenario) == {"refused": None, "edit_in_force": True, "readable": EDITS[scenario]}


@pytest.mark.slow
def test_after_an_early_reconcile_the_remedy_charges_those_added_again_and_then_ends(play, site):
    play("reconciled_early")
    assert "may not know every patient" in weak(site)

    assert "have paid for the private rounds" in site.add("mrn", "--lost-rounds", "charge")
    assert "whole budget from now on" in site.run("reconcile", "--all-added")
    assert (spend(site.node), weak(site)) == (set(), "")


@pytest.mark.slow
def test_a_new_key_stops_the_node_until_the_ledger_is_told_and_then_spares_nobody_unasked(play, site):
    play("new_key")
    for command in (["run", "--only", "learner"], ["status"], ["reconcile", "--key", "same"]):
        with pytest.raises(FinerError, match="kept under another key"):
            site.run(*command)
    assert not (site.node / "examples.sqlite").exists()

    site.run("reconcile", "--key", "new")
    with pytest.raises(FinerError, match="--lost-rounds"):
        site.add()
    site.add("mrn", "--lost-rounds", "charge")
    assert spend(site.node) == set()


@pytest.mark.slow
def test_a_released_ledger_learns_its_texts_and_its_key(play_released, site):
    play_released("spent_and_backed_up")
    assert "not authenticated" in weak(site)

    site.forget_all()
    with pytest.raises(FinerError, match="--shared-text"):
        site.add("study")
    site.add("study", "--shared-text", "distinct")
    site.run("backup", site.folder / "new.tar")
    assert weak(site) == ""
    replace_key(site)
    with pytest.raises(FinerError, match="kept under another key"):
        site.add()


@pytest.mark.slow
def test_a_released_ledger_that_no_stored_note_vouches_for_needs_the_operators_word(play_released, site):
    play_released("spent_and_backed_up")
    (site.node / "examples.sqlite").unlink()

    with pytest.raises(FinerError, match="--key same"):
        site.add()
    site.run("reconcile", "--key", "same")
    site.add()
    assert spend(site.node) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "found"),
    [
        ("renamed", "share a note's very text"),
        ("forgotten_and_renamed", "does not know the texts"),
        ("reconciled_early", "get a new budget"),
        ("new_key", "does not know the texts"),
    ],
)
def test_harm_done_under_the_release_is_reported_and_the_node_goes_on(play_released, site, scenario, found):
    play_released(scenario)

    assert found in weak(site)
    assert "epsilon" in site.run("status")


@pytest.mark.slow
@pytest.mark.parametrize("member", ["node", "aggregator"])
def test_a_released_backup_restores_with_a_warning_unless_that_is_forbidden(play_released, site, member):
    play_released("spent_and_backed_up")
    shutil.rmtree(folder := site.folder / member)
    command = [member, "restore", site.folder / f"{member}.tar", "--dir", folder]

    with pytest.raises(FinerError, match="is not authenticated"):
        finer(*command, "--only-authenticated")
    assert "UNAUTHENTICATED" in finer(*command, "--check")
    assert "UNAUTHENTICATED" in finer(*command)


@pytest.mark.slow
def test_a_released_aggregator_backs_up_as_before_until_it_is_given_a_key(play_released, released, site):
    def run(*arguments):
        return finer("aggregator", *arguments, "--dir", folder)

    def found():
        return " ".join(each.found for each in backup_key.weaknesses(AggregatorDirectory(folder)))

    play_released("spent_and_backed_up")
    folder, plain, sealed = (site.folder / name for name in ("aggregator", "plain.tar", "sealed.tar"))

    assert "make-key" in run("backup", plain) and "no sealing key" in found()
    released.finer("aggregator", "restore", plain, "--check")
    run("make-key")
    assert "is not authenticated" in found()
    run("backup", sealed)
    assert found() == ""
    assert "Upgrade FINER" in released.run("aggregator", "restore", sealed, "--check").log
