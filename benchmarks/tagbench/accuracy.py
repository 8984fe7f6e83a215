"""A trained model's scores, and what the lower precision costs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.tagbench.setting import Figures, Setting
from finer.client import Client
from finer_core.corpus.reading import read_corpus
from finer_core.inference.pipeline import find_entities
from finer_core.text.scoring import score
from finer_core.text.spans import Document, Entity, Span


def accuracy(setting: Setting) -> Figures:
    """Micro-F1 of a trained model against its test set's annotations."""
    if not (setting.trained and setting.trained_test):
        return {}
    trained = replace(setting, model=setting.trained)
    types = frozenset(trained.release.types)
    documents = [document.annotated_for(types) for document in read_corpus(setting.trained_test).documents]
    figures: Figures = {"mentions": sum(len(document.spans) for document in documents)}
    for precision in ("fp32", setting.lower):
        found = find_entities(trained.engine(precision), [document.text for document in documents])
        figures[precision] = round(score(zip(documents, found, strict=True)).micro_f1, 2)
    return figures


def served_accuracy(setting: Setting) -> Figures:
    """A trained model's scores through Tag, at the lower precision, on all of its test set's types."""
    if not (setting.trained and setting.trained_test):
        return {}
    documents = read_corpus(setting.trained_test).documents
    with (
        setting.tagger(setting.lower, Path(setting.trained)) as tagger,
        Client(tagger.address, insecure=True, timeout=600) as client,
    ):
        scores = score(zip(documents, entities_from(client, documents), strict=True))
    by_type = {name: round(counts.f1, 1) for name, counts in scores.per_type.items()}
    return {"micro": round(scores.micro_f1, 2), "recall": round(scores.micro.recall, 2), "types": by_type}


def entities_from(client: Client, documents: Sequence[Document]) -> list[list[Entity]]:
    results = (client.tag(document.text) for document in documents)
    return [[Entity(e.start, e.end, e.type, e.score) for e in result.entities] for result in results]


def agreement(setting: Setting) -> Figures:
    """Micro-F1 of the benchmark's model at the lower precision, against its own answers in fp32."""
    texts, types = setting.texts[::4], frozenset(setting.release.types)
    documents = [
        Document("", text, tuple(Span(e.start, e.end, e.type) for e in entities), types)
        for text, entities in zip(texts, find_entities(setting.engine("fp32"), texts), strict=True)
    ]
    counts = score(zip(documents, find_entities(setting.engine(setting.lower), texts), strict=True)).micro
    return {"mentions": counts.support, "f1": round(counts.f1, 2)}
