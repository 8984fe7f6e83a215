"""Under a type floor, a total holds each type from enough sites or from none."""

from dataclasses import replace

import pytest

from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.errors import Reason, SumFailed
from finer_core.secagg.messages import KeyList, SurvivorSet
from finer_core.secagg.site import SiteSum
from tests.secagg.rig import Rig, refused, swapped

DECLARED = {"s0": ("DRUG", "RARE"), "s1": ("DRUG",), "s2": ("DRUG",), "s3": (), "s4": ()}


@pytest.fixture
def rig():
    rig = Rig(5)
    rig.parameters = replace(rig.parameters, type_floor=3, types=("DRUG", "RARE"))
    rig.sites = {name: SiteSum(rig.parameters, name, rig.keys[name], DECLARED[name]) for name in rig.names}
    rig.aggregator = AggregatorSum(rig.parameters)
    return rig


def test_without_a_floor_a_site_declares_nothing():
    rig = Rig()

    assert SiteSum(rig.parameters, "s0", rig.keys["s0"], ("DRUG",)).advertise().types == ()


def test_a_sum_survives_a_restart_and_the_loss_of_a_site_that_annotates_nothing(rig, tmp_path):
    rig.leaves_at = {"s4": "mask"}
    rig.until("unmask").aggregator.save(tmp_path / "sum")
    rig.aggregator = AggregatorSum.restore(tmp_path / "sum")

    rig.assert_sums(["s0", "s1", "s2", "s3"])
    assert rig.sites["s3"].summed_types() == {"DRUG"}


@pytest.mark.parametrize("name", ["s0", "s3"])
def test_no_site_signs_a_survivor_set_below_the_floor(rig, name):
    rig.until("confirm")

    with rig.site_refuses(name, Reason.TOO_FEW_ANNOTATORS) as site:
        site.confirm(SurvivorSet(("s0", "s1", "s3", "s4")))


@pytest.mark.parametrize("step", ["deal", "mask"])
def test_the_aggregator_gives_up_when_an_annotator_leaves(rig, step):
    rig.leaves_at = {"s2": step}

    with refused(Reason.TOO_FEW_ANNOTATORS, kind=SumFailed):
        rig.finish()
    assert rig.aggregator.step == step


def test_the_aggregator_cannot_declare_a_type_for_a_site(rig):
    listed = rig.until("deal").key_list.advertisements

    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s3") as site:
        site.deal(KeyList(swapped(listed, 3, replace(listed[3], types=("RARE",)))))


@pytest.mark.parametrize("types", [("RARE", "RARE", "RARE"), ("OTHER",)])
def test_a_site_cannot_count_twice_or_declare_an_unknown_type(rig, types):
    with refused(Reason.MALFORMED, blaming="s3"):
        rig.aggregator.receive("s3", rig.signed("s3", types=types))
