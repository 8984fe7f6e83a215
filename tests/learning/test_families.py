"""Every family of encoders trains, with and without a budget, on what transformers would compute."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForTokenClassification

from finer_core.learning.batches import make_examples
from finer_core.learning.private import PrivateTrainer
from finer_core.learning.trainer import LocalTrainer
from finer_core.privacy.config import PrivateRecipe
from finer_core.text.spans import Document, Span
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.classifier import write_classifier
from finer_core.weights.families import FAMILIES
from finer_core.weights.model import Model, check_tensors, grow, initial_model
from finer_core.weights.recipe import Recipe
from tests.serving.families import LABELS, TEXT, reference_logits, save_family

NOTES = [
    Document(str(end), TEXT[:end], (Span(0, 10, "NAME"),), frozenset(LABELS.types))
    for end in (20, 21, 90, 900)
]


@pytest.fixture(scope="module", params=FAMILIES)
def saved(request, tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("family"), request.param)


def test_training_lowers_the_loss_and_transformers_reads_the_result_alike(saved, tmp_path):
    base, _ = saved
    recipe = Recipe(windows="context", keep_head=True, lora_rank=2, epochs=4, learning_rate=3e-3, dropout=0)
    start, trainer = initial_model(base, recipe), LocalTrainer(base, device="cpu")
    examples = make_examples(NOTES, base.windower("context"), start.labels)
    model = Model(start.labels, trainer.train(NOTES, model=start, teacher=None, recipe=recipe, seed=0))
    check_tensors(base, model)

    def scores(model):
        return np.concatenate(trainer.network(model).predict(examples))

    labels = np.concatenate([example.labels for example in examples])[:, None]
    assert np.take_along_axis(scores(model) - scores(start), labels, 1).mean() > 0.1
    write_classifier(tmp_path / "out", base, model)
    theirs = AutoModelForTokenClassification.from_pretrained(tmp_path / "out")
    logits = [
        reference_logits(theirs, [window])[window.keep]
        for note in NOTES
        for window in base.windower("context").split(note.text)
    ]
    assert scores(model) == pytest.approx(
        torch.tensor(np.concatenate(logits)).log_softmax(1).numpy(), abs=1e-4
    )


@pytest.mark.parametrize("rank", [0, 2])
def test_each_units_gradient_is_autograds_for_that_unit_alone(saved, rank):
    base, _ = saved
    recipe = Recipe(keep_head=True, lora_rank=rank)
    model = initial_model(base, recipe)
    noise = np.random.default_rng(0)
    model = Model(
        model.labels, {n: t + np.float32(noise.normal(0, 0.02, t.shape)) for n, t in model.tensors.items()}
    )
    gradients = PrivateTrainer(base, device="cpu").gradients(
        model, teacher=None, recipe=recipe, private=PrivateRecipe()
    )
    units = [make_examples([note], base.windower("context"), model.labels) for note in NOTES]

    expected = 0
    for unit in units:
        batch = gradients.student.collate(unit)
        loss = gradients.loss(batch, gradients.student.forward(batch).logits)
        whole = torch.cat([part.ravel() for part in torch.autograd.grad(loss, gradients.parameters)])
        expected += whole * 0.01 / whole.norm()
    assert (gradients.clipped_sum(units, clip=0.01) - expected).norm() < 1e-5


def test_a_bare_encoder_without_any_head_trains(saved, tmp_path):
    base, classifier = saved
    classifier.base_model.save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").write_text(base.tokenizer_json, encoding="utf-8")
    bare, recipe = open_checkpoint(tmp_path), Recipe(frozen_layers=1)
    start = grow(initial_model(bare, recipe), LABELS.types)

    trained = LocalTrainer(bare, device="cpu").train(NOTES, model=start, teacher=None, recipe=recipe, seed=0)
    assert all(not np.array_equal(trained[name], t) for name, t in start.tensors.items() if t.ndim == 2)
