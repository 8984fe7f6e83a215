import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finer_core.errors import FinerError
from finer_core.federation.quantiser import Quantiser
from finer_core.limits import MAX_SITES


@given(sites=st.integers(1, MAX_SITES), max_weight=st.integers(1, 2_000_000), sign=st.sampled_from([-1, 1]))
def test_the_largest_possible_total_does_not_wrap(sites, max_weight, sign):
    quantiser = Quantiser(sites=sites, max_weight=max_weight)
    one = quantiser.quantise(np.array([sign * 1e30], np.float32), weight=max_weight)

    mean = quantiser.mean(one * np.uint32(sites), weight=sites * max_weight)

    assert mean[0] == pytest.approx(sign * quantiser.clip, rel=1e-5)


@given(sites=st.integers(1, 100), seed=st.integers(0, 1000))
def test_the_total_decodes_to_the_plain_weighted_mean(sites, seed):
    rng = np.random.default_rng(seed)
    deltas = rng.normal(0, 0.01, (sites, 200)).astype(np.float32)
    weights = rng.integers(5_000, 200_001, sites).tolist()
    quantiser = Quantiser(sites=sites, max_weight=200_000)

    encoded = [
        quantiser.quantise(delta, weight=weight) for delta, weight in zip(deltas, weights, strict=True)
    ]
    mean = quantiser.mean(np.sum(encoded, axis=0, dtype=np.uint32), weight=sum(weights))

    np.testing.assert_allclose(mean, np.average(deltas, axis=0, weights=weights), atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_an_update_that_is_not_finite_is_refused(value):
    with pytest.raises(FinerError, match="diverged"):
        Quantiser(sites=3, max_weight=10).quantise(np.array([0, value], np.float32), weight=1)


def test_a_weight_above_the_cap_is_refused():
    with pytest.raises(ValueError, match="range"):
        Quantiser(sites=3, max_weight=10).quantise(np.zeros(1, np.float32), weight=11)
