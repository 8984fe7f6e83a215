"""A site's training without DP, and its test for a change of text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from finer_core.errors import FinerError
from finer_core.federation.site import Drift
from finer_core.learning.batches import Example, make_example, make_examples, shuffled_batches, step_size
from finer_core.learning.common_words import usage, usage_changed
from finer_core.learning.entropy import compare, read
from finer_core.learning.fsl import Fsl
from finer_core.learning.generator import Generator
from finer_core.learning.hardware import Hardware, explaining_shortage
from finer_core.learning.loop import fit
from finer_core.learning.network import Network
from finer_core.learning.objective import ObjectiveFactory, TrainingContext
from finer_core.learning.review import Review
from finer_core.learning.teacher import Teacher
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint, Weights
from finer_core.weights.model import Model
from finer_core.weights.recipe import Recipe

# A change of text is judged, on each side, from at most this many windows.
_READ_WINDOWS, _READ_WINDOWS_A_DOCUMENT = 400, 12


class LocalTrainer:
    """Trains a site's model and measures drift, as `finer_core.federation.site.Trainer` asks.

    Keep one for the life of a process: it holds the networks and the teacher's cache. Not thread-safe.
    """

    def __init__(
        self,
        base: BaseCheckpoint,
        *,
        device: str = "auto",
        threads: int | None = None,
        cache_bytes: int = 512 << 20,
        objective: ObjectiveFactory = Fsl,
        network: type[Network] = Network,
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.hardware = Hardware.choose(device, width=base.hidden_size)
        self.windower = base.windower
        self._build = partial(network, base, hardware=self.hardware)
        self._objective, self._cache_bytes = objective, cache_bytes
        self._student: Network | None = None
        self._teacher: Teacher | None = None

    @explaining_shortage()
    def train(
        self,
        documents: Sequence[Document],
        *,
        model: Model,
        teacher: Model | None,
        recipe: Recipe,
        seed: int,
        generators: Sequence[bytes] = (),
    ) -> Weights:
        """Train `model` on `documents` and return its new tensors.

        Under `fsl-review`, text from `generators` is then reviewed.
        """
        examples = make_examples(documents, self.windower(recipe.windows), model.labels)
        if not examples:
            return dict(model.tensors)
        if teacher and model.labels.types[: len(teacher.labels.types)] != teacher.labels.types:
            raise FinerError(
                "training: the teacher's types are not the first types of the model. "
                "The aggregator's operator should check that it runs an unmodified FINER."
            )
        if teacher:
            rate = recipe.learning_rate * recipe.later_rate_scale
            recipe = recipe.model_copy(update={"learning_rate": rate})
        student = self.network(model)
        context = TrainingContext(
            student, self._warm_teacher(teacher, examples) if teacher else None, examples, recipe
        )
        with self._seeded(seed) as random:
            size = step_size(examples, recipe)
            batches = partial(shuffled_batches, size=size, epochs=recipe.epochs, random=random)
            objective = self._objective(context)
            fit(student, objective, batches([examples]), recipe)
            if recipe.method == "fsl-review" and context.teacher and generators:
                generated = self._generate(generators, recipe, model)
                review = Review(objective, student, context.teacher, generated)
                fit(student, review, batches([examples, generated]), recipe)
        return student.tensors()

    @explaining_shortage()
    def make_generator(self, documents: Sequence[Document], *, seed: int) -> bytes:
        """Train and encode a language model of `documents`, for later reviews.

        It can repeat them: seal it like them.
        """
        sentences = [
            [document.text[start:end] for start, end in window.words[window.keep].tolist()]
            for document in documents
            for window in self.windower("sentences").split(document.text)
        ]
        with self._seeded(seed) as random:
            return Generator.fit(sentences or [[]], self.hardware, random).encode()

    @explaining_shortage()
    def text_changed(self, model: Model, *, earlier: Sequence[Document], unseen: Sequence[Document]) -> Drift:
        """Compare two sets of documents that `model` was not trained on."""
        network = self.network(model)
        before, after = self._sample(earlier, model), self._sample(unseen, model)
        shift = compare(read(network, before), read(network, after))
        return Drift(shift.rise, shift.changed or usage_changed([*map(usage, before)], [*map(usage, after)]))

    def drop_caches(self) -> None:
        """Drop the teacher, with the features that it cached from the examples."""
        self._teacher = None

    def network(self, model: Model) -> Network:
        """Return the one student network, loaded with `model`. It is rebuilt only if `model` does not fit."""
        if self._student is not None and self._student.fits(model):
            self._student.load(model)
        else:
            self._student = self._build(model)
        return self._student

    def _sample(self, documents: Sequence[Document], model: Model) -> list[list[Example]]:
        """Return a bounded sample of windows, by document; the same sample each time."""
        random = np.random.default_rng(0)
        sample: list[list[Example]] = []
        room = _READ_WINDOWS
        for n in random.permutation(len(documents)):
            if windows := self.windower(model.windows).split(documents[n].text):
                chosen = random.permutation(len(windows))[:_READ_WINDOWS_A_DOCUMENT]
                sample.append([make_example(windows[w], documents[n], model.labels) for w in chosen])
                if (room := room - len(chosen)) <= 0:
                    break
        return sample

    def _warm_teacher(self, model: Model, examples: Sequence[Example]) -> Teacher:
        if self._teacher is not None and self._teacher.network.fits(model):
            self._teacher.become(model)
        else:
            self._teacher = Teacher(self._build(model), model, cache_bytes=self._cache_bytes)
        self._teacher.warm(examples)
        return self._teacher

    def _generate(self, generators: Sequence[bytes], recipe: Recipe, model: Model) -> list[Example]:
        count = recipe.review_sentences
        texts = [text for data in generators for text in Generator.decode(data, self.hardware).sample(count)]
        return make_examples(
            [Document("", text, (), frozenset()) for text in texts],
            self.windower(recipe.windows),
            model.labels,
        )

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[np.random.Generator]:
        with torch.random.fork_rng(devices=[0] if self.hardware.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield np.random.default_rng(seed)
