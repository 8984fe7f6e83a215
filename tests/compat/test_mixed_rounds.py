"""Released members and today's in one federation."""

import signal
from contextlib import closing

import pytest

from finer.aggregator.storage.directory import AggregatorDirectory
from finer.node.remote.client import AggregatorClient
from finer.node.storage.directory import NodeDirectory
from finer_core.federation.coordinator import rollback_card
from finer_core.release.names import TYPE_NAMES
from finer_core.weights.checkpoint import BaseCheckpoint
from tests.compat.federation import AGGREGATOR, NEW, PINNED, PLAIN, PRIVATE, SITES
from tests.compat.trees import PROGRAMS

pytestmark = pytest.mark.xdist_group("compat")

JOINER = "joiner"
OTHER_PROTOCOL = PROGRAMS / "other_protocol.py"


@pytest.mark.parametrize("coordinator", ["released", "today"])
def test_released_nodes_and_new_ones_finish_a_round_together(
    request, released, today, federation, coordinator
):
    """The steward and the aggregator are of one tree. One site has upgraded, and a new one joins.

    Then the steward, upgraded if need be, renames a type, defines it and retires another.
    """
    coordinator, sites = request.getfixturevalue(coordinator), (*SITES, JOINER)
    federation.make_node(today, JOINER)
    federation.admit(coordinator, JOINER)
    federation.join(today, JOINER)
    changes = ("--rename", "DRUG=Medicine", "--define", "Medicine=What is prescribed.", "--retire", "AGE")
    today.finer("steward", "types", "--dir", federation.steward, *changes)
    federation.install_charter(coordinator)
    today.finer(*federation.command(JOINER, "join", federation.steward / "charter.txt"))
    federation.annotate(today, JOINER, NEW)
    federation.start(coordinator, AGGREGATOR)
    federation.start(released, PLAIN, PINNED)
    federation.start(today, PRIVATE, JOINER)

    round = federation.round(coordinator)

    assert (round["state"], round["model"], round["dropped"]) == ("published", 3, {}), round
    assert federation.contributors(round["number"], sites) == sites
    federation.wait_for_gates(3, sites)
    # A release is named after its model's digest, which a site checks against the weights that it was sent.
    assert len({federation.status(today, site)["gate"]["release"] for site in sites}) == 1

    def knows_the_name(site):
        return "Medicine (was DRUG)" in today.finer(*federation.command(site, "types"))

    assert [knows_the_name(site) for site in (PLAIN, PRIVATE, JOINER)] == [False, coordinator is today, True]
    if coordinator is today:
        # The released code still reads a store that holds the new names.
        store = federation.folder / PRIVATE / "releases"
        assert (store / TYPE_NAMES).exists()
        assert released.json("evaluate", federation.export(PRIVATE, NEW), "--model", store)["models"]
        # A site that took the charter before it upgraded fetches the annex after.
        federation.processes[PLAIN].stop()
        federation.start(today, PLAIN)
        federation.processes[PLAIN].wait_until(lambda: federation.audit(PLAIN, "annex_accepted"))
        assert knows_the_name(PLAIN)


def test_context_windows_and_16_bits_wait_for_released_nodes_which_still_read_every_card(
    released, today, federation
):
    settings = federation.folder / AGGREGATOR / "aggregator.toml"
    newer = '[recipe]\nwindows = "context"\nhead_average = "annotators"'
    settings.write_text("sum_bits = 16\n" + settings.read_text().replace("[recipe]", newer))

    def windows(site):
        home = NodeDirectory(federation.folder / site)
        return home.releases.get(federation.status(today, site)["gate"]["release"]).manifest.windows

    federation.start(today, AGGREGATOR, PLAIN, PRIVATE)
    federation.start(released, PINNED)
    assert f"an upgrade would give {PINNED}" in federation.round(today)["detail"]
    federation.wait_for_gates(3)
    assert windows(PLAIN) == "sentences"

    registry = AggregatorDirectory(federation.folder / AGGREGATOR).registry
    card = registry.latest()
    again = rollback_card(card, card).model_copy(
        update={"windows": "context", "restores": None, "withdrawn": ()}
    )
    registry.publish(again, registry.load(card.ref))
    federation.wait_for_gates(4)
    assert (windows(PLAIN), windows(PINNED)) == ("context", "sentences")


