from dataclasses import replace

import numpy as np
import pytest

from finer_core.errors import FinerError
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import check_tensors, full_weights, grow, initial_model
from finer_core.weights.recipe import Recipe
from tests.learning.tiny import save_encoder

QUERY = "encoder.layer.1.attention.self.query"


def test_frozen_layers_and_embeddings_are_not_part_of_the_model(base):
    names = initial_model(base, Recipe(frozen_layers=1)).tensors.keys() - {HEAD_WEIGHT, HEAD_BIAS}
    assert names == {name for name in base.tensors() if name.startswith("encoder.layer.1.")}
    with pytest.raises(FinerError, match="leaves none to train"):
        initial_model(base, Recipe(frozen_layers=2))


def test_adapters_start_the_same_everywhere_and_change_nothing(base):
    model = initial_model(base, Recipe(lora_rank=2))
    assert model.tensors[f"{QUERY}.lora_down"][0, :2].tolist() == pytest.approx(
        [0.143739, -0.012203], abs=1e-6
    )
    merged = full_weights(base, model)
    assert merged.keys() == {*base.tensors(), HEAD_WEIGHT, HEAD_BIAS}
    assert all(np.array_equal(merged[name], tensor) for name, tensor in base.tensors().items())


def test_a_classifiers_rows_are_put_in_order(tmp_path):
    base = save_encoder(tmp_path, labels=["I-DRUG", "B-SIGN", "O", "B-DRUG", "I-SIGN"])
    model = initial_model(base, Recipe(keep_head=True))
    assert (model.labels.names, model.folded) == (("O", "B-SIGN", "I-SIGN", "B-DRUG", "I-DRUG"), frozenset())
    assert np.array_equal(model.tensors[HEAD_WEIGHT], base.tensors()[HEAD_WEIGHT][[2, 1, 4, 3, 0]])
    assert initial_model(base, Recipe()).labels.names == ("O",)


@pytest.mark.parametrize(
    "labels", [None, ["LABEL_0", "LABEL_1"], ["O", "B-A", "I-A", "E-A", "S-A"], ["O", "I-A"]]
)
def test_a_head_that_is_not_bio_is_not_kept(tmp_path, labels):
    with pytest.raises(FinerError, match="keep_head needs"):
        initial_model(save_encoder(tmp_path, labels=labels), Recipe(keep_head=True))


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(lora_rank=4, frozen_layers=1)])
def test_a_sound_model_passes_the_check(base, recipe):
    model = grow(initial_model(base, recipe), ["DRUG"])
    check_tensors(base, model)
    with pytest.raises(FinerError, match="wrong shape"):
        check_tensors(base, replace(model, labels=grow(model, ["SIGN"]).labels))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"embeddings.LayerNorm.bias": np.zeros(32, np.float32)}, "not one that sites train"),
        ({"embeddings.word_embeddings.lora_up": np.zeros((48, 2), np.float32)}, "not one that sites train"),
        ({f"{QUERY}.lora_down": np.zeros((2, 32), np.float32)}, "not one that sites train"),
        ({f"{QUERY}.lora_up": np.zeros((32, 2), np.float32)}, "lora_down' is missing"),
        ({f"{QUERY}.bias": np.zeros(31, np.float32)}, "wrong shape"),
        ({f"{QUERY}.bias": np.zeros(32)}, "number type"),
        ({f"{QUERY}.bias": np.full(32, np.nan, np.float32)}, "NaN"),
    ],
)
def test_a_tensor_that_a_site_must_not_train_is_refused(base, changes, problem):
    model = initial_model(base, Recipe())
    with pytest.raises(FinerError, match=problem):
        check_tensors(base, replace(model, tensors=model.tensors | changes))
