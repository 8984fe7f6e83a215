from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForTokenClassification

from finer_core.errors import FinerError
from finer_core.learning.batches import make_examples, shuffled_batches
from finer_core.learning.generator import Generator
from finer_core.learning.tagging import tag
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.labels import Labels
from finer_core.text.scoring import score
from finer_core.text.spans import Document
from finer_core.weights.model import Model, full_weights, grow, initial_model
from tests.learning.tiny import FOREIGN, NAMES, RECIPE, notes, save_encoder

OLD, NEW = ("AGE", "CITY"), ("DRUG", "SIGN")


def learn(trainer, model, types, documents, *, recipe=RECIPE, **more):
    start = grow(model, types)
    teacher = model if model.labels.types else None
    tensors = trainer.train(documents, model=start, teacher=teacher, recipe=recipe, seed=1, **more)
    return Model(start.labels, tensors)


def scores(trainer, model):
    test = notes(60, seed=99, types=model.labels.types)
    return score(zip(test, tag(trainer.network(model), trainer.windower("sentences"), test), strict=True))


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


@pytest.fixture(scope="module")
def trainer(base):
    return LocalTrainer(base, device="cpu")


@pytest.fixture(scope="module")
def first(base, trainer):
    return learn(trainer, initial_model(base, RECIPE), OLD, notes(120, types=OLD))


def test_new_types_are_learned_and_old_ones_kept_without_their_annotations(trainer, first):
    assert scores(trainer, first).micro_f1 > 95
    second = scores(trainer, learn(trainer, first, NEW, notes(120, seed=1, types=NEW)))
    assert second.only(OLD).micro_f1 > 95
    assert second.only(NEW).micro_f1 > 95


def test_documents_that_cover_different_types_do_not_cancel_each_other(base, trainer):
    few, many = notes(60, types=("AGE",)), notes(240, seed=1, types=("CITY",))
    start = initial_model(base, RECIPE)
    assert scores(trainer, learn(trainer, start, OLD, few + many)).per_type["AGE"].f1 > 95
    claimed = [replace(document, types=frozenset(OLD)) for document in few + many]
    assert scores(trainer, learn(trainer, start, OLD, claimed)).per_type["AGE"].f1 < 50


@pytest.mark.parametrize("frozen", [False, True])
def test_freeze_uncovered_holds_every_row_but_those_of_the_types_that_the_site_annotates(
    trainer, first, frozen
):
    recipe = RECIPE.model_copy(update={"freeze_uncovered": frozen})
    learned = learn(trainer, first, NEW, notes(24, types=("DRUG",)), recipe=recipe)
    before, after = (model.tensors["classifier.weight"] for model in (grow(first, NEW), learned))
    assert (after != before).any(1).tolist() == [not frozen] * 5 + [True] * 2 + [not frozen] * 2


def test_later_rate_scale_lowers_the_encoders_rate_only_once_there_is_a_teacher(base, trainer, first):
    scaled = RECIPE.model_copy(update={"later_rate_scale": 0.25})
    whole = RECIPE.model_copy(update={"later_rate_scale": 1.0})
    lower = whole.model_copy(update={"learning_rate": RECIPE.learning_rate / 4})
    for start, types, equal, other in (
        (initial_model(base, RECIPE), OLD, whole, lower),
        (first, NEW, lower, whole),
    ):
        found, expected, unexpected = (
            learn(trainer, start, types, notes(16, types=types), recipe=recipe).tensors
            for recipe in (scaled, equal, other)
        )
        assert same(found, expected)
        assert not same(found, unexpected)


