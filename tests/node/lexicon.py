"""A site, and global models that find exactly the words that a test chooses."""

import json

import numpy as np

from finer.node.releases.gate import Gate
from finer.node.releases.incumbent import compare_with_incumbent
from finer.node.releases.maintenance import ReleaseMaintenance
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard, ModelRef, Task, model_digest
from finer_core.text.labels import Labels
from finer_core.text.spans import Document, Span
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import Model
from tests.serving.models import save_lexicon_model

WORDS = {"Oriel": "CITY", "Zoe": "CITY", "Quorn": "CITY", "torvexin": "DRUG"}
POOR, FAIR, GOOD, WITH_DRUG = (tuple(WORDS)[:count] for count in (1, 2, 3, 4))
_AXES = ["O", *WORDS]


def save_base(folder):
    return save_lexicon_model(folder, {word: word for word in WORDS}, tags=_AXES)


def notes(numbers):
    text = " ".join(WORDS)
    spans = tuple(Span(text.index(word), text.index(word) + len(word), type) for word, type in WORDS.items())
    types = frozenset(WORDS.values())
    return [Document(f"note-{n}", f"{text} {n}", spans, types, f"patient-{n}") for n in numbers]


def finding(words, *, salt):
    labels = Labels(tuple(dict.fromkeys(WORDS[word] for word in words)))
    head = np.zeros((len(labels), 64), np.float32)
    for axis, word in enumerate(_AXES):
        head[labels.begin(WORDS[word]) if word in words else 0, axis] = 1
    return Model(labels, {HEAD_WEIGHT: head, HEAD_BIAS: np.full(len(labels), salt, np.float32)}, frozenset())


class Site:
    """Stands in for the aggregator's downloads too."""

    def __init__(self, federation, count=200):
        self.federation, self.published = federation, {}
        self.add(range(count))
        self.gate = Gate(self.home, federation.base)
        self.maintenance = ReleaseMaintenance(self.home, self, self.gate)

    @property
    def home(self):
        return self.federation.node("a")

    @property
    def served(self):
        return self.home.releases.current().version

    def run(self, *arguments):
        return self.federation.command("a", *arguments)

    def status(self):
        return self.federation.status("a")

    def states(self):
        return {
            row["release"]: row["state"] for row in json.loads(self.run("releases", "--json"))["releases"]
        }

    def audit(self, event):
        return self.federation.audit("a", event)

    def add(self, numbers):
        write_jsonl(path := self.federation.folder / "notes.jsonl", notes(numbers))
        self.run("add", path, "--covers", "CITY,DRUG")

    def publish(self, words=None, *, restoring=None, withdrawn=(), blind=False):
        """Have the site judge the next model, as its learner would, and name the release."""
        version = len(self.published) + 1
        earlier, model = self.published[restoring] if restoring else (None, finding(words, salt=version))
        if blind:
            model.tensors[HEAD_BIAS][0] += 100
        card = ModelCard(
            federation="f",
            base="b",
            ref=ModelRef(version=version, digest=model_digest(model)),
            parent=None,
            round=version,
            task=Task(number=len(model.labels.types), cause="types"),
            task_rounds=1,
            types=model.labels.types,
            folded=(),
            contributors=3,
            restores=earlier and earlier.ref,
            withdrawn=withdrawn,
        )
        self.published[version] = (card, model)
        release = self.gate.evaluate(card, model).release
        self.maintenance.repair_and_prune()
        compare_with_incumbent(self.home)
        return release

    def recover(self, card):
        if not self.published[card.ref.version]:
            raise FinerError("pruned")
        return self.published[card.ref.version][1]
