import pytest

from finer_core.errors import FinerError
from tests.node.lexicon import FAIR, GOOD, POOR, WITH_DRUG
from tests.serving.models import lexicon_release


def test_manual_promotion_waits_for_the_operator(site):
    site = site({"gate.promotion": "manual"})
    first = site.publish(FAIR)
    assert site.home.releases.pointer() is None
    site.run("promote")
    second = site.publish(GOOD)

    assert (site.served, site.status()["serving"]["waiting_because"]) == (first, "manual")
    assert f"{second} passed the gate, and waits until `finer node promote`" in site.run("status")
    site.run("promote")
    assert site.served == second
    assert [entry["by"] for entry in site.audit("release_promoted")] == ["operator"] * 2
    with pytest.raises(FinerError, match="no release awaits"):
        site.run("promote")


def test_a_refused_release_needs_force_and_then_becomes_the_bar(site):
    site = site()
    good, fair = site.publish(GOOD), site.publish(FAIR)
    for command in ("promote", "pin"):
        with pytest.raises(FinerError, match="has not passed the gate"):
            site.run(command, fair)
    assert site.states() == {good: "serving", fair: "refused"}

    site.run("promote", "--force")
    assert site.audit("release_promoted")[-1] == {"release": fair, "by": "operator", "forced": True}
    as_fair, _ = site.publish(FAIR), site.publish(POOR)
    assert site.served == as_fair


def test_a_pin_outlasts_better_models_and_pruning(site):
    site = site({"learner.keep_releases": 1})
    pinned = site.publish(POOR)
    site.run("pin")
    newest = [site.publish(GOOD) for _ in range(3)][-1]

    assert site.states() == {pinned: "serving", newest: "waiting"}
    assert "PINNED" in site.run("status") and "PINNED" in site.run("report")
    with pytest.raises(FinerError, match="pin --off"):
        site.run("promote")
    site.run("pin", "--off")
    assert site.served == newest
    site.run("pin", pinned)
    assert site.served == pinned
    site.run("pin", "--off")
    assert site.served == newest


def test_a_rollback_pins_and_the_release_left_is_no_longer_the_bar(site):
    site = site()
    fair, good = site.publish(FAIR), site.publish(GOOD)
    site.run("rollback")
    assert site.states() == {fair: "serving", good: "rolled_back"}
    assert site.audit("rolled_back") == [{"release": fair, "left": [good]}]
    with pytest.raises(FinerError, match="no such earlier release"):
        site.run("rollback")

    site.run("pin", "--off")
    assert site.served == fair
    assert site.publish(FAIR) == site.served != site.publish(POOR)


def test_a_rollback_crosses_a_task_however_many_models_came_since(site):
    site = site({"learner.keep_releases": 1})
    last_of_first_task = [site.publish(GOOD) for _ in range(2)][-1]
    for _ in range(4):
        site.publish(WITH_DRUG)
    assert len(site.states()) == 3

    assert "does not find or redact DRUG" in site.run("rollback", "--task")
    assert site.served == last_of_first_task


@pytest.mark.parametrize("sees_the_card", [True, False])
def test_a_site_follows_the_aggregator_back_to_fewer_types(site, sees_the_card):
    site = site()
    site.publish(FAIR)
    with_drug = site.publish(WITH_DRUG)
    if sees_the_card:
        assert site.publish(restoring=1, withdrawn=((2, 2),)) == site.served != with_drug
    before = site.served

    site.publish(POOR, withdrawn=((2, 2),))
    assert site.served == before
    assert site.publish(FAIR, withdrawn=((2, 2),)) == site.served


def test_a_card_that_withdraws_every_model_lowers_no_bar(site):
    site = site()
    good = site.publish(GOOD)
    site.publish(POOR, withdrawn=((0, 1),))
    site.publish(restoring=2, withdrawn=((0, 1),))
    assert site.served == good


def test_a_site_can_refuse_to_follow_rollbacks(site):
    site = site({"gate.follow_rollbacks": False})
    _, with_drug = site.publish(GOOD), site.publish(WITH_DRUG)
    site.publish(restoring=1, withdrawn=((2, 2),))
    assert (site.served, site.status()["gate"]["accepted"]) == (with_drug, False)


def own_model(folder, words):
    known = dict.fromkeys(words, "B-LOC") | {"Stable": "B-MISC"}
    (folder / "map.csv").write_text("label,type\nLOC,CITY\nMISC,-\n")
    release = lexicon_release(folder, "own", known, tags=["O", "B-LOC", "I-LOC", "B-MISC", "I-MISC"])
    return release.folder, "--map", folder / "map.csv"


def test_an_incumbent_is_served_until_a_model_beats_it(site, tmp_path):
    site, arguments = site(), own_model(tmp_path, FAIR)
    with pytest.raises(FinerError, match="MISC is not in the catalogue"):
        site.run("incumbent", arguments[0])
    site.run("incumbent", *arguments)
    incumbent = site.home.releases.current()
    assert incumbent.types == ("CITY",)

    for words, f1 in ((POOR, 50), (FAIR, 80)):
        site.publish(words)
        contest = site.status()["serving"]["contest"]
        assert (site.served, contest["f1"], contest["incumbent_f1"]) == (incumbent.version, f1, 80)
    assert site.publish(GOOD) == site.served
    assert [entry["won"] for entry in site.audit("incumbent_challenged")] == [False, False, True]
    site.run("rollback")
    assert site.served == incumbent.version


def test_an_incumbent_that_is_already_beaten_is_never_served(site, tmp_path):
    site = site({"gate.promotion": "manual"})
    good = site.publish(GOOD)
    site.run("promote")
    pointer = site.home.releases.pointer()
    assert "already beats" in site.run("incumbent", *own_model(tmp_path, FAIR))
    assert (site.served, site.home.releases.pointer()) == (good, pointer)


@pytest.mark.parametrize("file", ["{}/fp32.onnx", "{}/manifest.json", "current.json"])
def test_a_damaged_release_or_pointer_is_mended(site, file):
    site = site()
    store, release = site.home.releases, site.publish(GOOD)
    (store.folder / file.format(release)).write_bytes(b"cut")
    assert site.status()["serving"]["release"] == release

    site.maintenance.repair_and_prune()
    assert store.is_intact(release) and site.served == release


def test_a_damaged_release_that_cannot_be_rebuilt_is_deleted_but_stays_the_bar(site):
    site = site()
    fair, good = site.publish(FAIR), site.publish(GOOD)
    site.published[2] = None
    (site.home.releases.folder / good / "tensors.bin").write_bytes(b"")
    with pytest.raises(FinerError, match="finer node rollback"):
        site.maintenance.repair_and_prune()

    site.run("pin", fair)
    site.maintenance.repair_and_prune()
    assert site.states() == {fair: "serving"}
    site.add(range(200, 210))
    again = site.publish(FAIR)
    assert site.states()[again] == "refused"
