"""Hundreds of rounds on a tiny model, with the memory, threads, open files and disk of every process.

    python -m benchmarks.soak --rounds 200

Three sites, each with a learner and a tagger, and a new task every five rounds. Prints one JSON object, and
exits with 1 if anything but the records grew after the first quarter of the rounds. Needs Linux.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.faultbench.members import AGGREGATOR, Members
from finer.client import Client, TaggingError
from finer.runtime.children import Child, start_child, stop_children

SITES = ("a", "b", "c")

_ROUNDS_PER_TASK = 5
_PATIENCE_SECONDS = 300
# How far the last quarter's median may lie above the second's: by this share, and by this much more.
_SLACK = {"memory_mb": (0.03, 0), "threads": (0, 2), "open_files": (0, 2), "models_kb": (0.35, 0)}

Sample = dict[str, dict[str, float]]


def soak(folder: Path, rounds: int) -> list[Sample]:
    members = Members(folder, SITES, random.Random(0))
    samples: list[Sample] = []
    promoting_all = {site: {"gate.tolerance": 100} for site in SITES}  # so that each round swaps each tagger
    members.found(aggregator={"tasks.max_rounds": _ROUNDS_PER_TASK}, nodes=promoting_all, notes=24)
    commands = {AGGREGATOR: members.arguments(AGGREGATOR, "run")}
    for site in SITES:
        commands |= {
            f"{site}.{p}": members.arguments(site, "run", "--only", p) for p in ("learner", "tagger")
        }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("ab"))
        children = {name: start_child(arguments, output=log) for name, arguments in commands.items()}
        stack.callback(stop_children, children.values(), seconds=20)
        clients = [stack.enter_context(Client(members.address(site), insecure=True)) for site in SITES]
        while len(samples) < rounds:
            if _publish(members):
                _wait_until_served(clients, members.aggregator.registry.latest().ref.version)
                samples.append({name: _sample(name, child, folder) for name, child in children.items()})
                print(f"round {len(samples)}: {json.dumps(samples[-1])}", file=sys.stderr, flush=True)
            else:
                members.add_notes(SITES[len(samples) % len(SITES)], 1)
    return samples


def summary(samples: list[Sample]) -> dict[str, Any]:
    """Medians of the second quarter and of the last. The first fills the caches and the kept models."""
    quarter = len(samples) // 4
    processes: dict[str, dict[str, list[float]]] = {name: {} for name in samples[0]}
    grown = []
    for name, measures in processes.items():
        for measure in samples[0][name]:
            early, late = measures[measure] = [
                round(statistics.median(sample[name][measure] for sample in part), 1)
                for part in (samples[quarter : 2 * quarter], samples[-quarter:])
            ]
            if measure in _SLACK and late > early * (1 + _SLACK[measure][0]) + _SLACK[measure][1]:
                grown.append(f"{name}: {measure}")
    return {"rounds": len(samples), "grown": grown, "second_and_last_quarter": processes}


def _publish(members: Members) -> bool:
    """False if the round found nothing to learn."""
    ledger = members.aggregator.rounds
    number = ledger.request("operator")
    _wait(lambda: ledger.get(number).ended_at)
    if (round := ledger.get(number)).state == "failed":
        raise SystemExit(f"round {number} failed: {round.detail}")
    return round.state == "published"


def _wait_until_served(clients: list[Client], version: int) -> None:
    def served() -> bool:
        with suppress(TaggingError):
            return all(c.tag("seen in oslo today .").model_version.startswith(f"{version}-") for c in clients)
        return False

    _wait(served)


def _wait(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"nothing happened for {_PATIENCE_SECONDS} seconds. See the log in --dir.")
        time.sleep(0.1)


def _sample(name: str, child: Child, folder: Path) -> dict[str, float]:
    process = psutil.Process(child.pid)
    sample = {"memory_mb": round(process.memory_info().rss / 1e6, 1), "threads": process.num_threads()}
    sample["open_files"] = process.num_fds()
    if not name.endswith(".tagger"):
        sizes = {"models_kb": 0, "records_kb": 0}
        for path in (folder / name.partition(".")[0]).rglob("*"):
            with suppress(FileNotFoundError):
                record = ".sqlite" in path.name or path.name == "audit.log"
                sizes["records_kb" if record else "models_kb"] += path.stat().st_size
        sample |= {kind: round(size / 1e3) for kind, size in sizes.items()}
    return sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200, help="rounds that publish; at least 40")
    parser.add_argument("--dir", type=Path, help="a new folder, to keep the members' folders and their log")
    options = parser.parse_args()
    if options.rounds < 40:
        parser.error("with fewer than 40 rounds, the first quarter is too short to fill the kept models")
    with tempfile.TemporaryDirectory(prefix="finer-soak-") as temporary:
        report = summary(soak((options.dir or Path(temporary)).resolve(), options.rounds))
    print(json.dumps(report))
    sys.exit(1 if report["grown"] else 0)


if __name__ == "__main__":
    main()
