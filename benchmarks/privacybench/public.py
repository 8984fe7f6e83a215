"""A public start for BC5CDR's two types, from three corpora that share no abstract with it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.frozen import with_frozen_layers
from finer.simulate.partitioning import sentences
from finer_core.corpus.reading import read_corpus
from finer_core.learning.network import Network
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint, open_checkpoint
from finer_core.weights.classifier import write_classifier
from finer_core.weights.model import Model, grow, initial_model
from finer_core.weights.recipe import Recipe

TYPES = ("Chemical", "Disease")
_UMLS = dict.fromkeys(("T104", "T109", "T121", "T125", "T127", "T131", "T195", "T196", "T197"), "Chemical")
_UMLS |= dict.fromkeys(("T019", "T020", "T037", "T046", "T047", "T048", "T184", "T190", "T191"), "Disease")
_CORPORA = {
    "ncbi-disease/train.tsv": {"Disease": "Disease"},
    "bionlp13cg/train.tsv": {"Simple_chemical": "Chemical"},
    "medmentions/mm_ner_sts.dev.conll": _UMLS,
    "medmentions/mm_ner_sts.test.conll": _UMLS,
}
_RECIPE = Recipe(frozen_layers=4, batch_size=32)


def public_start(corpora: Path, folder: Path, base: BaseCheckpoint) -> BaseCheckpoint:
    """Open the public start in `folder`, after training the top two layers if it is not there."""
    if not folder.exists():
        model = grow(initial_model(base, _RECIPE), TYPES)
        trainer = LocalTrainer(base, network=with_frozen_layers(Network, _RECIPE.frozen_layers))
        tensors = trainer.train([*_marked(corpora)], model=model, teacher=None, recipe=_RECIPE, seed=0)
        write_classifier(folder, base, Model(model.labels, tensors), public_start=True)
    return open_checkpoint(folder)


def _marked(corpora: Path) -> Iterator[Document]:
    """The sentences that mention a chemical or a disease."""
    for name, types in _CORPORA.items():
        for document in read_corpus(corpora / name).documents:
            for sentence in sentences(document):
                if spans := tuple(replace(s, type=types[s.type]) for s in sentence.spans if s.type in types):
                    yield replace(sentence, spans=spans, types=frozenset(types.values()))
