from math import log

import numpy as np
import pytest

from finer_core.learning.entropy import DocumentEntropy, compare


def readings(count, *, per_token, tokens=20, spread=0.1, seed=0):
    noise = np.random.default_rng(seed).lognormal(0, spread, count)
    return [DocumentEntropy(per_token * tokens * factor, tokens, 1) for factor in noise]


def test_a_reading_sums_its_tokens_entropies():
    reading = DocumentEntropy.of([np.log([[0.5, 0.5], [0.5, 0.5]]), np.array([[0.0, -1e4]])])
    assert (reading.entropy, reading.tokens, reading.sentences) == (pytest.approx(2 * log(2)), 3, 2)


@pytest.mark.parametrize(("per_token", "rise"), [(0.2, 2), (0.05, -1)])
def test_a_clear_rise_or_fall_is_a_change(per_token, rise):
    shift = compare(readings(50, per_token=0.1), readings(50, per_token=per_token, seed=1))
    assert shift.changed
    assert shift.rise == pytest.approx(rise, abs=0.15)


def test_longer_sentences_alone_are_no_change():
    assert not compare(readings(50, per_token=0.1), readings(50, per_token=0.1, tokens=80, seed=1)).changed


def test_a_sure_but_small_difference_is_no_change():
    assert not compare(readings(400, per_token=0.1), readings(400, per_token=0.11, seed=1)).changed


def test_too_few_documents_abstain():
    assert not compare(readings(50, per_token=0.1), readings(7, per_token=1)).changed


@pytest.mark.parametrize("count", [8, 30, 200])
def test_noisy_samples_of_one_text_seldom_vote(count):
    def sample(seed):
        return readings(count, per_token=0.1, spread=1, seed=seed)

    assert sum(compare(sample(2 * n), sample(2 * n + 1)).changed for n in range(300)) <= 6
