"""How often the gate refuses real models, healthy and harmed, at sites of 10 to 1,000 notes.

    python -m benchmarks.gate $FINER_CORPORA --work gate

Run it again with the same --work to go on where it stopped.
"""

import argparse
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import cache
from itertools import product, repeat
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.gatebench.models import CORPORA, Finds, Workshop
from finer.runtime.terminal import table
from finer_core.federation.gate import Bar, GateRules, Judgement, Side, judge, raise_bars, sample_others
from finer_core.federation.pairing import Found, Pairing, pair
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document, Entity

SIZES = (10, 30, 100, 1000)
_HELD_OUT = 0.1


class _Drawn(list[Sequence[Entity]]):
    """What a model finds in some of the notes, with the model's name and those notes' places."""

    release: str
    places: list[int]


class DrawnSite:
    """The gate's Evidence. As at a node, each note has a chance of a tenth to be held out."""

    def __init__(self, shop: Workshop, models: Mapping[str, Finds], size: int, rng: random.Random) -> None:
        held = sum(rng.random() < _HELD_OUT for _ in range(size))
        self._models = models
        self._places = {id(note): n for n, note in enumerate(shop.trained + shop.unseen)}
        self._notes = {
            "holdout": rng.sample(shop.unseen, min(held, len(shop.unseen))),
            "others": sample_others(rng.sample(shop.trained, min(size - held, len(shop.trained)))),
        }

    def notes(self, side: Side) -> Sequence[Document]:
        return self._notes[side]

    def found(self, release: str, side: Side) -> Found:
        places = [self._places[id(note)] for note in self._notes[side]]
        drawn = _Drawn(self._models[release].found[n] for n in places)
        drawn.release, drawn.places = release, places
        return drawn


def remembering(notes: Sequence[Document], models: Mapping[str, Finds]) -> Callable[..., Pairing]:
    """The gate's `pair`, which is a sum over notes, with each note's term worked out only once."""

    @cache
    def terms(now: str, before: str | None, name: str) -> NDArray[np.int64]:
        found = zip(notes, models[now].found, models[before].found if before else repeat(()), strict=False)
        pairings = (astuple(pair([note], [new], [old], name)) for note, new, old in found)
        return np.array([(*first, *second, *cases) for first, second, *cases in pairings])

    def summed(_: object, now: _Drawn, before: Found, name: str) -> Pairing:
        total = terms(now.release, getattr(before, "release", None), name)[now.places].sum(axis=0).tolist()
        return Pairing(Counts(*total[:3]), Counts(*total[3:6]), *total[6:])

    return summed


def verdicts(site: DrawnSite, models: Mapping[str, Finds]) -> Iterator[tuple[str, str]]:
    """The healthy models come in turn, and raise the bars. Each harmed one then meets those bars."""
    bars: dict[str, Bar] = {}
    for name, model in models.items():
        judgement = judge(name, model.types, bars, site, GateRules())
        yield name, (status := _status(judgement))
        if name.startswith("healthy") and status != "failed":
            bars = raise_bars(bars, name, model.types, judgement.checks)
        if name.startswith("ruined"):
            yield f"first, {name}", _status(judge(name, model.types, {}, site, GateRules()))


def _status(judgement: Judgement) -> str:
    failed = any(check.status == "failed" for check in judgement.checks)
    return "failed" if failed else judgement.overall.status


def measure(shop: Workshop, sites: int) -> dict[str, dict[str, object]]:
    """For each model, its F1 on all unseen notes, and its verdicts at each size of site."""
    models = shop.finds()
    counted: dict[str, dict[int, Counter[str]]] = defaultdict(lambda: {size: Counter() for size in SIZES})
    with patch("finer_core.federation.gate.pair", remembering(shop.trained + shop.unseen, models)):
        for size, number in product(SIZES, range(sites)):
            site = DrawnSite(shop, models, size, random.Random(f"{size} {number}"))
            for name, status in verdicts(site, models):
                counted[name][size][status] += 1
    return {
        name: {"f1": round(shop.f1(models[name.removeprefix("first, ")].found), 1), "verdicts": by_size}
        for name, by_size in counted.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, help="the folder of public corpora")
    parser.add_argument("--work", type=Path, required=True, help="keeps the models, and what they find")
    parser.add_argument("--corpus", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--sites", type=int, default=100, help="sites drawn of each size")
    parser.add_argument(
        "--encoder", default="sentence-transformers/all-MiniLM-L6-v2", help="a six-layer BERT"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    results = {
        corpus: measure(Workshop(options.corpora, corpus, options.work, options.encoder), options.sites)
        for corpus in options.corpus
    }
    if options.json:
        return print(json.dumps(results))
    for corpus, rows in results.items():
        grid: list[list[object]] = [[f"{corpus}: % refused (unverified)", "F1", *SIZES]]
        for name, row in rows.items():
            shares = [
                f"{100 * seen['failed'] / options.sites:.0f} ({100 * seen['unverified'] / options.sites:.0f})"
                for seen in row["verdicts"].values()  # type: ignore[attr-defined]
            ]
            grid.append([name, row["f1"], *shares])
        print(*table(grid, "<" + ">" * (1 + len(SIZES))), "", sep="\n")
    return None


if __name__ == "__main__":
    main()
