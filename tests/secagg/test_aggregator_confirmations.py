"""The aggregator collecting signatures over the survivor set."""

from finer_core.secagg.errors import Reason
from finer_core.secagg.messages import SurvivorSet
from tests.secagg.rig import Rig, refused


def test_a_site_that_signed_another_set_is_dropped_but_its_input_still_counts():
    rig = Rig().until("confirm")
    with refused(Reason.BAD_SIGNATURE, blaming="s1"):
        rig.aggregator.receive("s1", rig.sites["s1"].confirm(SurvivorSet(("s0", "s1", "s2"))))
    rig.assert_sums(rig.names)
    assert rig.aggregator.dropped == {"s1": Reason.BAD_SIGNATURE}


def test_a_site_cannot_pass_on_anothers_confirmation():
    rig = Rig().until("confirm")
    with refused(Reason.MALFORMED, blaming="s1"):
        rig.aggregator.receive("s1", rig.reply("s2"))
    rig.assert_sums(rig.names)


def test_nothing_is_saved_or_finished_before_the_confirmations_are_in(tmp_path):
    rig = Rig().until("confirm")
    with refused(Reason.OUT_OF_ORDER):
        rig.aggregator.save(tmp_path / "sum")
    with refused(Reason.OUT_OF_ORDER):
        rig.aggregator.finish()
    rig.assert_sums(rig.names)
