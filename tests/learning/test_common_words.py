from collections import Counter

import numpy as np
import pytest

from finer_core.learning.common_words import usage_changed

ZIPF = 1 / np.arange(1, 501)
OTHER = np.concatenate([ZIPF[:20][::-1], ZIPF[20:]])


def documents(count, weights=ZIPF, *, length=25, seed=0):
    words = np.random.default_rng(seed).choice(len(weights), (count, length), p=weights / weights.sum())
    return [Counter(row) for row in words.tolist()]


def test_other_rates_of_the_commonest_words_are_a_change():
    assert usage_changed(documents(60), documents(60, OTHER, seed=1))


def test_other_rare_words_are_no_change():
    other_topic = np.concatenate([ZIPF[:20], np.zeros(480), ZIPF[20:]])
    assert not usage_changed(documents(200), documents(200, other_topic, seed=1))


def test_a_sure_but_small_difference_is_no_change():
    slightly = ZIPF * np.resize([1.15, 0.85], len(ZIPF))
    assert not usage_changed(documents(400, length=200), documents(400, slightly, length=200, seed=1))


def test_one_long_odd_document_is_no_change():
    assert not usage_changed(documents(60), documents(10, seed=1) + documents(1, OTHER, length=1000))


@pytest.mark.parametrize(("count", "length"), [(7, 500), (30, 25)])
def test_too_little_text_abstains(count, length):
    assert not usage_changed(documents(60), documents(count, OTHER, length=length))


def test_samples_of_one_text_do_not_vote():
    assert not any(usage_changed(documents(40, seed=n), documents(40, seed=100 + n)) for n in range(100))
