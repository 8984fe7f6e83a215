"""A site that has signed a survivor set, and is asked for shares."""

from dataclasses import replace

import pytest

from finer_core.secagg.errors import Reason
from finer_core.secagg.messages import Confirmation, KeyList, SurvivorSet, UnmaskRequest
from finer_core.secagg.parameters import SURVIVORS, Roster
from tests.secagg.rig import Rig, swapped


def signed_by(rig, name, roster, survivors):
    return Confirmation(name, rig.keys[name].sign(SURVIVORS, roster.confirmed(survivors)))


def test_site_reveals_one_kind_of_share_for_each_dealer():
    rig = Rig(7)
    rig.leaves_at = {"s2": "deal", "s4": "mask"}
    reply = rig.until("unmask").reply("s0")
    assert [share.owner for share in reply.seeds] == ["s0", "s1", "s3", "s5", "s6"]
    assert [share.owner for share in reply.mask_keys] == ["s4"]


def test_two_survivor_sets_cannot_both_be_unmasked_even_with_a_colluder():
    """s3 signs both sets. The one without s0 gets its quorum, so s0's seed must stay hidden."""
    rig = Rig().until("confirm")
    roster, with_s0, without_s0 = Roster(rig.parameters, rig.key_list), tuple(rig.names), ("s1", "s2", "s3")
    own = rig.sites["s0"].confirm(SurvivorSet(with_s0))
    others = [rig.sites[name].confirm(SurvivorSet(without_s0)) for name in ("s1", "s2")]
    reply = rig.sites["s1"].unmask(UnmaskRequest((*others, signed_by(rig, "s3", roster, without_s0))))
    assert "s0" not in [share.owner for share in reply.seeds]
    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s1") as site:
        site.unmask(UnmaskRequest((own, others[0], signed_by(rig, "s3", roster, with_s0))))


@pytest.mark.parametrize(
    ("places", "reason"), [((0, 1), Reason.TOO_FEW_SITES), ((0, 1, 1), Reason.MALFORMED)]
)
def test_site_needs_a_threshold_of_different_signers(places, reason):
    rig = Rig().until("unmask")
    with rig.site_refuses("s0", reason) as site:
        site.unmask(UnmaskRequest(tuple(rig.request.confirmations[n] for n in places)))


def test_only_survivors_count_as_signers():
    rig = Rig()
    rig.leaves_at = {"s3": "mask"}
    rig.until("unmask")
    outsider = signed_by(rig, "s3", Roster(rig.parameters, rig.key_list), rig.survivors.sites)
    with rig.site_refuses("s0", Reason.UNLISTED_SITE) as site:
        site.unmask(UnmaskRequest((*rig.request.confirmations[:2], outsider)))


@pytest.mark.parametrize("other", ["key list", "attempt"])
def test_a_confirmation_holds_for_one_key_list_and_attempt(other):
    rig = Rig().until("unmask")
    roster = {
        "key list": Roster(rig.parameters, KeyList(rig.key_list.advertisements[:3])),
        "attempt": Roster(replace(rig.parameters, attempt="earlier"), rig.key_list),
    }[other]
    replayed = signed_by(rig, "s1", roster, rig.survivors.sites)
    with rig.site_refuses("s0", Reason.BAD_SIGNATURE, blaming="s1") as site:
        site.unmask(UnmaskRequest(swapped(rig.request.confirmations, 1, replayed)))


def test_a_repeated_request_gets_the_same_shares_and_a_second_one_none():
    rig = Rig().until("unmask")
    assert rig.reply("s0") == rig.reply("s0")
    with rig.site_refuses("s0", Reason.CHANGED_MESSAGE) as site:
        site.unmask(UnmaskRequest(rig.request.confirmations[:3]))


def test_printing_a_site_shows_no_secret():
    rig = Rig().until("unmask")
    reply, states = rig.reply("s0"), rig.sites["s0"]._states
    dealt = states[1]
    hidden = [dealt.seed, *dealt.mask_secrets.values(), *dealt.channel_secrets.values(), reply.seeds[1].value]
    assert not [secret for secret in hidden if repr(secret) in repr(states)]
