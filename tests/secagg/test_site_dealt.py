"""A site that has dealt its shares, and is given the others'."""

from dataclasses import replace

import numpy as np
import pytest

from finer_core.secagg.errors import Reason
from finer_core.secagg.messages import KeyList, ShareDelivery
from tests.secagg.rig import Rig, flipped, swapped


@pytest.fixture
def rig():
    return Rig().until("mask")


def mask_with(rig, share):
    return rig.sites["s0"].mask(
        ShareDelivery(swapped(rig.deliveries["s0"].shares, 1, share)), rig.inputs["s0"]
    )


@pytest.mark.parametrize("field", ["ciphertext", "seed_digest", "key_digest"])
def test_site_refuses_a_bad_share(rig, field):
    share = rig.deliveries["s0"].shares[1]
    with rig.site_refuses("s0", Reason.BAD_SHARE, blaming="s1"):
        mask_with(rig, replace(share, **{field: flipped(getattr(share, field))}))


def test_site_refuses_a_share_meant_for_another(rig):
    with rig.site_refuses("s0", Reason.BAD_SHARE, blaming="s1"):
        mask_with(rig, replace(rig.deliveries["s2"].shares[1], recipient="s0"))


def test_site_refuses_its_own_share_reflected(rig):
    with rig.site_refuses("s0", Reason.BAD_SHARE, blaming="s1"):
        mask_with(rig, replace(rig.deliveries["s1"].shares[0], sender="s1", recipient="s0"))


def test_site_refuses_a_share_from_a_peer_shown_another_key_list():
    rig = Rig().until("deal")
    shorter = KeyList(rig.key_list.advertisements[:3])
    dealt = [rig.sites[name].deal(shorter if name == "s1" else rig.key_list) for name in rig.names]
    with rig.site_refuses("s0", Reason.BAD_SHARE, blaming="s1") as site:
        site.mask(ShareDelivery(tuple(message.shares[0] for message in dealt)), rig.inputs["s0"])


def test_site_refuses_a_dealer_outside_the_key_list():
    rig = Rig()
    rig.leaves_at = {"s3": "advertise"}
    shares = rig.until("mask").deliveries["s0"].shares
    with rig.site_refuses("s0", Reason.UNLISTED_SITE) as site:
        site.mask(ShareDelivery((*shares, replace(shares[1], sender="s3"))), rig.inputs["s0"])


@pytest.mark.parametrize(
    ("places", "reason"),
    [((0, 1), Reason.TOO_FEW_SITES), ((0, 1, 1), Reason.MALFORMED), ((1, 2, 3), Reason.LEFT_OUT)],
)
def test_site_refuses_to_mask_among_too_few_or_without_itself(rig, places, reason):
    with rig.site_refuses("s0", reason) as site:
        site.mask(ShareDelivery(tuple(rig.deliveries["s0"].shares[n] for n in places)), rig.inputs["s0"])


@pytest.mark.parametrize(
    "vector", [np.zeros(49, np.uint32), np.full(50, np.nan), np.zeros((50, 1), np.uint32)]
)
def test_site_refuses_an_input_of_another_shape_or_type(rig, vector):
    with rig.site_refuses("s0", Reason.BAD_INPUT) as site:
        site.mask(rig.deliveries["s0"], vector)


def test_a_retry_sends_the_same_bytes_even_if_the_callers_vector_changed(rig):
    upload = rig.reply("s0")
    first = list(upload)
    assert list(rig.reply("s0")) == first
    rig.inputs["s0"] += 1
    assert list(upload) == first


def test_site_refuses_to_mask_a_second_input(rig):
    rig.reply("s0")
    with rig.site_refuses("s0", Reason.CHANGED_MESSAGE) as site:
        site.mask(rig.deliveries["s0"], rig.inputs["s0"] + 1)


def test_site_refuses_to_mask_again_among_other_peers(rig):
    rig.reply("s0")
    with rig.site_refuses("s0", Reason.CHANGED_MESSAGE) as site:
        site.mask(ShareDelivery(rig.deliveries["s0"].shares[:3]), rig.inputs["s0"])
