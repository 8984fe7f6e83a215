"""Trains a real federation, harms its last model in several ways, and keeps what each model finds."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from benchmarks.frozen import with_frozen_layers
from finer.simulate.consortium import InProcessConsortium, MemoryRegistry, Site
from finer_core.corpus.reading import read_corpus
from finer_core.federation.coordinator import Rules, first_card, run_round
from finer_core.federation.detector import TaskRules
from finer_core.federation.published import ModelCard, decode_weights, write_weights
from finer_core.files import write_atomic
from finer_core.learning.batches import Example, sorted_batches
from finer_core.learning.network import Network
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.decode import decode
from finer_core.text.labels import OUTSIDE
from finer_core.text.scoring import score
from finer_core.text.spans import Document, Entity
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, open_checkpoint
from finer_core.weights.model import Model, initial_model
from finer_core.weights.recipe import Recipe

_CDR = "bc5cdr/pubtator/CDR_{}Set.PubTator.txt"
# Where the notes that are trained on come from, and where those that never are.
CORPORA = {
    "maccrobat": ("maccrobat/maccrobat.tar.gz",) * 2,
    "bc5cdr": (_CDR.format("Training"), _CDR.format("Test")),
}
ROUNDS = (4, 6)  # of the first task, which has half the types, and of the second
_SITES, _TRAINED, _UNSEEN = 4, 100, 150
_RECIPE = Recipe(frozen_layers=4)

Found = list[list[Entity]]


@dataclass(frozen=True)
class Finds:
    """A model's types, and its entities in the trained notes and then in the unseen ones."""

    types: tuple[str, ...]
    found: Found


