"""The charter's floor of annotators, and a site's own limits: how they are raised, and reported when weak."""

import pytest

from finer.doctor.checks import run_checks
from finer.node.rounds.weaknesses import weaknesses
from finer_core.errors import FinerError
from finer_core.trust.steward import Steward
from tests.privacy.scripted import Hub
from tests.privacy.sites import set_policy
from tests.services.rig import NEW, finer


def test_weak_terms_are_reported_until_their_remedies_are_followed(tmp_path, tiny_base):
    as_released = {"policy.max_weight": 0, "policy.min_steps": 0, "policy.recipe": {}}
    hub = Hub.found(tmp_path, tiny_base, {"new": {}, "old": as_released}, charter=["--min-sites-per-type", 2])
    new, old = hub.sites.values()
    (weak,) = weaknesses(new.home())
    assert len(list(weaknesses(old.home()))) == 4
    warned = [f for f in run_checks(old.home().folder) if (f.check, f.status) == ("privacy", "warn")]
    assert [(f.found, f.remedy) for f in warned] == list(weaknesses(old.home()))
    assert " ".join(old.run("report").split()).count("and restart the node.") == 3

    finer(*weak.remedy.split("`")[1].split()[1:], "--dir", tmp_path / "steward")
    new.run("join", tmp_path / "steward/charter.txt")
    set_policy(old.home(), epsilon=8)

    assert list(weaknesses(new.home())) == list(weaknesses(old.home())) == []
    assert "Nothing was found." in old.run("report")


def test_the_floor_only_rises_and_is_enforced_only_where_it_hides_a_site(tmp_path, tiny_base):
    folder, steward = ("--dir", tmp_path), Steward(tmp_path)
    flags = ("--name", "N", "--type", "AGE", "--encoder", tiny_base.folder, "--min-sites-per-type", 2)
    finer("steward", "init", *folder, *flags)
    assert b"enforce" not in steward.current().signed  # so a released member reads it

    with pytest.raises(FinerError, match="needs --min-sites-per-type 3"):
        finer("steward", "privacy", *folder, "--enforce-type-floor")
    assert "in every sum" in finer(
        "steward", "privacy", *folder, "--enforce-type-floor", "--min-sites-per-type", 4
    )
    with pytest.raises(FinerError, match="can only rise"):
        finer("steward", "privacy", *folder, "--min-sites-per-type", 3)
    finer("steward", "privacy", *folder, "--epsilon", 8)

    floor = steward.current().charter.privacy
    assert (floor.min_sites_per_type, floor.enforce_type_floor, floor.dp.epsilon) == (4, True, 8)


@pytest.mark.slow
def test_a_type_holds_still_in_a_round_that_lacks_one_of_its_annotators(federation):
    federation = federation(count=20, charter=["--enforce-type-floor"])
    for site in "abc":
        federation.annotate(site, NEW[:1], count=20)
    federation.start()
    assert federation.round().state == "published"
    federation.command("c", "pause")

    assert "from 3 sites" in federation.round().detail

    registry = federation.aggregator.registry
    before, after = (registry.load(registry.card(version).ref) for version in (1, 2))
    moved = (before.tensors["classifier.weight"] != after.tensors["classifier.weight"]).any(axis=1)
    assert [name for name in after.labels.types if moved[after.labels.begin(name)]] == ["AGE", "CITY"]
    assert "DRUG" in after.labels.types and not after.folded