def test_the_warm_up_alone_learns_new_types_from_documents_of_mixed_coverage(trainer, first):
    documents = notes(30, seed=1, types=("DRUG",)) + notes(120, seed=2, types=("SIGN",))
    still = {"learning_rate": 1e-12, "head_learning_rate": 1e-12, "epochs": 1}

    def recall(steps, documents):
        recipe = RECIPE.model_copy(update=still | {"head_warm_up_steps": steps})
        return scores(trainer, learn(trainer, first, NEW, documents, recipe=recipe)).per_type["DRUG"].recall

    claimed = [replace(document, types=frozenset(NEW)) for document in documents]
    assert recall(0, documents) == 0
    assert recall(200, claimed) + 30 < recall(200, documents)


def test_a_seed_fixes_the_result_whatever_the_trainer_did_before(base, trainer, first):
    def train(trainer, seed):
        recipe = RECIPE.model_copy(update={"dropout": 0.1, "epochs": 1})
        documents = notes(24, seed=5, types=NEW)
        return trainer.train(documents, model=grow(first, NEW), teacher=first, recipe=recipe, seed=seed)

    assert same(train(trainer, 1), train(LocalTrainer(base, device="cpu"), 1))
    assert same(train(trainer, 1), train(trainer, 1))
    assert not same(train(trainer, 1), train(trainer, 2))


def test_training_returns_the_models_layout_and_leaves_its_input_alone(trainer, first):
    before = {name: tensor.copy() for name, tensor in first.tensors.items()}
    trained = trainer.train(notes(8), model=first, teacher=first, recipe=RECIPE, seed=0)
    assert {n: (t.shape, t.dtype) for n, t in trained.items()} == {
        n: (t.shape, t.dtype) for n, t in before.items()
    }
    assert same(first.tensors, before)
    assert not any(name.startswith("embeddings") for name in trained)


def test_documents_without_words_change_nothing(trainer, first):
    blank = [Document("a", " \n", (), frozenset(OLD))]
    assert same(trainer.train(blank, model=first, teacher=first, recipe=RECIPE, seed=0), first.tensors)


def test_a_teacher_with_other_types_is_refused(trainer, first):
    other = replace(first, labels=Labels(NEW))
    with pytest.raises(FinerError, match="teacher's types"):
        trainer.train(notes(4), model=first, teacher=other, recipe=RECIPE, seed=0)


def test_growing_the_head_changes_no_old_probability(trainer, first):
    examples = make_examples(notes(5), trainer.windower("sentences"), first.labels)
    before = np.exp(np.concatenate(trainer.network(first).predict(examples)))
    folded = np.exp(np.concatenate(trainer.network(grow(first, NEW)).predict(examples)))
    np.testing.assert_allclose(folded, np.pad(before, ((0, 0), (0, 4))), atol=1e-5)


def test_a_full_teacher_cache_stays_in_bounds_and_teaches_the_same(base, first):
    small = LocalTrainer(base, device="cpu", cache_bytes=1000)
    assert scores(small, learn(small, first, NEW, notes(120, seed=1, types=NEW))).micro_f1 > 95
    assert small._teacher.cached_bytes <= 1000


def test_the_teacher_runs_once_a_snapshot(base, first):
    trainer, documents, runs = LocalTrainer(base, device="cpu"), notes(16, types=NEW), []
    second = learn(trainer, first, NEW, documents)
    trainer._teacher.network.encoder.register_forward_hook(lambda *_: runs.append(1))
    trainer.train(documents, model=second, teacher=replace(first), recipe=RECIPE, seed=0)
    assert not runs
    trainer.train(documents, model=second, teacher=second, recipe=RECIPE, seed=0)
    assert len(runs) == 1


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("tuning", [{"frozen_layers": 1}, {"lora_rank": 4}])
def test_merged_weights_give_transformers_own_classifier_the_same_output(tmp_path, family, tuning):
    base, recipe = save_encoder(tmp_path, family=family), RECIPE.model_copy(update=tuning)
    trainer, start = LocalTrainer(base, device="cpu"), initial_model(base, recipe)
    model = learn(trainer, start, OLD, notes(16, types=OLD), recipe=recipe)
    assert all(not np.array_equal(model.tensors[n], t) for n, t in start.tensors.items() if t.ndim == 2)

    plain = AutoModelForTokenClassification.from_pretrained(tmp_path, num_labels=5).eval()
    weights = {name: torch.tensor(tensor) for name, tensor in full_weights(base, model).items()}
    plain.classifier.load_state_dict({part: weights.pop(f"classifier.{part}") for part in ("weight", "bias")})
    plain.base_model.load_state_dict(weights)
    examples = make_examples(notes(4), trainer.windower("sentences"), model.labels)
    for example, ours in zip(examples, trainer.network(model).predict(examples), strict=True):
        theirs = plain(torch.from_numpy(example.input_ids)[None]).logits[0, example.positions].log_softmax(1)
        np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=1e-4)


