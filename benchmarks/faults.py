"""Runs a real federation on loopback, injects seeded faults, and checks after each that nothing was lost.

    python -m benchmarks.faults --faults 100 --dir faults --json

Run it again with the same --dir to go on where it stopped. Exits with 1 if there was a violation.
Needs Linux. A full disk is a 24 MB tmpfs in a mount namespace of this run's own, made with `unshare`.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import count, islice
from pathlib import Path
from typing import Any

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.faultbench import kinds
from benchmarks.faultbench.kinds import KINDS, Fault
from benchmarks.faultbench.lab import ROUNDS_TO_RECOVER, SITES, Lab, Stuck
from benchmarks.faultbench.members import AGGREGATOR

_UNSHARE = ["unshare", "--map-root-user", "--mount"]
_UNSHARED = "FINER_FAULTS_UNSHARED"
_FAULTS_PER_BACKUP = 7


def reach(lab: Lab, step: str) -> None:
    """Run rounds until one is held at `step`. An idle round gets no further than the poll."""
    lab.tripwire.arm(step)
    for _ in range(ROUNDS_TO_RECOVER):
        lab.open_round()
        lab.wait(f"step {step}", lambda: lab.tripwire.is_reached() or lab.is_idle())
        if lab.wait_for(lab.tripwire.is_reached, seconds=2):
            return
    raise Stuck(f"no round reached step {step}: {lab.last_round().detail}")


def back_up_all(lab: Lab) -> None:
    """While the aggregator is held, and so in mid-round."""
    for name in (AGGREGATOR, *SITES):
        kinds.back_up(lab, name)
    kinds.snapshot(lab)


def inject(lab: Lab, fault: Fault, *, backing_up: bool) -> dict[str, Any]:
    started, rounds, violations = time.monotonic(), None, []
    superseded, refused = set(lab.witness.superseded), lab.witness.refused()
    together = [fault, *filter(None, [fault.other])]
    try:
        reach(lab, fault.step)
        if backing_up:
            back_up_all(lab)
        if all(
            one.kind != "restore" for one in together
        ):  # a model that never left a lost folder is beyond any backup
            lab.witness.watch_models()
        if fault.delay:
            lab.tripwire.advance()
            time.sleep(fault.delay)
        with ExitStack() as stack:
            strikes = [stack.enter_context(closing(KINDS[one.kind][0](lab, one))) for one in together]
            for strike in strikes:
                next(strike)
            lab.tripwire.release()
            lab.wait_for(lambda: False, seconds=1)
            if any(one.lasting for one in together) and AGGREGATOR not in lab.down:
                lab.wait_for(lab.is_idle, seconds=lab.deadline + 1)
            for strike in strikes:
                next(strike, None)
        rounds = lab.recover()
    except Stuck as error:
        violations.append(f"progress: {error}")
    violations += lab.witness.violations(
        {s: [n.text for n in notes] for s, notes in lab.members.notes.items()}
    )
    violations += [f"tagging: {site} did not answer ({error})" for site, error in lab.unanswered.items()]
    violations += lab.ruined_answers()
    requests, lab.requests = lab.requests, 0
    return asdict(fault) | {
        "violations": violations,
        "rounds_to_recover": rounds,
        "tag_requests": requests,
        "lowest_f1": min(lab.worst.values())[0],
        "refused_models": len(lab.witness.refused() - refused),
        "superseded_models": len(lab.witness.superseded - superseded),
        "seconds": round(time.monotonic() - started, 1),
    }


def run(folder: Path, options: argparse.Namespace) -> list[dict[str, Any]]:
    record = folder / f"seed-{options.seed}.jsonl"
    lines = record.read_text().splitlines(keepends=True) if record.exists() else []
    done = [json.loads(line) for line in lines if line.endswith("\n")][: options.faults]
    faults = list(islice(kinds.plan(options.seed, options.kinds), options.faults))
    if any(
        asdict(fault) | result != result | asdict(fault) for fault, result in zip(faults, done, strict=False)
    ):
        raise SystemExit(f"{record} is of a run with other --kinds. Choose another --dir.")
    record.write_text("".join(line for line in lines if line.endswith("\n")))
    while len(done) < len(faults):
        # A new federation follows a violation, or a private site that must stay out. The old logs are kept.
        place = next(path for n in count(1) if not (path := folder / f"federation-{n}").exists())
        rng = random.Random(f"{options.seed} {len(done)}")
        with Lab(place, rng, deadline=options.deadline, small_disks="full_disk" in options.kinds) as lab:
            lab.start()
            lab.warm_up()
            reach(lab, "update.unmask")
            back_up_all(lab)
            lab.tripwire.release()
            lab.recover()
            for fault in faults[len(done) :]:
                backing_up = fault.number % _FAULTS_PER_BACKUP == 0 and "restore" not in str(fault)
                done.append(result := inject(lab, fault, backing_up=backing_up))
                with record.open("a") as file:
                    file.write(json.dumps(result) + "\n")
                print(_line(result), file=sys.stderr, flush=True)
                if result["violations"] or lab.held_back:
                    break
    return done


def summary(results: list[dict[str, Any]], *, seed: int) -> dict[str, Any]:
    found = [f"{_name(result)}: {words}" for result in results for words in result["violations"]]
    recoveries = Counter(result["rounds_to_recover"] for result in results if result["rounds_to_recover"])
    return {
        "faults": len(results),
        "violations": len(found),
        "details": found,
        "seed": seed,
        "by_kind": dict(Counter(result["kind"] for result in results)),
        "with_a_second_fault": dict(
            Counter(result["other"]["kind"] for result in results if result["other"])
        ),
        "by_rounds_to_recover": dict(sorted(recoveries.items())),
        "tag_requests": sum(result["tag_requests"] for result in results),
        "lowest_f1": min(result["lowest_f1"] for result in results),
        "refused_models": sum(result["refused_models"] for result in results),
        "superseded_models": sum(result["superseded_models"] for result in results),
        "seconds": round(sum(result["seconds"] for result in results)),
    }


def _name(result: dict[str, Any]) -> str:
    faults = filter(None, (result, result["other"]))
    kinds = " and ".join(f"{one['kind']} ({one['variant']})".removesuffix(" ()") for one in faults)
    return f"fault {result['number']}, {kinds} at {result['step']}"


def _line(result: dict[str, Any]) -> str:
    return f"{_name(result)}: {'; '.join(result['violations']) or 'no violation'} [{result['seconds']} s]"


def _enter_mount_namespace() -> None:
    if os.environ.get(_UNSHARED):
        return
    try:
        subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(
            "full_disk needs `unshare --map-root-user --mount`, which fails here. Leave it out of --kinds."
        ) from None
    os.execvpe(_UNSHARE[0], [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], {**os.environ, _UNSHARED: "1"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    parser.add_argument("--deadline", type=float, default=10, help="seconds for each step of a round")
    parser.add_argument("--dir", type=Path, help="keeps the results and the logs; by default nothing is kept")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    if "full_disk" in options.kinds:
        _enter_mount_namespace()
    with ExitStack() as stack:
        folder = options.dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="finer-faults-")))
        folder.mkdir(parents=True, exist_ok=True)
        report = summary(run(folder.resolve(), options), seed=options.seed)
    words = [*report["details"], f"{report['faults']} faults, {report['violations']} violations"]
    print(json.dumps(report) if options.json else "\n".join(words))
    sys.exit(1 if report["violations"] else 0)


if __name__ == "__main__":
    main()
