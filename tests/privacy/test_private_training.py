import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from finer_core.learning import unit_gradients
from finer_core.learning.batches import make_examples
from finer_core.learning.private import PrivateTrainer, noisy_sum
from finer_core.learning.randomness import gaussian, poisson_sample
from finer_core.learning.tagging import tag
from finer_core.privacy.accounting import Mechanism, calibrate
from finer_core.privacy.config import Budget, PrivateRecipe
from finer_core.text.scoring import score
from finer_core.weights.model import Model, grow, initial_model
from finer_core.weights.recipe import Recipe
from tests.learning.tiny import NAMES, notes, save_encoder

# Everything that would couple notes in ordinary training is turned up.
COUPLING = Recipe(pseudo_label_weight=1, prd_weight=2, kd_weight=1, dropout=0.5)
SHAPES = {"whole": (0, False), "lora": (2, False), "head": (0, True)}
NEEDS_A_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)])


def shaken(model, seed):
    rng = np.random.default_rng(seed)
    tensors = {n: t + rng.normal(0, 0.1, t.shape).astype(np.float32) for n, t in model.tensors.items()}
    return Model(model.labels, tensors)


def context(base, shape="lora", *, later=True, device="cpu"):
    """Gradients of a model with random weights, and nine patients of one to five notes in mixed coverage."""
    rank, head_only = SHAPES[shape]
    teacher = shaken(grow(initial_model(base, Recipe(lora_rank=rank)), ["AGE", "CITY"]), 1)
    model = shaken(grow(teacher, ["DRUG", "SIGN"]), 2)
    trainer = PrivateTrainer(base, device=device, head_only=head_only)
    gradients = trainer.gradients(
        model, teacher=teacher if later else None, recipe=COUPLING, private=PrivateRecipe()
    )
    patients = [notes(1 + n % 5, seed=n, types=random.Random(n).sample(sorted(NAMES), 2)) for n in range(9)]
    return gradients, [
        make_examples(patient, trainer.windower("sentences"), model.labels) for patient in patients
    ]


@pytest.mark.parametrize("later", [False, True], ids=["first task", "with a teacher"])
@pytest.mark.parametrize("shape", SHAPES)
@on_each_device
def test_removing_one_unit_moves_the_sum_by_its_own_gradient_and_at_most_the_clip(base, shape, later, device):
    gradients, units = context(base, shape, later=later, device=device)
    whole = gradients.clipped_sum(units, clip=0.5)
    for n, unit in enumerate(units):
        moved = whole - gradients.clipped_sum(units[:n] + units[n + 1 :], clip=0.5)
        assert float(moved.norm()) == pytest.approx(0.5, rel=1e-3)
        assert (moved - gradients.clipped_sum([unit], clip=0.5)).norm() < 1e-3


def test_a_model_crafted_to_attend_to_padding_cannot_make_a_long_note_move_the_others(base):
    gradients, units = context(base, "whole")
    for name, parameter in gradients.student.body.items():
        if name.endswith(("query.weight", "key.weight")):
            parameter.data *= 1000
    short = [[example] for unit in units for example in unit]
    long = [replace(short[0][0], input_ids=np.tile(short[0][0].input_ids, 4))]
    moved = gradients.clipped_sum([*short, long], clip=1) - gradients.clipped_sum(short, clip=1)
    assert moved.norm() <= 1.001


