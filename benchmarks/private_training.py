"""F1 under differential privacy: 4 sites share BC5CDR's train and development abstracts, each one a unit.

    python -m benchmarks.private_training $FINER_CORPORA --work private epsilon=0 epsilon=8,seed={0,1,2}

Each argument is one run of the simulator's federation. It takes `epsilon` (0 for none), `seed`, `start`
(public, chemicals or none), `released` (the private recipe of 0.1.0, and its Rényi accountant), `uneven`
(each site annotates one type), `units` (abstracts that train at each site) and any field of the private
recipe. `rounds=0` scores the start alone. Runs that are already in --out are skipped.
"""

import argparse
import json
import math
import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.frozen import with_frozen_layers
from benchmarks.privacybench.public import TYPES, public_start
from finer.simulate.federation import Federation, Published
from finer.simulate.results import Experiment, Privacy
from finer.simulate.scenario import Scenario
from finer_core.corpus.reading import read_corpus
from finer_core.federation.coordinator import first_card
from finer_core.learning.network import Network
from finer_core.privacy import accounting
from finer_core.privacy.config import DEFAULT_RECIPE, Budget, PrivateRecipe
from finer_core.text.labels import Labels
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint, open_checkpoint
from finer_core.weights.model import Model
from finer_core.weights.recipe import Recipe, for_a_budget

_SITES, _FROZEN, _TUNING = 4, 5, 120
_RECIPE = Recipe(frozen_layers=_FROZEN)


class _Cached(Federation):
    def _network(self) -> type[Network]:
        return with_frozen_layers(Network, _FROZEN)


def abstracts(corpora: Path, *, tune: bool) -> tuple[list[Document], list[Document]]:
    """Those for the sites, and those to score on: the test split, or else some kept from the sites."""
    train, development, test = (
        list(read_corpus(corpora / f"bc5cdr/pubtator/CDR_{part}Set.PubTator.txt").documents)
        for part in ("Training", "Development", "Test")
    )
    if not tune:
        return train + development, test
    random.Random(5).shuffle(both := train + development)
    return both[_TUNING:], both[:_TUNING]


def run(
    spec: str, base: BaseCheckpoint, train: Sequence[Document], test: Sequence[Document]
) -> dict[str, Any]:
    fields: dict[str, Any] = dict(pair.split("=") for pair in spec.split(","))
    epsilon, start, released = (
        float(fields.pop("epsilon")),
        fields.pop("start", ""),
        fields.pop("released", ""),
    )
    rounds = int(fields.pop("rounds", DEFAULT_RECIPE.rounds))
    if units := int(fields.pop("units", 0)):
        train = train[: _SITES * units * 10 // 9]
    scenario = Scenario(
        first=len(TYPES),
        step=1,
        rounds=rounds or 1,
        sites=_SITES,
        holding="documents",
        partial_first=fields.pop("uneven", False),
        seed=fields.pop("seed", 0),
    )
    experiment = Experiment(method="fsl", scenario=scenario, recipe=_RECIPE)
    if epsilon:
        private = PrivateRecipe(
            **({} if released else DEFAULT_RECIPE.model_dump()) | fields | {"rounds": rounds}
        )
        privacy = Privacy(budget=Budget(epsilon=epsilon, unit="document"), recipe=private)
        experiment = experiment.model_copy(update={"recipe": for_a_budget(_RECIPE), "privacy": privacy})
    started, result = time.process_time(), dict[str, Any]()
    federation = _Cached(experiment, base, train)
    latest = _without_diseases(federation.start) if start == "chemicals" else federation.start
    with ExitStack() as stack:
        accounting.calibrate.cache_clear()
        if released:
            stack.enter_context(patch.object(accounting, "_prv_epsilon", lambda *_: math.inf))
        if epsilon:
            result["noise"] = round(accounting.calibrate(budget=privacy.budget, recipe=private), 3)
        latest = federation.learn(0, latest) if rounds else latest
    step = federation.score(0, latest.model, test)
    return result | {
        "f1": step.micro_f1,
        **step.per_type,
        "cpu_seconds": round(time.process_time() - started),
    }


def _without_diseases(start: Published) -> Published:
    """The head loses those rows, so diseases are a second task's new type."""
    labels, tensors = Labels(TYPES[:1]), start.model.tensors
    model = Model(labels, tensors | {name: tensors[name][: len(labels)] for name in (HEAD_WEIGHT, HEAD_BIAS)})
    return replace(start, card=first_card(model, federation="benchmark", base=""), model=model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, help="the folder of public corpora")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--work", type=Path, required=True, help="keeps the public start")
    parser.add_argument("--out", type=Path, help="gets a line of JSON for each run; WORK/runs.jsonl")
    parser.add_argument(
        "--encoder", default="sentence-transformers/all-MiniLM-L6-v2", help="a six-layer BERT"
    )
    parser.add_argument(
        "--tune", action="store_true", help="score on abstracts kept from the sites, not on test"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.work.mkdir(parents=True, exist_ok=True)
    out, encoder = options.out or options.work / "runs.jsonl", open_checkpoint(options.encoder)
    train, test = abstracts(options.corpora, tune=options.tune)
    for spec in options.runs:
        done = map(json.loads, out.read_text().splitlines()) if out.exists() else ()
        if (spec, options.tune) not in [(result["run"], result["tuning"]) for result in done]:
            base = (
                encoder
                if "start=none" in spec
                else public_start(options.corpora, options.work / "public", encoder)
            )
            line = json.dumps({"run": spec, "tuning": options.tune} | run(spec, base, train, test))
            with out.open("a") as file:
                print(line, file=file)
            print(line, flush=True)


if __name__ == "__main__":
    main()
