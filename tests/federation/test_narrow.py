"""Sixteen-bit sums, and the change from which a site rebuilds their model."""

import math

import numpy as np
import pytest

from finer_core.errors import FinerError
from finer_core.federation.averaging import NotPublished, TooLight, apply_update, encode_update
from finer_core.federation.bound import DEFAULT_BOUND, root_mean_square
from finer_core.federation.change import apply_change, encode_change
from finer_core.federation.coordinator import first_card
from finer_core.federation.coverage import Coverage
from finer_core.federation.narrow import MOST_SITES, levels, narrowed, relative_noise
from finer_core.federation.published import encode_weights
from finer_core.federation.quantiser import Quantiser
from finer_core.text.labels import Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import Model, grow
from finer_core.weights.recipe import Recipe

# An odd number of values, a tensor of several blocks, and names on both sides of the head's.
SHAPES = {"bert.a": (5,), HEAD_BIAS: (3,), HEAD_WEIGHT: (3, 4), "roberta.b": (400, 250)}
ENCODER, FULL = ("bert.a", "roberta.b"), 1000


def drawn(seed, scale):
    random = np.random.default_rng(seed)
    return {name: np.float32(scale) * random.standard_normal(shape, "f") for name, shape in SHAPES.items()}


PARENT = Model(Labels(("A",)), drawn(0, 0.05))


def terms(sites):
    return narrowed(Quantiser(sites=sites, max_weight=FULL), Recipe(), has_teacher=False)


def update(quantiser, change, *, weight=FULL, start=PARENT, **options):
    changes = change if isinstance(change, dict) else dict.fromkeys(SHAPES, np.float32(change))
    trained = {name: tensor + changes[name] for name, tensor in start.tensors.items()}
    return encode_update(start, trained, weight=weight, covers="AB", quantiser=quantiser, **options)


def mean(quantiser, vectors, name="roberta.b", **options):
    total = np.sum(vectors, axis=0, dtype=np.uint32)
    model = apply_update(PARENT, total, contributors=len(vectors), quantiser=quantiser, **options).model
    return model.tensors[name] - PARENT.tensors[name]


def step(quantiser):
    return quantiser.narrow_clip / levels(quantiser)


@pytest.mark.parametrize("sites", [1, 2, 3, 7, MOST_SITES])
def test_the_largest_totals_neither_wrap_nor_carry_into_their_neighbours(sites):
    quantiser, signs = terms(sites), {name: np.sign(tensor) for name, tensor in drawn(1, 1).items()}
    found = mean(quantiser, [update(quantiser, signs)] * sites)
    np.testing.assert_allclose(found, quantiser.narrow_clip * signs["roberta.b"], atol=2.1 * step(quantiser))


def test_the_total_of_those_that_stayed_is_their_weighted_mean_with_the_stated_noise():
    quantiser, weights = terms(7), [20, 300, 50, 1000, 100]
    changes = [drawn(seed, 2e-3) for seed in range(5)]
    vectors = [
        update(quantiser, change, weight=weight, dither_key=bytes([n]) * 32)
        for n, (change, weight) in enumerate(zip(changes, weights, strict=True))
    ]

    def error(name):
        return mean(quantiser, vectors, name) - np.average([c[name] for c in changes], 0, weights)

    noise = quantiser.narrow_clip * relative_noise(quantiser, weight=sum(weights), contributors=5)
    assert error("roberta.b").std() == pytest.approx(noise, rel=0.02)
    assert np.abs(error("bert.a")).max() < 5 * noise
    assert np.abs(error(HEAD_WEIGHT)).max() < noise / 100
    assert len(vectors[0]) == 2 + 15 + 50_003


@pytest.mark.parametrize("steps", [0, 0.05, -0.3, 0.5, 17.8])
def test_rounding_has_no_bias_and_the_same_noise_however_small_the_change(steps):
    quantiser = terms(MOST_SITES)
    vector = update(quantiser, steps * step(quantiser), dither_key=bytes(32))
    found = mean(quantiser, [vector]) / step(quantiser)
    assert (found.mean(), found.std()) == pytest.approx((steps, 0.5), abs=0.01)
    assert np.count_nonzero(found) > 0.24 * found.size