def test_released_nodes_follow_todays_aggregator_back_from_a_model_that_their_gates_passed(
    released, today, federation
):
    federation.start(today, AGGREGATOR)
    federation.start(released, PLAIN, program=PROGRAMS / "ruinous.py")
    federation.start(released, PRIVATE, PINNED)
    assert federation.round(today)["model"] == 3
    federation.wait_for_gates(3)
    assert federation.status(released, PLAIN)["promoted"].startswith("3-")

    round = federation.round(today)

    assert (round["state"], round["model"], round["dropped"]) == ("published", 5, {}), round
    assert [entry["restores"] for entry in federation.audit(AGGREGATOR, "rolled_back")] == [2]
    federation.wait_for_gates(5)
    gate = federation.status(released, PLAIN)["gate"]
    assert gate["accepted"] and max(row["f1"] for row in gate["types"].values()) > 50


def test_a_download_that_broke_starts_again_under_the_released_aggregator(released, federation, tmp_path):
    federation.start(released, AGGREGATOR)
    home, weights, base = NodeDirectory(federation.folder / PLAIN), tmp_path / "weights", tmp_path / "base"
    whole = (federation.folder / AGGREGATOR / "models/2.safetensors").read_bytes()
    weights.write_bytes(whole[:1000])
    base.mkdir()
    (base / "config.json").write_text("{")

    with closing(AggregatorClient(federation.address, home.identity.tls())) as route:
        route.weights(2, weights, max_bytes=len(whole))
        route.base_model(base, max_bytes=1 << 30)

    assert weights.read_bytes() == whole
    assert BaseCheckpoint(base).digest() == home.charter.encoder.digest


def test_an_update_that_the_released_aggregator_left_unfinished_is_published_by_todays(
    released, today, federation
):
    federation.start(
        released, AGGREGATOR, program=released.root / "tests/services/dying.py", leading=["unmask"]
    )
    federation.start(released, *SITES)
    released.finer(*federation.command(AGGREGATOR, "round", "--no-wait"))
    assert federation.processes[AGGREGATOR].wait() == -signal.SIGKILL

    federation.start(today, AGGREGATOR)
    federation.processes[AGGREGATOR].wait_until(lambda: len(federation.audit(AGGREGATOR, "round_ended")) > 2)

    ended = federation.audit(AGGREGATOR, "round_ended")[2]
    assert ended == ended | {"round": 3, "state": "published", "model": 3, "dropped": {}}


def test_a_node_declines_a_check_in_that_offers_no_protocol_of_its_own(released, today, federation):
    federation.start(released, AGGREGATOR, program=OTHER_PROTOCOL)
    federation.start(today, *SITES)

    round = federation.round(released)

    assert (round["state"], round["dropped"]) == ("failed", dict.fromkeys(SITES, "check_in: protocol"))
    for site in SITES:
        declined = federation.audit(site, "step_declined")
        assert [(entry["step"], entry["reason"]) for entry in declined] == [("check_in", "protocol")]
        assert federation.metrics(site)["finer_learner_declined_total", ("reason", "protocol")] == 1
        assert "Upgrade FINER" in federation.processes[site].log


def test_the_aggregator_drops_a_site_that_answers_with_a_protocol_that_it_did_not_offer(
    released, today, federation
):
    federation.start(today, AGGREGATOR)
    federation.start(released, PLAIN, program=OTHER_PROTOCOL)
    federation.start(released, PRIVATE, PINNED)

    round = federation.round(today)

    assert (round["state"], round["dropped"]) == ("failed", {PLAIN: "check_in: protocol"})
    assert federation.audit(PLAIN, "step_declined") == []
