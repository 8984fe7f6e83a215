"""Three real nodes learn two tasks from MACCROBAT with default settings, and are scored through Tag.

    python -m benchmarks.defaults $FINER_CORPORA --dir runs/bert --encoder google-bert/bert-base-cased

It also leaves the test notes and the unused ones in --dir, for a student to be trained and scored on.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.hospitals import splits
from benchmarks.tagbench.accuracy import entities_from
from finer.client import Client
from finer.demo.cluster import AGGREGATOR, Cluster
from finer.simulate.results import score_step
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.federation.detector import TaskRules
from finer_core.text.spans import Document, Entity

_SITES = ("site-1", "site-2", "site-3")
_SHARING_A_HOST = {"learner.threads": 1, "learner.yield_cpu": False}
_PATIENCE = 3600


def two_tasks(
    cluster: Cluster, encoder: str, notes: Sequence[Document], test: Sequence[Document]
) -> Iterator[dict[str, Any]]:
    """Yield the scores after each task. A task has half of the types and notes, and its least rounds."""
    types = sorted({span.type for note in notes for span in note.spans})
    tasks = [tuple(types[::2]), tuple(types[1::2])]
    cluster.found(types, encoder=encoder, settings={})
    for site in _SITES:
        cluster.make_node(site, settings=_SHARING_A_HOST)
    cluster.admit([AGGREGATOR, *_SITES])
    cluster.install_charter()
    for name in (AGGREGATOR, *_SITES):
        cluster.start(name)
    cluster.wait_for_aggregator()
    for number, task in enumerate(tasks):
        for n, site in enumerate(_SITES):
            held = notes[number::2][n :: len(_SITES)]
            write_jsonl(
                path := cluster.folder / "export.jsonl", [d.annotated_for(frozenset(task)) for d in held]
            )
            cluster.command(site, "add", path)
            cluster.wait_for_gauge(site, "charter_version", cluster.status(AGGREGATOR)["charter_version"])
        for _ in range(TaskRules().min_rounds):
            print(cluster.command(AGGREGATOR, "round").strip(), flush=True)
        version = cluster.status(AGGREGATOR)["model"]["version"]
        for site in _SITES:
            cluster.wait_for_gauge(site, "model_version", version)
        statuses = [cluster.status(site) for site in _SITES]
        step = score_step(test, _tagged(cluster, statuses[0]["promoted"], test), tasks[: number + 1])
        scores = step.model_dump(include={"micro_f1", "macro_f1", "first_task_micro_f1"})
        yield {"model": version, "served": [status["promoted"] for status in statuses]} | scores


def _tagged(cluster: Cluster, release: str, notes: Sequence[Document]) -> list[list[Entity]]:
    with Client(cluster.addresses[_SITES[0]]["tagger"], insecure=True, timeout=_PATIENCE) as client:
        cluster.wait_until(_SITES[0], "swap the model in", lambda: client.get_model().version == release)
        return entities_from(client, notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, help="the folder of public corpora")
    parser.add_argument("--dir", type=Path, required=True, help="a new folder for the members")
    parser.add_argument("--encoder", default="google-bert/bert-base-cased")
    parser.add_argument("--notes", type=int, default=30, help="annotated notes, at all sites together")
    options = parser.parse_args()
    options.dir.mkdir(parents=True)
    parts = splits(options.corpora, "maccrobat")
    notes, rest = parts.annotated[: options.notes], parts.annotated[options.notes :]
    write_jsonl(options.dir / "test.jsonl", parts.test)
    plain = [note.annotated_for(frozenset()) for note in (*rest, *parts.unannotated)]
    write_jsonl(options.dir / "unannotated.jsonl", plain)
    cluster = Cluster(options.dir, patience=_PATIENCE)
    try:
        for scores in two_tasks(cluster, options.encoder, notes, parts.test):
            print(json.dumps(scores), flush=True)
    finally:
        cluster.stop()


if __name__ == "__main__":
    main()
