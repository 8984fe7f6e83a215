import numpy as np
import pytest

from finer_core.federation.averaging import NotPublished, apply_update, encode_update
from finer_core.federation.bound import DEFAULT_BOUND, NO_BOUND, root_mean_square
from finer_core.federation.quantiser import Quantiser
from finer_core.text.labels import Labels
from finer_core.weights.checkpoint import HEAD_BIAS
from finer_core.weights.model import Model

START = Model(
    Labels(("A",)), {"small": np.zeros(4, "f"), "large": np.zeros(9000, "f"), HEAD_BIAS: np.zeros(3, "f")}
)
QUANTISER = Quantiser(sites=3, max_weight=200_000)


def moved(changes, *, sites_bound, weight=1000):
    trained = {name: tensor + np.float32(changes.get(name, 0)) for name, tensor in START.tensors.items()}
    vector = encode_update(START, trained, weight=weight, covers="A", quantiser=QUANTISER, bound=sites_bound)
    return lambda planned: {
        name: root_mean_square(tensor)
        for name, tensor in apply_update(
            START, 3 * vector, contributors=3, quantiser=QUANTISER, bound=DEFAULT_BOUND, planned=planned
        ).model.tensors.items()
    }


@pytest.mark.parametrize("weight", [1, 7, 1000])
def test_a_total_of_bounded_updates_is_published_however_it_was_rounded(weight):
    sizes = moved({"small": 3, HEAD_BIAS: -3}, sites_bound=DEFAULT_BOUND, weight=weight)(DEFAULT_BOUND)
    assert sizes == pytest.approx({"small": 0.02, "large": 0, HEAD_BIAS: 0.5}, abs=1e-3)


def test_a_total_beyond_the_planned_bound_is_refused_and_one_of_older_sites_is_scaled():
    total = moved({"small": 0.03, "large": 0.01}, sites_bound=NO_BOUND)
    with pytest.raises(NotPublished, match="small is beyond the bound"):
        total(DEFAULT_BOUND)
    assert total(NO_BOUND) == pytest.approx({"small": 0.02, "large": 0.01, HEAD_BIAS: 0}, abs=1e-5)
