"""A site that has sent its masked input, and is given the survivor set."""

import pytest

from finer_core.secagg.errors import Reason
from finer_core.secagg.messages import SurvivorSet, UnmaskRequest
from tests.secagg.rig import Rig


def test_site_refuses_a_second_survivor_set():
    rig = Rig().until("confirm")
    assert rig.reply("s0") == rig.reply("s0")
    with rig.site_refuses("s0", Reason.CHANGED_MESSAGE) as site:
        site.confirm(SurvivorSet(("s0", "s1", "s2")))


@pytest.mark.parametrize(
    ("sites", "reason"),
    [
        (("s0", "s1"), Reason.TOO_FEW_SITES),
        (("s0", "s1", "s1"), Reason.MALFORMED),
        (("s0", "s1", "s9"), Reason.UNLISTED_SITE),
        (("s1", "s2", "s3"), Reason.LEFT_OUT),
    ],
)
def test_site_refuses_a_survivor_set_that_would_not_hide_it(sites, reason):
    with Rig().until("confirm").site_refuses("s0", reason) as site:
        site.confirm(SurvivorSet(sites))


def test_site_refuses_a_survivor_that_it_shares_no_mask_with():
    rig = Rig()
    rig.leaves_at = {"s3": "deal"}
    with rig.until("confirm").site_refuses("s0", Reason.UNLISTED_SITE) as site:
        site.confirm(SurvivorSet(("s0", "s1", "s3")))


def test_site_reveals_nothing_before_it_has_confirmed():
    rig = Rig().until("confirm")
    others = UnmaskRequest(tuple(rig.reply(name) for name in ("s1", "s2", "s3")))
    with rig.site_refuses("s0", Reason.OUT_OF_ORDER) as site:
        site.unmask(others)