class Workshop:
    def __init__(self, corpora: Path, corpus: str, work: Path, encoder: str) -> None:
        self._folder, self._encoder = work / corpus, encoder
        self._folder.mkdir(parents=True, exist_ok=True)
        first, second = (list(read_corpus(corpora / name).documents) for name in CORPORA[corpus])
        rng = random.Random(0)
        self.trained = rng.sample(first, _TRAINED)
        texts = {note.text for note in self.trained}
        rest = [note for note in second if note.text not in texts]
        self.unseen = rng.sample(rest, min(_UNSEEN, len(rest)))
        mentions = Counter(span.type for note in self.trained for span in note.spans)
        self.types = tuple(name for name, _ in mentions.most_common())

    def finds(self) -> dict[str, Finds]:
        """By name: `healthy N` for each round, then `ruined …`, `lost …` and `fall …`."""
        rounds = list(self._rounds())
        last, made = rounds[-1], {}
        recipes: dict[str, Callable[[], Model]] = {
            f"healthy {n}": partial(rounds.__getitem__, n - 1) for n in range(1, len(rounds) + 1)
        }
        for name, make in (recipes | self._harms(last)).items():
            if not (path := self._folder / f"{name}.json").exists():
                model = make()
                entities = [list(note) for note in self._tag(model)]
                write_atomic(path, json.dumps([model.labels.types, entities]).encode())
            types, entities = json.loads(path.read_bytes())
            made[name] = Finds(tuple(types), [[Entity(*entity) for entity in note] for note in entities])
        return made

    def f1(self, found: Found) -> float:
        """On all the unseen notes."""
        return score(zip(self.unseen, found[len(self.trained) :], strict=True)).micro_f1

    @cached_property
    def _trainer(self) -> LocalTrainer:
        network = with_frozen_layers(Network, _RECIPE.frozen_layers)
        return LocalTrainer(open_checkpoint(self._encoder), network=network)

    def _rounds(self) -> Iterator[Model]:
        model = initial_model(open_checkpoint(self._encoder), _RECIPE)
        registry = MemoryRegistry(first_card(model, federation="benchmark", base=""), model)
        rules = Rules(self.types, 1, TaskRules(min_rounds=ROUNDS[0], max_rounds=ROUNDS[1]), _RECIPE)
        for number in range(1, sum(ROUNDS) + 1):
            path = self._folder / f"{number}.safetensors"
            if not path.with_suffix(".card").exists():
                types = frozenset(self.types[::2] if number <= ROUNDS[0] else self.types)
                notes = [note.annotated_for(types) for note in self.trained]
                sites = {str(n): Site(self._trainer, notes[n::_SITES]) for n in range(_SITES)}
                run_round(number, InProcessConsortium(registry, sites), registry, rules)
                write_weights(path, registry.load(registry.latest().ref))
                write_atomic(path.with_suffix(".card"), registry.latest().encode())
            card = ModelCard.read(path.with_suffix(".card"))
            yield (model := decode_weights(card, path.read_bytes(), place=path))
            if registry.latest() != card:
                registry.accept(registry.latest().ref)
                registry.publish(card, model)

    def _harms(self, model: Model) -> dict[str, Callable[[], Model]]:
        notes, others = self.trained[::_SITES], dict(zip(self.types, np.roll(self.types, 1), strict=True))

        def trained(notes: Sequence[Document], **changes: float) -> Model:
            recipe = _RECIPE.model_copy(update=changes)
            tensors = self._trainer.train(notes, model=model, teacher=None, recipe=recipe, seed=0)
            return replace(model, tensors=tensors)

        def swapped(note: Document) -> Document:
            return replace(note, spans=tuple(replace(s, type=str(others.get(s.type))) for s in note.spans))

        def biased(rows: Sequence[int], by: float) -> Model:
            bias = model.tensors[HEAD_BIAS].copy()
            bias[list(rows)] += by
            return replace(model, tensors={**model.tensors, HEAD_BIAS: bias})

        def noisy(names: Sequence[str], spread: float) -> Model:
            rng, tensors = np.random.default_rng(0), dict(model.tensors)
            for name in names:
                tensors[name] = tensors[name] + rng.normal(0, spread, tensors[name].shape).astype(np.float32)
            return replace(model, tensors=tensors)

        harms: dict[str, Callable[[], Model]] = {
            "ruined by a rate 100 times too high": lambda: trained(notes, learning_rate=0.03),
            "ruined by notes without their spans": lambda: trained([replace(n, spans=()) for n in notes]),
            "ruined by a wrong map of types": lambda: trained([*map(swapped, notes)]),
            "ruined by noise": lambda: noisy(sorted(model.tensors), 0.3),
            "ruined by marking every word": lambda: biased([OUTSIDE], -30),
        }
        for name in self.types[:3]:
            harms[f"lost {name}"] = partial(biased, model.labels.rows([name]), -100)
        ways: dict[str, tuple[Callable[[float], Model], float]] = {
            "missing mentions": (partial(biased, [OUTSIDE]), 16),
            "marking other words": (lambda by: biased([OUTSIDE], -by), 16),
            "noise in the head": (partial(noisy, [HEAD_WEIGHT]), 1),
        }
        for points in (10, 20):
            for way, (harm, most) in ways.items():
                harms[f"fall {points} by {way}"] = partial(self._fallen, harm, most, points)
        return harms

    def _fallen(self, harm: Callable[[float], Model], most: float, points: float) -> Model:
        """Bisect for the amount of harm that costs these points of F1."""
        wanted, least = self.f1(self._tag(harm(0))) - points, 0.0
        for _ in range(9):
            middle = (least + most) / 2
            least, most = (middle, most) if self.f1(self._tag(harm(middle))) > wanted else (least, middle)
        return harm(most)

    def _tag(self, model: Model) -> Found:
        """The encoder runs again only if its tensors have changed."""
        body = [id(tensor) for name, tensor in model.tensors.items() if name not in (HEAD_WEIGHT, HEAD_BIAS)]
        windows = [
            self._trainer.windower("sentences").split(note.text) for note in self.trained + self.unseen
        ]
        if getattr(self, "_encoded", (None,))[0] != body:
            examples = [
                Example(window.input_ids, window.first_pieces, window.first_pieces * 0, frozenset())
                for note in windows
                for window in note
            ]
            network = self._trainer.network(model).eval()
            features: dict[Example, torch.Tensor] = {}
            with torch.no_grad():
                for batch in sorted_batches(examples):
                    sizes = [len(example.positions) for example in batch]
                    features |= zip(batch, network(network.collate(batch)).features.split(sizes), strict=True)
            self._encoded = body, model, [features[example].cpu().numpy() for example in examples]
        logits = (rows @ model.tensors[HEAD_WEIGHT].T + model.tensors[HEAD_BIAS] for rows in self._encoded[2])
        return [decode(note, list(islice(logits, len(note))), model.labels) for note in windows]
