import pytest
from hypothesis import given
from hypothesis import strategies as st

from finer.tagger.queue import Job, Queue
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions

OPTIONS = EngineOptions(device="cpu", precision="fp32", threads=1, batch_tokens=128)


@pytest.fixture(scope="module")
def engines(release):
    return load_engine(release, OPTIONS), load_engine(release, OPTIONS)


def job(engine, *tokens, low=False):
    return Job(engine, [engine.windower.split("word " * (n - 2))[0] for n in tokens], low)


def queued(*jobs):
    queue = Queue()
    for each in jobs:
        queue.add(each)
    return queue


def lengths(batch):
    return [len(owner.windows[index].input_ids) for owner, index in batch]


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.booleans(), st.lists(st.integers(3, 128), min_size=1, max_size=20))
    )
)
def test_every_window_runs_once_within_budget_on_its_own_model_and_live_ones_first(engines, specs):
    jobs = [job(engines[which], *tokens, low=low) for which, low, tokens in specs]
    queue, ran = queued(*jobs), []
    while queue:
        batch = queue.take()
        assert 0 < sum(lengths(batch)) <= 128
        assert len({(owner.engine, owner.low) for owner, _ in batch}) == 1
        ran += batch
    assert sorted((jobs.index(j), n) for j, n in ran) == [
        (k, n) for k, j in enumerate(jobs) for n in range(len(j.windows))
    ]
    assert [j.low for j, _ in ran] == sorted(j.low for j, _ in ran)


def test_requests_share_batches_of_similar_length(engines):
    queue = queued(*(job(engines[0], 20, 60) for _ in range(4)))
    assert [lengths(queue.take()) for _ in range(3)] == [[60, 60], [20] * 4, [60, 60]]


def test_a_short_note_overtakes_a_long_one(engines):
    queue = queued(job(engines[0], *[100] * 500))
    for _ in range(30):
        queue.take()
        queue.add(short := job(engines[0], 10))
        assert (short, 0) in queue.take()


def test_a_long_note_advances_under_endless_short_ones(engines):
    queue = queued(long := job(engines[0], *[128] * 10))
    for _ in range(70):
        queue.add(job(engines[0], 100))
        queue.take()
    assert not long.waiting
