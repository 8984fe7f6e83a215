"""A site that has advertised, and is given the key list."""

from dataclasses import replace

import pytest

from finer_core.secagg.errors import Reason
from finer_core.secagg.messages import KeyList, SurvivorSet
from finer_core.secagg.site import SiteSum
from finer_core.trust.signatures import SigningKey
from tests.secagg.rig import Rig, swapped


@pytest.fixture
def rig():
    return Rig().until("deal")


def listing(rig, index, advertisement):
    return KeyList(swapped(rig.key_list.advertisements, index, advertisement))


def test_every_attempt_has_fresh_keys_and_seed(rig):
    first, second = rig.sites["s0"].advertise(), SiteSum(rig.parameters, "s0", rig.keys["s0"]).advertise()
    assert len({first.channel_key, first.mask_key, second.channel_key, second.mask_key}) == 4
    assert first.seed_commitment != second.seed_commitment


@pytest.mark.parametrize("field", ["channel_key", "mask_key", "seed_commitment"])
def test_site_refuses_swapped_keys(rig, field):
    forged = SiteSum(rig.parameters, "s1", SigningKey()).advertise()
    swapped_in = replace(rig.sites["s1"].advertise(), **{field: getattr(forged, field)})
    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s1") as site:
        site.deal(listing(rig, 1, swapped_in))


def test_site_refuses_keys_signed_by_another_member(rig):
    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s1") as site:
        site.deal(listing(rig, 1, SiteSum(rig.parameters, "s1", rig.keys["s2"]).advertise()))


def test_site_refuses_an_unlisted_site(rig):
    invented = replace(rig.sites["s3"].advertise(), site="s9")
    with rig.site_refuses("s0", Reason.UNLISTED_SITE) as site:
        site.deal(listing(rig, 3, invented))


@pytest.mark.parametrize(
    "change",
    [
        {"binding": b"another model, plan or teacher"},
        {"attempt": "earlier"},
        {"length": 51},
        {"max_colluders": 0},
    ],
    ids=lambda change: next(iter(change)),
)
def test_site_refuses_a_peer_that_has_other_terms(rig, change):
    peer = SiteSum(replace(rig.parameters, **change), "s1", rig.keys["s1"])
    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s1") as site:
        site.deal(listing(rig, 1, peer.advertise()))


def test_site_refuses_a_peer_that_was_shown_another_cohort(rig):
    cohort = {**rig.parameters.cohort, "s3": SigningKey().public}
    peer = SiteSum(replace(rig.parameters, cohort=cohort), "s1", rig.keys["s1"])
    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s1") as site:
        site.deal(listing(rig, 1, peer.advertise()))


def test_a_restarted_site_refuses_its_own_earlier_keys(rig):
    rig.sites["s0"] = SiteSum(rig.parameters, "s0", rig.keys["s0"])
    with rig.site_refuses("s0", Reason.LEFT_OUT) as site:
        site.deal(rig.key_list)


@pytest.mark.parametrize(
    ("places", "reason"),
    [
        ((0, 1), Reason.TOO_FEW_SITES),
        ((0, 1, 1), Reason.MALFORMED),
        ((1, 0, 2), Reason.MALFORMED),
        ((1, 2, 3), Reason.LEFT_OUT),
    ],
)
def test_site_refuses_a_short_padded_shuffled_or_excluding_list(rig, places, reason):
    with rig.site_refuses("s0", reason) as site:
        site.deal(KeyList(tuple(rig.key_list.advertisements[n] for n in places)))


def test_site_refuses_a_peer_that_copied_a_key(rig):
    copy = rig.signed("s1", mask_key=rig.sites["s2"].advertise().mask_key)
    with rig.site_refuses("s0", Reason.BAD_KEY) as site:
        site.deal(listing(rig, 1, copy))


@pytest.mark.parametrize("key", [bytes(32), b"short"])
@pytest.mark.parametrize("field", ["channel_key", "mask_key"])
def test_site_refuses_an_unusable_key(rig, field, key):
    with rig.site_refuses("s0", Reason.BAD_KEY, blaming="s1") as site:
        site.deal(listing(rig, 1, rig.signed("s1", **{field: key})))


def test_a_repeated_key_list_gets_the_same_shares_and_a_second_one_none(rig):
    assert rig.reply("s0") == rig.reply("s0")
    with rig.site_refuses("s0", Reason.CHANGED_MESSAGE) as site:
        site.deal(KeyList(rig.key_list.advertisements[:3]))


def test_site_refuses_to_skip_steps(rig):
    with rig.site_refuses("s0", Reason.OUT_OF_ORDER) as site:
        site.confirm(SurvivorSet(tuple(rig.names)))


def test_an_unforeseen_error_also_ends_the_sites_part(rig):
    with pytest.raises(AttributeError):
        rig.sites["s0"].deal(KeyList((None,)))
    with rig.site_refuses("s0", Reason.ABORTED) as site:
        site.deal(rig.key_list)
