"""Measure learning: `python -m benchmarks.learning runs|detector|speed|tables CORPORA`.

See docs/benchmarks-learning.md. Each figure goes into --out as it is made, and `runs` skips those there.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import torch

from benchmarks.learnbench import detector, speed, suite, tables
from benchmarks.learnbench.running import Bench, hardware
from finer_core.files import write_atomic
from finer_core.weights.checkpoint import open_checkpoint


def _runs(bench: Bench, options: argparse.Namespace, figures: dict[str, Any]) -> None:
    threads = max(1, torch.get_num_threads() // options.workers)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context, torch.set_num_threads, (threads,)) as pool:
        names = {pool.submit(bench.run, name): name for name in options.only if name not in figures}
        for done in as_completed(names):
            if error := done.exception():
                print(f"{names[done]}: failed: {error!r}", flush=True)
            else:
                _record(options, figures, names[done], done.result())


def _detector(bench: Bench, options: argparse.Namespace, figures: dict[str, Any]) -> None:
    _record(options, figures, "detector", detector.on_both_splits(bench))


def _speed(bench: Bench, options: argparse.Namespace, figures: dict[str, Any]) -> None:
    documents = bench.splits("bionlp13cg")[0]
    sample = documents[:: max(1, len(documents) // options.sentences)]
    rates = speed.measure(open_checkpoint(options.encoder), sample, repeats=options.repeats)
    _record(options, figures, f"speed {hardware()}", {"sentences": len(sample), "pieces_a_second": rates})


def _record(options: argparse.Namespace, figures: dict[str, Any], name: str, value: object) -> None:
    figures[name] = value
    lines = [f"{json.dumps(key)}: {json.dumps(figures[key])}" for key in sorted(figures)]
    write_atomic(options.out, ("{\n" + ",\n".join(lines) + "\n}\n").encode())
    print(f"{name}: done", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("runs", "detector", "speed", "tables"))
    parser.add_argument("corpora", type=Path, nargs="?", default=Path())
    parser.add_argument("--out", type=Path, default=Path("runs/learning.json"))
    parser.add_argument("--work", type=Path, default=Path("runs/learning"), help="the folder for checkpoints")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--only", nargs="+", default=suite.NAMES, help="runs, such as 'pg2 fsl kd_weight=2'")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="changes to the recipe")
    parser.add_argument("--test-only", action="store_true", help="do not score the development split")
    parser.add_argument("--workers", type=int, default=1, help="runs side by side")
    parser.add_argument("--sentences", type=int, default=3033, help="about how many `speed` trains on")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    figures = json.loads(options.out.read_bytes()) if options.out.exists() else {}
    if options.step == "tables":
        print(tables.render(figures))
        return
    settings = dict(setting.split("=", 1) for setting in options.set)
    bench = Bench(options.corpora, options.work, options.encoder, settings, not options.test_only)
    {"runs": _runs, "detector": _detector, "speed": _speed}[options.step](bench, options, figures)


if __name__ == "__main__":
    main()
