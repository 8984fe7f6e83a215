"""Five unequal hospitals learn three tasks from whole notes, as `finer simulate --hospitals` deals them.

    python -m benchmarks.hospitals $FINER_CORPORA --out runs.jsonl {meddocan,maccrobat},method={fsl,pooled}

Each argument is a corpus, then any of `method`, `encoder` (a BERT), `notes` (how many are annotated),
`unannotated=1` and the scenario's and recipe's fields. Runs that are already in --out are skipped.
"""

import argparse
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.frozen import with_frozen_layers
from finer.simulate.federation import Federation
from finer.simulate.methods import method_named
from finer.simulate.results import Experiment
from finer.simulate.scenario import HOSPITALS, Scenario
from finer_core.corpus.reading import read_corpus
from finer_core.learning.network import Network
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.recipe import NEW_FEDERATION, Recipe, for_an_encoder

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_TASKS, _ANNOTATED, _FROZEN, _COMMON = 3, 125, 4, 100


class _Splits(NamedTuple):
    annotated: Sequence[Document]
    unannotated: Sequence[Document]
    development: Sequence[Document]
    test: Sequence[Document]


class _Cached(Federation):
    def _network(self) -> type[Network]:
        return with_frozen_layers(Network, self._recipe.frozen_layers)


@cache
def splits(corpora: Path, name: str) -> _Splits:
    def read(path: str) -> list[Document]:
        random.Random(0).shuffle(documents := list(read_corpus(corpora / name / path).documents))
        return documents

    if name == "meddocan":
        train = read("train.tar.gz")
        return _Splits(train[:_ANNOTATED], train[_ANNOTATED:], read("dev.tar.gz")[:60], read("test.tar.gz"))
    notes = read("maccrobat.tar.gz")
    mentions = Counter(span.type for note in notes for span in note.spans)
    notes = [note.annotated_for(frozenset(dict(mentions.most_common(12)))) for note in notes]
    return _Splits(notes[:_ANNOTATED], notes[_ANNOTATED:150], notes[_ANNOTATED:150], notes[150:])


def run(spec: str, corpora: Path, *, tune: bool) -> dict[str, Any]:
    name, *pairs = spec.split(",")
    notes, fields = splits(corpora, name), dict[str, Any](pair.split("=") for pair in pairs)
    method, plain = fields.pop("method", "fsl"), notes.unannotated if fields.pop("unannotated", "") else ()
    annotated = notes.annotated[: int(fields.pop("notes", _ANNOTATED))]
    base = open_checkpoint(fields.pop("encoder", _ENCODER))
    step = -(-len({span.type for note in annotated for span in note.spans}) // _TASKS)
    given = {key: fields.pop(key) for key in Scenario.model_fields if key in fields}
    scenario = Scenario(**{"first": step, "step": step} | HOSPITALS | given)
    recipe = Recipe(**{"frozen_layers": _FROZEN} | NEW_FEDERATION | fields)
    recipe = for_an_encoder(recipe, width=base.hidden_size)
    federation = _Cached(
        Experiment(method=method, scenario=scenario, recipe=recipe),
        base,
        annotated,
        unannotated=[note.annotated_for(frozenset()) for note in plain],
    )
    started, latest, steps = time.process_time(), federation.start, []
    for number in range(_TASKS - 1 if method_named(method).pooled else 0, _TASKS):
        latest = federation.learn(number, latest)
        steps.append(federation.score(number, latest.model, notes.development if tune else notes.test))
    held = (note for stage in federation.stages for site in stage.holdings.values() for note in site)
    mentions, last = Counter(span.type for note in held for span in note.spans), steps[-1]
    falls = {
        kind: round(max(step.per_type.get(kind, 0) for step in steps) - last.per_type.get(kind, 0), 2)
        for kind, count in mentions.items()
        if count >= _COMMON
    }
    seconds = round(time.process_time() - started)
    return {"micro": last.micro_f1, "macro": last.macro_f1, "falls": falls, "cpu_seconds": seconds}


def resume(run: Callable[..., dict[str, Any]], description: str | None) -> None:
    """Make each run that the command line names, unless its --out has that run already."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, help="the folder of public corpora")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="gets a line of JSON for each run")
    parser.add_argument("--tune", action="store_true", help="score on development notes, not on test")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for spec in options.runs:
        done = map(json.loads, options.out.read_text().splitlines()) if options.out.exists() else ()
        if (spec, options.tune) not in [(result["run"], result["tuning"]) for result in done]:
            result = {"run": spec, "tuning": options.tune} | run(spec, options.corpora, tune=options.tune)
            with options.out.open("a") as file:
                print(json.dumps(result), file=file)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    resume(run, __doc__)
