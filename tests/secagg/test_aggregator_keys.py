"""The aggregator collecting advertisements."""

from dataclasses import replace

import pytest

from finer_core.secagg.errors import Reason, SumFailed
from finer_core.secagg.site import SiteSum
from tests.secagg.rig import Rig, refused

BAD = {
    "another model": (
        lambda rig: SiteSum(replace(rig.parameters, binding=b"other"), "s1", rig.keys["s1"]).advertise(),
        Reason.BAD_SIGNATURE,
    ),
    "another's name": (lambda rig: rig.reply("s2"), Reason.MALFORMED),
    "short commitment": (lambda rig: rig.signed("s1", seed_commitment=b"x"), Reason.MALFORMED),
    "low-order key": (lambda rig: rig.signed("s1", mask_key=bytes(32)), Reason.BAD_KEY),
    "copied key": (lambda rig: rig.signed("s1", mask_key=rig.reply("s0").channel_key), Reason.BAD_KEY),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_advertisement_drops_only_its_sender(case):
    make, reason = BAD[case]
    rig = Rig()
    rig.send("s0")
    with refused(reason, blaming="s1"):
        rig.aggregator.receive("s1", make(rig))
    with refused(Reason.LEFT_OUT, blaming="s1"):
        rig.send("s1")
    rig.assert_sums(["s0", "s2", "s3"])
    assert rig.aggregator.dropped == {"s1": reason}


def test_a_stranger_changes_nothing():
    rig = Rig()
    with refused(Reason.UNLISTED_SITE):
        rig.aggregator.receive("stranger", rig.reply("s0"))
    rig.assert_sums(rig.names)
    assert rig.aggregator.dropped == {}


def test_a_retry_is_taken_even_after_the_step_closed_and_a_change_is_not():
    rig = Rig().until("mask")
    rig.aggregator.receive("s0", rig.reply("s0", "advertise"))
    with refused(Reason.CHANGED_MESSAGE, blaming="s0"):
        rig.aggregator.receive("s0", SiteSum(rig.parameters, "s0", rig.keys["s0"]).advertise())
    rig.assert_sums(rig.names)


def test_it_waits_only_for_sites_that_may_still_answer():
    rig = Rig()
    rig.send("s0")
    rig.aggregator.drop("s2")
    assert rig.aggregator.waiting_for == {"s1", "s3"}


def test_a_failed_sum_names_the_absent_and_stays_failed():
    rig = Rig()
    rig.send("s0")
    rig.send("s3")
    with pytest.raises(SumFailed, match=r"s1 \(absent\), s2 \(absent\)"):
        rig.aggregator.close_keys()
    with refused(Reason.TOO_FEW_SITES, kind=SumFailed):
        rig.send("s1")
