import numpy as np
import pytest

from finer_core.federation.averaging import NotPublished, apply_update, encode_update
from finer_core.federation.bound import DEFAULT_BOUND, NO_BOUND
from finer_core.federation.coverage import Coverage
from finer_core.federation.quantiser import Quantiser
from finer_core.text.labels import Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import Model

TENSORS = {"layer": np.zeros(4, "f"), HEAD_BIAS: np.zeros(7, "f"), HEAD_WEIGHT: np.zeros((7, 2), "f")}
START = Model(Labels(("A", "B", "C")), TENSORS, folded=frozenset("ABC"))
QUANTISER = Quantiser(sites=3, max_weight=200_000)


def update(change, weight, covers, head_average="annotators", bound=NO_BOUND):
    trained = {name: tensor + np.float32(change) for name, tensor in TENSORS.items()}
    return encode_update(
        START,
        trained,
        weight=weight,
        covers=covers,
        quantiser=QUANTISER,
        bound=bound,
        head_average=head_average,
    )


def applied(vectors, head_average="annotators", **bounds):
    total = np.sum(vectors, axis=0, dtype=np.uint32)
    return apply_update(
        START, total, contributors=len(vectors), quantiser=QUANTISER, head_average=head_average, **bounds
    ).model


@pytest.mark.parametrize(
    ("head_average", "rows"),
    [("annotators", [0.14, 0.15, 0.15, 0.4, 0.4, 0, 0]), ("sites", [0.14] * 7)],
)
def test_a_types_rows_move_by_the_mean_of_its_annotators_and_the_rest_by_weight(head_average, rows):
    sites = [(0.1, 8000, "A"), (0.2, 1000, "A"), (0.4, 1000, "B")]

    model = applied([update(*site, head_average) for site in sites], head_average)

    assert model.tensors["layer"] == pytest.approx([0.14] * 4, abs=1e-5)
    assert model.tensors[HEAD_BIAS] == pytest.approx(rows, abs=1e-5)
    assert pytest.approx(np.array([rows, rows]), abs=1e-5) == model.tensors[HEAD_WEIGHT].T
    assert model.folded == {"C"}


def test_the_largest_changes_of_every_site_do_not_wrap():
    model = applied([update(-1000, QUANTISER.max_weight, "AB")] * 3)

    assert model.tensors[HEAD_BIAS][1:5] == pytest.approx([-QUANTISER.clip] * 4)


def test_a_types_flag_and_rows_show_nothing_of_a_sites_word_count():
    small, large = update(0.1, 10, "A"), update(0.1, 50_000, "A")

    for cells in Coverage.of_update(small, START, QUANTISER).cells["A"]:
        assert small[cells].all()
        assert np.array_equal(small[cells], large[cells])


def test_a_type_that_the_floor_withholds_stays_as_it_was():
    vectors = [update(0.1, 900, "AB"), update(0.3, 900, "A")]

    model = applied([Coverage.of_update(vector, START, QUANTISER).only({"A"}, vector) for vector in vectors])

    assert model.tensors[HEAD_BIAS][1:5] == pytest.approx([0.2, 0.2, 0, 0], abs=1e-5)
    assert model.folded == {"B", "C"}


def test_sites_that_spend_their_bound_on_their_own_rows_are_published_within_it():
    def own_rows(name, bound):
        trained = {**TENSORS, HEAD_BIAS: np.isin(np.arange(7), START.labels.rows({name})) * np.float32(3)}
        settings = {"quantiser": QUANTISER, "bound": bound, "head_average": "annotators"}
        return encode_update(START, trained, weight=10, covers=name, **settings)

    bounds = {"bound": DEFAULT_BOUND, "planned": DEFAULT_BOUND}
    model = applied([own_rows(name, DEFAULT_BOUND) for name in "ABC"], **bounds)

    assert np.sqrt(np.square(model.tensors[HEAD_BIAS]).mean()) == pytest.approx(DEFAULT_BOUND.head)
    with pytest.raises(NotPublished, match="beyond the bound"):
        applied([own_rows(name, NO_BOUND) for name in "ABC"], **bounds)
