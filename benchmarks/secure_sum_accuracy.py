"""What 16-bit sums cost in F1: the demo's two tasks in the simulator, with each width and the same seeds.

    python -m benchmarks.secure_sum_accuracy TRAIN TEST [--encoder E] [--seeds N] [--sentences N]

Prints a line of JSON for each run. `reach` is the largest weighted change of any coordinate at any site, as a
share of the 16-bit range: beyond 1 it is clipped. `reach_at_full_weight` is the same had the site weighed
`max_weight`, with the steps that it really took.
"""

import argparse
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from finer.simulate.federation import Federation
from finer.simulate.partitioning import sentences
from finer.simulate.results import Experiment
from finer.simulate.scenario import Scenario
from finer_core.corpus.reading import read_corpus
from finer_core.federation import site
from finer_core.federation.averaging import encode_update, wide_tensors
from finer_core.federation.coordinator import SumBits
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.model import Model
from finer_core.weights.recipe import Recipe, for_an_encoder


def run(
    train: Sequence[Document], test: Sequence[Document], *, encoder: str, seed: int, bits: SumBits
) -> dict[str, object]:
    base, types = open_checkpoint(encoder), len({span.type for note in train for span in note.spans})
    first = (types + 1) // 2
    dealing: dict[str, Any] = {"holding": "disjoint", "coverage": 0.75, "partial_first": True}
    scenario = Scenario(first=first, step=types - first, sites=4, joining=1, sampled=5, seed=seed, **dealing)
    recipe = for_an_encoder(Recipe(head_average="annotators"), width=base.hidden_size)
    federation = Federation(
        Experiment(method="fsl", scenario=scenario, recipe=recipe), base, train, device="cpu", sum_bits=bits
    )
    reaches: list[tuple[float, float]] = []

    def measuring(start: Model, trained: Any, **terms: Any) -> Any:
        if (quantiser := terms["quantiser"]).narrow_clip:
            narrow = start.tensors.keys() - wide_tensors(start, quantiser)
            most = max(float(np.abs(trained[name] - start.tensors[name]).max()) for name in narrow)
            share = most / quantiser.narrow_clip
            reaches.append((share * terms["weight"] / quantiser.max_weight, share))
        return encode_update(start, trained, **terms)

    latest, scores = federation.start, []
    with patch.object(site, "encode_update", measuring):
        for number in range(2):
            latest = federation.learn(number, latest)
            scores.append(federation.score(number, latest.model, test))
    reach, at_full_weight = np.max(reaches or [(0, 0)], axis=0).round(3).tolist()
    return {
        "seed": seed,
        "bits": bits,
        "micro_f1": [score.micro_f1 for score in scores],
        "last_macro_f1": scores[-1].macro_f1,
        "updates_in_16_bits": len(reaches),
        "reach": reach,
        "reach_at_full_weight": at_full_weight,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sentences", type=int, help="train on a sample, for light sites")
    options = parser.parse_args()
    torch.set_num_threads(1)
    train = [sentence for note in read_corpus(options.train).documents for sentence in sentences(note)]
    if options.sentences:
        train = random.Random(0).sample(train, options.sentences)
    test = read_corpus(options.test).documents
    widths: tuple[SumBits, ...] = (16, 32)
    for seed in range(options.seeds):
        for bits in widths:
            print(json.dumps(run(train, test, encoder=options.encoder, seed=seed, bits=bits)), flush=True)


if __name__ == "__main__":
    main()
