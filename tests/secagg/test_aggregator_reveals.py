"""The aggregator collecting revealed shares, before and after a crash."""

from dataclasses import replace

import pytest

from finer_core.errors import FinerError
from finer_core.secagg import shamir
from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.errors import Reason, SumFailed
from tests.secagg.rig import Rig, flipped, refused


@pytest.fixture
def rig():
    rig = Rig(7)
    rig.leaves_at = {"s6": "mask"}
    return rig.until("unmask")


def spoilt(shares):
    return (replace(shares[0], value=flipped(shares[0].value)), *shares[1:])


BAD = {
    "seed share": lambda reply: replace(reply, seeds=spoilt(reply.seeds)),
    "key share": lambda reply: replace(reply, mask_keys=spoilt(reply.mask_keys)),
    "one withheld": lambda reply: replace(reply, seeds=reply.seeds[1:]),
    "misfiled": lambda reply: replace(reply, seeds=reply.seeds + reply.mask_keys, mask_keys=()),
}


@pytest.mark.parametrize("case", BAD)
def test_a_holder_that_reveals_a_wrong_share_is_named_and_the_total_is_right(rig, case):
    with refused(Reason.BAD_SHARE, blaming="s0"):
        rig.aggregator.receive("s0", BAD[case](rig.reply("s0")))
    rig.assert_sums(rig.names[:6])
    assert rig.aggregator.dropped == {"s6": Reason.ABSENT, "s0": Reason.BAD_SHARE}


@pytest.mark.parametrize("leaves", [{}, {"s1": "mask"}], ids=["seed", "mask key"])
def test_a_dealer_that_shared_another_secret_is_named_and_no_total_is_given(monkeypatch, leaves):
    rig, split = Rig().until("deal"), shamir.split
    with monkeypatch.context() as patch:
        patch.setattr(shamir, "split", lambda secret, **sizes: split(flipped(secret), **sizes))
        rig.send("s1")
    rig.leaves_at = leaves
    for _ in range(2):
        with refused(Reason.BAD_SECRET, blaming="s1", kind=SumFailed):
            rig.finish()


def test_a_restored_sum_finishes(rig, tmp_path):
    rig.aggregator.save(tmp_path / "sum")
    rig.send("s0")
    rig.aggregator = AggregatorSum.restore(tmp_path / "sum")
    assert rig.aggregator.parameters == rig.parameters
    assert rig.aggregator.unmask_request == rig.request
    assert rig.aggregator.dropped == {"s6": Reason.ABSENT}
    rig.aggregator.receive("s0", rig.reply("s0", "confirm"))
    rig.assert_sums(rig.names[:6])


@pytest.mark.parametrize("damage", [flipped, lambda data: data[:-4], lambda data: data[:100]])
def test_a_damaged_saved_sum_is_refused(rig, tmp_path, damage):
    path = tmp_path / "sum"
    rig.aggregator.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FinerError, match=str(path)):
        AggregatorSum.restore(path)


def test_finishing_twice_unmasks_once(rig, tmp_path):
    first = rig.finish().copy()
    assert (rig.aggregator.finish() == first).all()
    with refused(Reason.OUT_OF_ORDER):
        rig.aggregator.save(tmp_path / "sum")