@pytest.mark.parametrize("bias", [-2e4, np.inf])
def test_a_crafted_teacher_cannot_make_a_note_that_covers_less_move_the_others(base, bias):
    model = shaken(grow(initial_model(base, Recipe(lora_rank=2)), ["AGE", "CITY"]), 1)
    teacher = replace(model, tensors=model.tensors | {"classifier.bias": np.float32([bias, 0, 0, 0, 0])})
    trainer = PrivateTrainer(base, device="cpu")
    gradients = trainer.gradients(model, teacher=teacher, recipe=COUPLING, private=PrivateRecipe())
    units = [make_examples([note], trainer.windower("sentences"), model.labels) for note in notes(40)]
    partial = [replace(example, coverage=frozenset(["AGE"])) for unit in units for example in unit]
    moved = gradients.clipped_sum([*units, partial], clip=1) - gradients.clipped_sum(units, clip=1)
    assert moved.norm() <= 1.001


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_units_gradient_is_what_autograd_gives_for_that_unit(tmp_path, shape, family):
    gradients, units = context(save_encoder(tmp_path, family=family), shape)
    batch = gradients.student.collate(units[4])
    loss = gradients.loss(batch, gradients.student.forward(batch).logits)
    expected = torch.cat([g.ravel() for g in torch.autograd.grad(loss, gradients.parameters)])
    assert (gradients.clipped_sum([units[4]], clip=1e9) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("pieces", [1, 25, 60])
def test_a_patient_whose_notes_take_several_passes_is_clipped_once(base, monkeypatch, pieces):
    gradients, units = context(base)
    at_once = gradients.clipped_sum(units, clip=1)
    monkeypatch.setitem(unit_gradients._PIECES, "cpu", pieces)
    assert (gradients.clipped_sum(units, clip=1) - at_once).norm() < 1e-3


def test_a_unit_whose_gradient_is_not_finite_counts_as_zero_and_spoils_no_other(base):
    gradients, units = context(base, later=False)
    others = gradients.clipped_sum(units[1:], clip=1)
    poisoned = units[0][0].input_ids.copy()
    poisoned[1] = 4  # [MASK], which no note holds
    gradients.student.encoder.get_input_embeddings().weight.data[4] = torch.nan
    total = gradients.clipped_sum([[replace(units[0][0], input_ids=poisoned)], *units[1:]], clip=1)
    assert (total - others).norm() < 1e-3


@pytest.mark.parametrize("empty", [False, True], ids=["every unit", "an empty sample"])
@on_each_device
def test_a_step_has_noise_of_the_stated_spread(base, empty, device):
    gradients, units = context(base, "whole", device=device)
    units = [] if empty else units
    released = noisy_sum(gradients, units, clip=0.01, mechanism=Mechanism(3.0, 1.0, 1))
    noise = released - gradients.clipped_sum(units, clip=0.01)
    assert float(noise.std()) == pytest.approx(0.03, rel=0.04)  # seven standard errors


def test_noise_is_normal_and_independent_across_chunks():
    noise = gaussian(600_000, deviation=2.0, device=torch.device("cpu")).numpy()
    assert stats.kstest(noise, stats.norm(scale=2).cdf).pvalue > 1e-9
    assert len(np.unique(noise)) == len(noise)


def test_units_are_sampled_independently_at_the_stated_rate():
    samples = [poisson_sample(400, rate=0.25) for _ in range(2000)]
    sizes = np.array([len(sample) for sample in samples])
    assert sizes.mean() == pytest.approx(100, abs=1.5)
    assert sizes.var() == pytest.approx(75, rel=0.25)
    assert np.bincount(np.concatenate(samples), minlength=400) == pytest.approx(500, abs=140)


def test_no_seed_reaches_the_sampling_or_the_noise():
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        random.seed(0)
        return poisson_sample(500, rate=0.5), gaussian(8, deviation=1, device=torch.device("cpu")).tolist()

    first, second = draw(), draw()
    assert first[0] != second[0] and first[1] != second[1]


def test_a_site_with_no_units_still_releases_noise(base):
    model = grow(initial_model(base, Recipe(lora_rank=2)), ["AGE"])
    trained = PrivateTrainer(base, device="cpu").train(
        [],
        model=model,
        teacher=None,
        recipe=Recipe(),
        private=PrivateRecipe(),
        mechanism=Mechanism(1, 0.5, 1),
    )
    assert all((trained[name] != before).any() for name, before in model.tensors.items())


def test_adapters_learn_at_epsilon_8_and_the_reloaded_model_tags(base):
    private = PrivateRecipe(
        rounds=1, steps=40, sampling_rate=0.25, learning_rate=1e-2, head_learning_rate=0.1
    )
    mechanism = Mechanism(calibrate(budget=Budget(epsilon=8), recipe=private), 0.25, 40)
    model = grow(initial_model(base, Recipe(lora_rank=2)), sorted(NAMES))
    trained = PrivateTrainer(base, device="cpu").train(
        [[note] for note in notes(600)],
        model=model,
        teacher=None,
        recipe=Recipe(),
        private=private,
        mechanism=mechanism,
    )
    assert all((trained[name] != before).any() for name, before in model.tensors.items())
    reloaded, test = PrivateTrainer(base, device="cpu"), notes(100, seed=1)
    found = tag(reloaded.network(Model(model.labels, trained)), reloaded.windower("sentences"), test)
    assert score(zip(test, found, strict=True)).micro_f1 > 60


@pytest.mark.parametrize(("freeze", "moved"), [(True, [0, 3, 4]), (False, [0, 1, 2, 3, 4])])
def test_noise_spares_the_head_rows_of_types_that_a_site_has_not_declared(base, freeze, moved):
    model = grow(initial_model(base, Recipe(lora_rank=2)), ["AGE", "CITY"])
    trained = PrivateTrainer(base, device="cpu").train(
        [],
        model=model,
        teacher=None,
        recipe=Recipe(freeze_uncovered=freeze),
        private=PrivateRecipe(),
        mechanism=Mechanism(1.0, 0.5, 2),
        declared=["CITY", "DRUG"],
    )
    for name in ("classifier.weight", "classifier.bias"):
        assert np.unique(np.nonzero(trained[name] - model.tensors[name])[0]).tolist() == moved