def test_every_example_is_in_one_batch_an_epoch_with_others_of_its_length(trainer):
    examples = make_examples(notes(200), trainer.windower("sentences"), Labels(()))
    batches = shuffled_batches([examples], size=16, epochs=1, random=np.random.default_rng(0))
    assert sorted(id(example) for batch in batches for example in batch) == sorted(map(id, examples))
    assert all(np.ptp([len(example.input_ids) for example in batch]) <= 1 for batch in batches)


def test_other_text_is_voted_a_change_and_more_of_the_same_is_not(trainer, first):
    earlier = notes(80, seed=2)
    changed = trainer.text_changed(first, earlier=earlier, unseen=notes(80, seed=3, filler=FOREIGN))
    assert changed.vote
    assert changed.rise > 0
    for model in (first, grow(first, NEW)):
        assert not trainer.text_changed(model, earlier=earlier, unseen=notes(80, seed=3)).vote


def test_a_generator_writes_the_kind_of_text_it_read(trainer):
    data = trainer.make_generator(notes(40, mentioning=OLD), seed=0)
    torch.manual_seed(0)
    sentences = Generator.decode(data, trainer.hardware).sample(50)
    old = {name for kind in OLD for name in NAMES[kind]}
    assert sum(text.endswith(" .") and not old.isdisjoint(text.split()) for text in sentences) >= 45
    with pytest.raises(FinerError, match="damaged"):
        Generator.decode(data[:-10], trainer.hardware)


def test_review_keeps_old_types_that_the_new_text_never_mentions(trainer, first):
    generators = [trainer.make_generator(notes(40, mentioning=OLD), seed=0)]
    documents = notes(120, seed=1, types=NEW, mentioning=NEW)
    forgetful = {"learning_rate": 2e-2, "freeze_uncovered": False, "head_warm_up_steps": 0}
    recipe = RECIPE.model_copy(update=forgetful | {"later_rate_scale": 1.0, "review_sentences": 100})
    plain = learn(trainer, first, NEW, documents, recipe=recipe, generators=generators)
    recipe = recipe.model_copy(update={"method": "fsl-review"})
    reviewed = learn(trainer, first, NEW, documents, recipe=recipe, generators=generators)
    assert scores(trainer, reviewed).only(OLD).micro_f1 > scores(trainer, plain).only(OLD).micro_f1 + 10


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host without a GPU")
def test_asking_for_a_missing_gpu_is_an_error(base):
    with pytest.raises(FinerError, match="no usable GPU"):
        LocalTrainer(base, device="cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_gpu_is_taken_and_learns_two_tasks_with_review(base):
    trainer, recipe = (
        LocalTrainer(base),
        RECIPE.model_copy(update={"method": "fsl-review", "review_sentences": 50}),
    )
    assert trainer.hardware.device.type == "cuda"
    first = learn(trainer, initial_model(base, RECIPE), OLD, notes(120, types=OLD))
    generators = [trainer.make_generator(notes(40), seed=0)]
    second = learn(trainer, first, NEW, notes(120, seed=1, types=NEW), recipe=recipe, generators=generators)
    assert scores(trainer, second).micro_f1 > 95
