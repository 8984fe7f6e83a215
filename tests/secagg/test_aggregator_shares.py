"""The aggregator collecting dealt shares."""

from dataclasses import replace

import pytest

from finer_core.secagg.errors import Reason
from finer_core.secagg.messages import Confirmation, DealtShares
from tests.secagg.rig import Rig, flipped, refused, swapped

BAD = {
    "one missing": lambda shares: shares[:-1],
    "shuffled": lambda shares: shares[::-1],
    "another sender": lambda shares: tuple(replace(share, sender="s0") for share in shares),
    "oversized": lambda shares: swapped(shares, 0, replace(shares[0], ciphertext=bytes(9999))),
}


@pytest.mark.parametrize("case", BAD)
def test_a_malformed_deal_drops_only_its_sender(case):
    rig = Rig().until("deal")
    with refused(Reason.MALFORMED, blaming="s1"):
        rig.aggregator.receive("s1", DealtShares(BAD[case](rig.reply("s1").shares)))
    rig.assert_sums(["s0", "s2", "s3"])


def test_a_message_for_a_later_step_drops_its_sender():
    rig = Rig().until("deal")
    with refused(Reason.OUT_OF_ORDER):
        rig.aggregator.receive("s1", Confirmation("s1", bytes(64)))
    rig.assert_sums(["s0", "s2", "s3"])
    assert rig.aggregator.dropped == {"s1": Reason.OUT_OF_ORDER}


def test_a_site_that_missed_the_key_list_cannot_deal():
    rig = Rig()
    rig.leaves_at = {"s1": "advertise"}
    shares = rig.until("deal").reply("s0").shares
    with refused(Reason.LEFT_OUT, blaming="s1"):
        rig.aggregator.receive("s1", DealtShares(tuple(replace(share, sender="s1") for share in shares)))


def test_the_sum_outlives_a_holder_that_refused_a_bad_share():
    rig = Rig().until("deal")
    shares = rig.reply("s1").shares
    spoilt = replace(shares[0], ciphertext=flipped(shares[0].ciphertext))
    rig.aggregator.receive("s1", DealtShares(swapped(shares, 0, spoilt)))
    rig.until("mask")
    with refused(Reason.BAD_SHARE, blaming="s1"):
        rig.reply("s0")
    rig.aggregator.drop("s0", Reason.BAD_SHARE)
    rig.assert_sums(["s1", "s2", "s3"])
