"""F1 under differential privacy: 4 sites share BC5CDR's train and devel, with a sentence as the unit.

    python -m benchmarks.private_training --out runs.jsonl epsilon=8,lora_rank=8 epsilon=0

Each argument is one run: `epsilon` (0 for none), `public` (epochs of a first task on public corpora),
`head_only`, and any field of the recipe; under DP, the private recipe's fields come first. Runs already in
--out are skipped.
"""

import argparse
import json
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.frozen import with_frozen_layers
from finer_core.corpus.reading import read_corpus
from finer_core.federation.averaging import apply_update, encode_update
from finer_core.federation.quantiser import Quantiser
from finer_core.learning.network import Network
from finer_core.learning.private import PrivateTrainer
from finer_core.learning.tagging import tag
from finer_core.learning.trainer import LocalTrainer
from finer_core.privacy.accounting import Mechanism, calibrate, epsilon_spent
from finer_core.privacy.config import Budget, PrivateRecipe
from finer_core.text.scoring import Scores, score
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint, open_checkpoint
from finer_core.weights.model import Model, grow, initial_model
from finer_core.weights.recipe import Recipe

SITES = 4
TYPES = ("Chemical", "Disease")
DELTA = 1e-5
TUNING_SENTENCES = 1000


def public_examples(corpora: Path) -> list[Document]:
    """NCBI Disease covers the diseases, and BioNLP13CG the chemicals."""
    chemicals = [
        replace(
            document,
            spans=tuple(replace(s, type="Chemical") for s in document.spans if s.type == "Simple_chemical"),
            types=frozenset({"Chemical"}),
        )
        for document in read_corpus(corpora / "bionlp13cg" / "train.tsv").documents
    ]
    return [*read_corpus(corpora / "ncbi-disease" / "train.tsv").documents, *chemicals]


def run(spec: str, base: BaseCheckpoint, options: argparse.Namespace) -> dict[str, Any]:
    fields = {name: json.loads(value) for name, value in (pair.split("=") for pair in spec.split(","))}
    epsilon, public = fields.pop("epsilon"), fields.pop("public", 0)
    head_only = fields.pop("head_only", False)
    private = PrivateRecipe(
        **{n: fields.pop(n) for n in PrivateRecipe.model_fields if n in fields and (epsilon or n == "rounds")}
    )
    recipe = Recipe(**fields)
    train, devel, test = (
        read_corpus(options.corpora / "bc5cdr" / f"{part}.tsv").documents
        for part in ("train", "devel", "test")
    )
    model = grow(initial_model(base, recipe), TYPES)

    level = base.config["num_hidden_layers"] if head_only and not public else recipe.frozen_layers
    network = with_frozen_layers(Network, level)
    if options.tune:
        devel, test = devel[:-TUNING_SENTENCES], devel[-TUNING_SENTENCES:]
    # A sentence that occurs twice is one unit, at one site.
    units = list({document.text: [document] for document in (*train, *devel)}.values())
    shares = [units[n * len(units) // SITES : (n + 1) * len(units) // SITES] for n in range(SITES)]

    started = time.process_time()
    trainer = LocalTrainer(base, device=options.device, network=network)

    def scored(model: Model) -> Scores:
        return score(zip(test, tag(trainer.network(model), trainer.windower, test), strict=True))

    result: dict[str, Any] = {"run": spec, "tuning": options.tune, "encoder": options.encoder}
    if public:
        first = public_examples(options.corpora)
        warm = recipe.model_copy(
            update={"epochs": public, "learning_rate": 1e-3 if recipe.lora_rank else 1e-4}
        )
        model = Model(model.labels, trainer.train(first, model=model, teacher=None, recipe=warm, seed=0))
        result["f1_after_public"] = scored(model).micro_f1
    if epsilon:
        noise = calibrate(budget=Budget(epsilon=epsilon, delta=DELTA, unit="document"), recipe=private)
        mechanism = Mechanism(noise, private.sampling_rate, private.steps)
        result |= {"noise": noise, "spent": epsilon_spent([mechanism] * private.rounds, delta=DELTA)}
        noisy = PrivateTrainer(base, device=options.device, network=network, head_only=head_only)

    def train_site(share: Sequence[Sequence[Document]], seed: int) -> Any:
        if epsilon:
            return noisy.train(
                share, model=model, teacher=None, recipe=recipe, private=private, mechanism=mechanism
            )
        return trainer.train([unit[0] for unit in share], model=model, teacher=None, recipe=recipe, seed=seed)

    quantiser = Quantiser(sites=SITES, max_weight=1)
    for round in range(private.rounds):
        updates = [
            encode_update(
                model, train_site(share, round * SITES + n), weight=1, covers=TYPES, quantiser=quantiser
            )
            for n, share in enumerate(shares)
        ]
        total = sum(updates[1:], start=updates[0])
        model = apply_update(model, total, contributors=SITES, quantiser=quantiser)
    scores = scored(model)
    return result | {
        "f1": scores.micro_f1,
        "precision": scores.micro.precision,
        "recall": scores.micro.recall,
        "cpu_seconds": time.process_time() - started,
        "private_recipe": private.model_dump() if epsilon else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a line of JSON is added for each run")
    parser.add_argument("--corpora", type=Path, default=os.environ.get("FINER_CORPORA"))
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tune", action="store_true", help="score on the end of devel, and not on test")
    options = parser.parse_args()
    if options.corpora is None:
        parser.error("set FINER_CORPORA, or pass --corpora, to the folder that holds bc5cdr/")
    torch.set_num_threads(options.threads)
    base = open_checkpoint(options.encoder)
    for spec in options.runs:
        done = map(json.loads, options.out.read_text().splitlines()) if options.out.exists() else ()
        if (spec, options.tune, options.encoder) not in [(r["run"], r["tuning"], r["encoder"]) for r in done]:
            line = json.dumps(run(spec, base, options))
            with options.out.open("a") as file:
                print(line, file=file)
            print(line, flush=True)


if __name__ == "__main__":
    main()