def test_rounding_is_fresh_each_time():
    first, second = (mean(terms(3), [update(terms(3), 0)]).ravel() for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 7 / np.sqrt(first.size)


def test_the_range_follows_the_rate_and_the_steps_and_a_large_cohort_has_none():
    def reach(sites=3, has_teacher=False, **recipe):
        quantiser = Quantiser(sites=sites, max_weight=FULL)
        return narrowed(quantiser, Recipe(**recipe), has_teacher=has_teacher).narrow_clip

    # Sites refuse any other value, so a change of the rule needs a new feature.
    assert reach() == 4 * 3e-4 * math.sqrt(1250)
    assert reach(learning_rate=6e-4) == reach(epochs=8) == reach(batch_size=4) == 2 * reach()
    assert reach(has_teacher=True, later_rate_scale=0.5) == reach() / 2
    assert (reach(learning_rate=1), reach(MOST_SITES + 1)) == (4, 0)


def test_the_bound_holds_at_a_site_and_at_the_aggregator():
    quantiser, most = terms(3), DEFAULT_BOUND.encoder
    held, beyond = update(quantiser, 0.04, bound=DEFAULT_BOUND), update(quantiser, 0.04)
    for found in (
        mean(quantiser, [held] * 3, planned=DEFAULT_BOUND),
        mean(quantiser, [beyond] * 3, bound=DEFAULT_BOUND),
    ):
        assert root_mean_square(found) == pytest.approx(most, rel=1e-3)
    with pytest.raises(NotPublished, match="beyond the bound"):
        mean(quantiser, [beyond] * 3, planned=DEFAULT_BOUND)


def test_a_total_that_rounding_would_swamp_is_not_published():
    quantiser = narrowed(Quantiser(sites=3, max_weight=200_000), Recipe(), has_teacher=False)
    with pytest.raises(TooLight, match="3 sites with 300 words"):
        mean(quantiser, [update(quantiser, 1e-3, weight=100)] * 3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_encoder_that_is_not_finite_is_refused(value):
    (change := drawn(1, 1e-3))["roberta.b"][-1, -1] = value
    with pytest.raises(FinerError, match="diverged"):
        update(terms(3), change)


def test_withholding_a_type_clears_its_head_rows_and_nothing_else():
    quantiser = terms(3)
    vector = update(quantiser, 1e-3)
    kept = Coverage.of_update(vector, PARENT, quantiser).only((), vector)
    assert [bool(row.any()) for row in mean(quantiser, [kept], HEAD_WEIGHT)] == [True, False, False]
    np.testing.assert_array_equal(mean(quantiser, [kept]), mean(quantiser, [vector]))


@pytest.fixture(scope="module")
def published():
    """A model with a new type, whose change the aggregator scaled down to the bound."""
    start, quantiser = grow(PARENT, ["B"]), terms(3)
    total = 3 * update(quantiser, 0.03, start=start)
    model, steps = apply_update(start, total, contributors=3, quantiser=quantiser, bound=DEFAULT_BOUND)
    return first_card(model, federation="f", base="b"), model, b"".join(encode_change(model, steps))


def test_a_change_rebuilds_the_model_bit_for_bit_in_two_bytes_a_value(published):
    card, model, change = published
    rebuilt = apply_change(card, change, parent=encode_weights(PARENT))
    assert encode_weights(rebuilt) == encode_weights(model)
    assert len(change) < 2.01 * sum(tensor.size for tensor in model.tensors.values())


@pytest.mark.parametrize("fault", ["empty", "short", "long", "value", "format", "parent", "other parent"])
def test_a_change_that_does_not_give_the_cards_model_is_refused(published, fault):
    card, _, change = published
    change = {
        "empty": b"",
        "short": change[:-1],
        "long": change + b"\0",
        "value": change[:-1] + bytes([change[-1] ^ 1]),
        "format": change[:7] + b"\2" + change[8:],
    }.get(fault, change)
    parents = {"parent": b"damaged", "other parent": encode_weights(Model(PARENT.labels, drawn(9, 1)))}
    with pytest.raises(FinerError, match="does not give the weights"):
        apply_change(card, change, parent=parents.get(fault, encode_weights(PARENT)))
