"""Folders that the released code made, opened by today's."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.compat.federation import (
    AGGREGATOR,
    MEMBERS,
    NEW,
    OLD,
    PINNED,
    PLAIN,
    PRIVATE,
    REMEMBERED,
    SITES,
    repeated,
)
from tests.compat.growth import ACCOUNTED, losses

pytestmark = pytest.mark.xdist_group("compat")


def contents(folder):
    """Each file's bytes, and for a database each table's rows."""
    found = {}
    for path in filter(lambda path: path.is_file(), folder.rglob("[!.]*")):
        if path.suffix == ".sqlite":
            found[str(path.relative_to(folder))] = tables(path)
        elif not path.suffix.startswith(".sqlite-"):
            found[str(path.relative_to(folder))] = path.read_bytes()
    return found


def tables(path):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        names = database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        )
        return {
            name: [dict(row) for row in database.execute(f"SELECT * FROM {name} ORDER BY 1")]
            for (name,) in names.fetchall()
        }


@pytest.mark.parametrize("name", MEMBERS)
def test_opening_a_folder_keeps_every_file_and_row(today, federation, name):
    before = contents(federation.folder / name)

    federation.status(today, name)

    assert before.keys() & {"state.sqlite", "examples.sqlite"}
    assert losses(before, contents(federation.folder / name)) == []


def test_the_aggregator_reports_the_same_models_and_rounds(released, today, federation):
    before, now = (federation.status(tree, AGGREGATOR) for tree in (released, today))

    assert (before["model"]["teacher"], before["model"]["kept_versions"], len(before["rounds"])) == (
        1,
        [0, 1, 2],
        2,
    )
    assert losses(before, now, ignoring=["disk_free_bytes"]) == []


@pytest.mark.parametrize("site", SITES)
def test_a_node_reports_the_same_examples_releases_verdict_and_epsilon(released, today, federation, site):
    before, now = (
        {command: tree.json(*federation.command(site, command)) for command in ("status", "releases")}
        for tree in (released, today)
    )

    assert len(before["releases"]["releases"]) == 2
    assert before["status"]["serving"]["pinned"] == (site == PINNED)
    if site != PLAIN:
        for figure in ACCOUNTED:
            was, bound = (each["status"]["privacy"]["dp"][figure] for each in (before, now))
            assert 0 < 0.8 * was < bound <= was
    assert losses(before, now, ignoring=ACCOUNTED) == []


def test_the_privacy_report_gives_the_same_figures(released, today, federation):
    def figures(tree):
        report = tree.finer(*federation.command(PRIVATE, "report"))
        return set(
            re.findall(r"\d+(?:\.\d+)?", re.sub(r"[\d-]+\s+at\s+\d\d:\d\d|[\d.]+\s+of\s+8", "", report))
        )

    status = federation.status(released, PRIVATE)
    training, noise = status["examples"]["training"], status["privacy"]["dp"]["noise"]
    before, now = figures(released), figures(today)

    assert str(training) in before
    assert before - now == {f"{noise:.2f}"}


@pytest.mark.parametrize("name", MEMBERS)
def test_an_audit_log_verifies_up_to_the_same_head(released, today, federation, name):
    command = ["audit", "verify", "--dir", federation.folder / name]
    head = re.search(r"Head: (\w{64})", released.finer(*command))[1]

    assert head in today.finer(*command, "--head", head)


def test_every_sealed_note_and_review_generator_opens(today, federation):
    today.finer(*federation.command(PLAIN, "rotate-key", "--retire-old"))

    before, now = federation.audit(PLAIN, "key_rotated")
    assert before["notes"] > 100 and before["generators"] == 1
    assert losses(before, now, ignoring=["old_keys_retired"]) == []


def test_stored_notes_are_recognised_when_they_are_added_again(released, today, federation):
    before = federation.status(released, PLAIN)["examples"]

    today.finer(*federation.command(PLAIN, "add", federation.export(PLAIN, OLD), *repeated("--covers", OLD)))

    assert losses(before, federation.status(today, PLAIN)["examples"]) == []


@pytest.mark.parametrize("site", [PLAIN, PRIVATE])
def test_forgetting_finds_the_same_notes_and_models(released, today, federation, tmp_path, site):
    other = federation.copy(tmp_path / "other")
    ids = ["--patient", REMEMBERED, "--document", f"{site}-{NEW[0]}-20"]

    before = released.json(*other.command(site, "forget", *ids))
    now = today.json(*federation.command(site, "forget", *ids))

    assert before["training_notes"] + before["holdout_notes"] == 5
    assert losses(before, now, ignoring=["time"]) == []


def test_the_steward_signs_on_with_its_keys_and_released_members_accept_that(released, today, federation):
    steward = ["--dir", federation.steward]
    fingerprint = re.search(r"fingerprint +(.+)", released.finer("steward", "show", *steward))[1]

    shown = today.finer("steward", "show", *steward)
    assert [fact for fact in (fingerprint, *MEMBERS, *OLD, *NEW) if fact not in shown] == []

    before = federation.status(released, AGGREGATOR)
    today.finer("steward", "types", *steward, "DATE")
    today.finer("steward", "rotate", *steward)
    federation.install_charter(released)

    now = federation.status(released, AGGREGATOR)
    assert (now["charter_version"], now["sites"]) == (before["charter_version"] + 2, before["sites"])
