"""The aggregator collecting masked inputs."""

import tracemalloc

import pytest

from finer_core.secagg.errors import Reason, SumFailed
from tests.secagg.rig import Rig, flipped, refused


@pytest.fixture
def rig():
    return Rig().until("mask")


@pytest.mark.parametrize("size", [0, 100, 199, 201, 400])
def test_an_upload_of_the_wrong_size_leaves_no_trace_in_the_total(rig, size):
    data = (b"".join(rig.reply("s1")) * 2)[:size]
    with refused(Reason.BAD_INPUT, blaming="s1"):
        rig.aggregator.add_input("s1", lambda: [data])
    rig.assert_sums(["s0", "s2", "s3"])


def test_an_upload_that_breaks_off_can_be_sent_again(rig):
    def broken():
        yield b"".join(rig.reply("s1"))[:100]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        rig.aggregator.add_input("s1", broken)
    rig.assert_sums(rig.names)


@pytest.mark.parametrize("step", [1, 3, 7, 200])
def test_chunks_may_be_cut_anywhere(rig, step):
    data = b"".join(rig.reply("s1"))
    rig.aggregator.add_input("s1", lambda: (data[n : n + step] for n in range(0, len(data), step)))
    rig.assert_sums(rig.names)


def test_an_upload_counts_once_and_cannot_be_changed(rig):
    rig.send("s1")
    rig.send("s1")
    with refused(Reason.CHANGED_MESSAGE, blaming="s1"):
        rig.aggregator.add_input("s1", lambda: [flipped(b"".join(rig.reply("s1")))])
    rig.assert_sums(rig.names)


def test_a_late_upload_is_not_added(rig):
    rig.leaves_at = {"s1": "mask"}
    rig.until("confirm")
    with refused(Reason.LEFT_OUT, blaming="s1"):
        rig.aggregator.add_input("s1", lambda: rig.reply("s1", "mask"))
    rig.assert_sums(["s0", "s2", "s3"])


def test_a_spool_that_changes_between_passes_fails_the_sum_rather_than_spoil_it(rig):
    data = b"".join(rig.reply("s1"))
    passes = iter([[data], [data[:100]]])
    with refused(Reason.ABORTED, kind=SumFailed):
        rig.aggregator.add_input("s1", lambda: next(passes))
    with refused(Reason.ABORTED, kind=SumFailed):
        rig.finish()


def test_adding_saving_and_unmasking_need_no_second_vector(tmp_path):
    rig = Rig(length=3_000_000).until("mask")
    uploads = {name: rig.reply(name) for name in rig.names[:3]}
    rig.leaves_at = {"s3": "mask"}
    tracemalloc.start()
    try:
        for name, upload in uploads.items():
            rig.aggregator.add_input(name, upload.__iter__)
        rig.until("unmask").aggregator.save(tmp_path / "sum")
        rig.finish()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rig.total.nbytes / 3
    rig.assert_sums(rig.names[:3])
