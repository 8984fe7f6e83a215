"""The task transfer detector on a stream, polled through the round code under each task's model.

After each task come ten quiet rounds of BioNLP13CG text that was never trained on, then two rounds of
MACCROBAT text, then the arrival of the next task's types. Text arrives as runs of consecutive sentences, so a
round's sample is a few abstracts on a few topics, as a site's would be.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import cast

from benchmarks.learnbench.running import DETECTED, Bench
from benchmarks.learnbench.suite import Run
from finer.simulate.consortium import InProcessConsortium, MemoryRegistry, Site
from finer.simulate.federation import Published
from finer.simulate.partitioning import Stage, sentences
from finer.simulate.runs import load_task
from finer_core.corpus.reading import read_corpus
from finer_core.federation.detector import TaskRules, decide
from finer_core.federation.plan import PollPlan
from finer_core.federation.poll import decode_tally, poll_length
from finer_core.federation.published import ModelCard
from finer_core.federation.site import Drift, Trainer
from finer_core.files import write_atomic
from finer_core.learning.batches import make_examples
from finer_core.learning.common_words import usage, usage_changed
from finer_core.learning.entropy import DocumentEntropy, compare, read
from finer_core.learning.trainer import LocalTrainer
from finer_core.records import Record, sha256_hex
from finer_core.text.labels import Labels
from finer_core.text.spans import Document
from finer_core.weights.model import Model

SITES, HELD_OUT, ARRIVING = 4, 120, 60
QUIET_ROUNDS, CHANGED_ROUNDS = 10, 2
PAPER_RISE = 1.0


class Readings(Record):
    """Every sentence of the stream under one model, read once however many rounds it turns up in."""

    card: ModelCard
    by_text: dict[str, DocumentEntropy]
    words: dict[str, dict[int, int]]

    @classmethod
    def of(cls, trainer: LocalTrainer, published: Published, documents: Sequence[Document]) -> "Readings":
        labels = published.model.labels
        examples = {
            _key(d.text): make_examples([d], trainer.windower("sentences"), labels) for d in documents
        }
        found = read(trainer.network(published.model), list(examples.values()))
        words = {key: dict(usage(own)) for key, own in examples.items()}
        return cls(card=published.card, by_text=dict(zip(examples, found, strict=True)), words=words)

    def readings(self, documents: Sequence[Document]) -> list[DocumentEntropy]:
        return [self.by_text[_key(document.text)] for document in documents]

    def text_changed(self, model: Model, *, earlier: Sequence[Document], unseen: Sequence[Document]) -> Drift:
        shift = compare(self.readings(earlier), self.readings(unseen))
        return Drift(shift.rise, any(self.signs(earlier, unseen).values()))

    def signs(self, earlier: Sequence[Document], unseen: Sequence[Document]) -> dict[str, bool]:
        before, after = ([Counter(self.words[_key(d.text)]) for d in side] for side in (earlier, unseen))
        return {
            "entropy_alone": compare(self.readings(earlier), self.readings(unseen)).changed,
            "words_alone": usage_changed(before, after),
        }


def _key(text: str) -> str:
    return sha256_hex(text.encode())[:12]


def on_both_splits(bench: Bench) -> dict[str, dict[str, dict[str, int]]]:
    """The development split goes with one half of MACCROBAT's notes, and the test split with the other."""
    run = Run.named(DETECTED, bench.settings)
    federation, (_, devel, test) = bench.federation(run), bench.splits(run.corpus)
    notes = read_corpus(bench.corpora / "maccrobat/maccrobat.tar.gz").documents
    halves = [[sentence for note in notes[half::2] for sentence in sentences(note)] for half in (0, 1)]
    arriving = [d for stage in federation.stages for held in stage.holdings.values() for d in held[:ARRIVING]]
    readers = []
    for number in range(1, len(federation.stages) + 1):
        path = bench.work / f"readings-{number}.json"
        if not path.exists():
            published, _ = load_task(bench.work / "models" / f"task-{number}")
            stream = [*devel, *test, *halves[0], *halves[1], *arriving]
            write_atomic(path, Readings.of(federation.trainer, published, stream).encode())
        readers.append(Readings.decode(path.read_bytes(), place=path))
    return {
        "devel": measure(readers, federation.stages, same=devel, other=halves[1]),
        "test": measure(readers, federation.stages, same=test, other=halves[0]),
    }


def measure(
    readers: Sequence[Readings],
    stages: Sequence[Stage],
    *,
    same: Sequence[Document],
    other: Sequence[Document],
) -> dict[str, dict[str, int]]:
    """For each kind of round: how many there were, and in how many each input would have opened a task."""
    rng, counts = random.Random(0), defaultdict[str, Counter[str]](Counter)
    held_out = [same[n * HELD_OUT : (n + 1) * HELD_OUT] for n in range(SITES)]
    catalogue = tuple(name for stage in stages for name in stage.types)
    last_q = [float("inf")] * SITES
    for number, reader in enumerate(readers):
        registry = MemoryRegistry(reader.card, Model(Labels(reader.card.types), {}))
        for kind, stage, arrived in _rounds(number, stages, same[SITES * HELD_OUT :], other, rng):
            held = list(stage.holdings.values())
            sites = {
                str(n): Site(cast(Trainer, reader), held[n], held_out[n], arrived[n]) for n in range(SITES)
            }
            consortium = InProcessConsortium(registry, sites)
            plan = PollPlan(round=1, model=reader.card.ref, catalogue=catalogue)
            tally = decode_tally(
                consortium.sum(plan, tuple(sites), length=poll_length(catalogue)).vector, catalogue
            )
            rules = TaskRules(min_rounds=1, max_rounds=1)
            by_types = decide(replace(tally, entropy_votes=0), reader.card, rules, min_sites_per_type=1)
            by_entropy = decide(replace(tally, type_votes={}), reader.card, rules, min_sites_per_type=1)
            q = [fmean(r.entropy / r.sentences for r in reader.readings(texts)) for texts in arrived]
            risen = sum(now - before >= PAPER_RISE for now, before in zip(q, last_q, strict=True))
            last_q = q if kind == "quiet" else last_q
            counts[kind].update(
                rounds=1,
                types=int(by_types.cause == "types"),
                entropy=int(by_entropy.cause == "entropy"),
                site_votes=tally.entropy_votes,
                paper_rule=int(risen >= rules.entropy_quorum * SITES),
                paper_site_votes=risen,
            )
            signs = [reader.signs(*sides) for sides in zip(held_out, arrived, strict=True)]
            counts[kind].update(
                {sign: int(sum(s[sign] for s in signs) >= rules.entropy_quorum * SITES) for sign in signs[0]}
            )
    return {kind: dict(count) for kind, count in counts.items()}


def _rounds(
    number: int,
    stages: Sequence[Stage],
    same: Sequence[Document],
    other: Sequence[Document],
    rng: random.Random,
) -> Iterator[tuple[str, Stage, list[Sequence[Document]]]]:
    def run_of(pool: Sequence[Document]) -> Sequence[Document]:
        start = rng.randrange(len(pool) - ARRIVING)
        return pool[start : start + ARRIVING]

    for kind, pool, rounds in (("quiet", same, QUIET_ROUNDS), ("new text", other, CHANGED_ROUNDS)):
        for _ in range(rounds):
            yield kind, stages[number], [run_of(pool) for _ in range(SITES)]
    for following in stages[number + 1 : number + 2]:
        yield "new types", following, [held[:ARRIVING] for held in following.holdings.values()][:SITES]
