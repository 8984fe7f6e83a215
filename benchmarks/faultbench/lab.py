"""A running federation of four sites, with the means to harm it and to see how it fares."""

import random
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from benchmarks.faultbench import toy
from benchmarks.faultbench.invariants import Witness
from benchmarks.faultbench.launch import Process, launch
from benchmarks.faultbench.members import AGGREGATOR, Members
from benchmarks.faultbench.relay import Relay
from benchmarks.faultbench.sabotage import Orders
from benchmarks.faultbench.tripwire import Tripwire
from finer.aggregator.storage.round_store import Round
from finer.client import Client, TaggingError
from finer.node.releases.gate import release_name
from finer.node.storage.gate_history import GateReport
from finer_core.errors import FinerError
from finer_core.text.scoring import score
from finer_core.text.spans import Document, Span

SITES = ("a", "b", "c", "d")  # the fewest whose sums outlast the loss of one
PRIVATE = "d"
ROUNDS_TO_RECOVER = 3

_PATIENCE_SECONDS = 240
_DP = {"epsilon": 100, "rounds": 1000, "steps": 1, "sampling_rate": 0.2, "weight": 20}
# The bound on the head is loose, so that one site's harm is left for the gates to find.
_AGGREGATOR = {"schedule.cron": "0 * * * *", "update_bound.head": 3}
_PROBES = [toy.note(random.Random(n)) for n in range(24)]
_RUINED_F1 = 50


class Stuck(Exception):
    """What should have happened by itself did not."""


class Lab(ExitStack):
    """Processes are named `aggregator`, `a.learner`, `a.tagger` and so on.

    As under systemd, one that ends is started again, unless it is in `down`.
    """

    def __init__(self, folder: Path, rng: random.Random, *, deadline: float, small_disks: bool) -> None:
        super().__init__()
        self.folder, self.rng, self.deadline, self._small_disks = folder, rng, deadline, small_disks
        self.members = Members(folder, SITES, rng)
        self.witness = Witness(folder / AGGREGATOR, {s: folder / s for s in SITES}, private=[PRIVATE])
        self.tripwire = Tripwire(folder)
        self.orders = {name: Orders(folder, name) for name in (AGGREGATOR, *SITES)}
        self.backed_up: dict[str, list[Document]] = {}
        self.held_back = False  # whether the private site has lost its ledger, and so must stay out
        self.relays: dict[str, Relay] = {}
        self.processes: dict[str, Process] = {}
        self.down: set[str] = set()
        self.serving: dict[str, str | None] = dict.fromkeys(SITES)
        self.excused = set(SITES)  # the sites whose taggers may fail to answer
        self.unanswered: dict[str, str] = {}
        self.worst: dict[str, tuple[float, str]] = {}  # the lowest F1 of a type in each tagger's answers
        self.requests = 0

    def start(self) -> None:
        self.folder.mkdir(parents=True)
        for name in (AGGREGATOR, *SITES) if self._small_disks else ():
            (disk := self.folder / name).mkdir()
            subprocess.check_call(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk])
            self.callback(subprocess.check_call, ["umount", "--lazy", disk])
        for site in SITES:
            self.relays[site] = self.enter_context(closing(Relay(self.members.ports[AGGREGATOR])))
        nodes: dict[str, dict[str, object]] = {s: {"aggregator": r.address} for s, r in self.relays.items()}
        nodes[PRIVATE] |= {f"policy.dp.{key}": value for key, value in _DP.items()}
        steps = ("check_in", "poll", "train", "upload", "step")
        settings = _AGGREGATOR | {f"deadlines.{step}": self.deadline for step in steps}
        self.members.found(aggregator=settings, nodes=nodes, notes=24)
        self.callback(lambda: self.kill(*self.processes))
        self.repair_and_prune()
        stop = threading.Event()
        for site in SITES:
            (prober := threading.Thread(target=self._probe, args=[site, stop])).start()
            self.callback(prober.join)
        self.callback(stop.set)

    def repair_and_prune(self) -> None:
        names = [AGGREGATOR, *(f"{site}.{part}" for site in SITES for part in ("learner", "tagger"))]
        for name in set(names) - self.down:
            if name not in self.processes or not self.processes[name].is_alive():
                member, _, part = name.partition(".")
                arguments = self.members.arguments(member, "run", *(["--only", part] if part else []))
                hooks: list[Tripwire | Orders] = [] if part else [self.tripwire]
                hooks += [] if part == "tagger" else [self.orders[member]]
                self.processes[name] = launch(arguments, log=self.folder / f"{name}.log", hooks=hooks)

    def kill(self, *names: str) -> None:
        """With SIGKILL. They stay down until they are taken out of `down`."""
        self.down |= set(names)
        for name in names:
            self.processes[name].kill()
            self.processes[name].join()

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        if not self.wait_for(condition, seconds=_PATIENCE_SECONDS):
            raise Stuck(f"waited {_PATIENCE_SECONDS} seconds for {what}")

    def wait_for(self, condition: Callable[[], object], *, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while True:
            with suppress(FinerError):  # a folder on a full disk cannot even be read
                if condition():
                    return True
            if time.monotonic() > end:
                return False
            self.repair_and_prune()
            time.sleep(0.1)

    def open_round(self, *, adding: bool = True) -> None:
        """Let an hour pass at the aggregator, whose schedule opens the round.

        New notes go to some site first, so that there is something to learn, and tasks keep opening.
        """
        if adding:
            self.members.add_notes(self.rng.choice([site for site in SITES if site != PRIVATE]), 2)
        clock, rounds = self.orders[AGGREGATOR], self.members.aggregator.rounds
        self.wait("the aggregator to start", rounds.schedule_handled_until)
        before = rounds.recent(1)
        clock.give("hours", int(clock.read("hours") or 0) + 1)
        numbers = [round.number for round in before if round.state != "requested"]
        self.wait("a scheduled round", lambda: [round.number for round in rounds.recent(1)] != numbers)

    def run_round(self, *, adding: bool = True) -> Round:
        self.open_round(adding=adding)
        self.wait("a round to end", self.is_idle)
        return self.last_round()

    def is_idle(self) -> bool:
        return self.members.aggregator.rounds.unfinished() is None

    def last_round(self) -> Round:
        return self.members.aggregator.rounds.recent(1)[0]

    def recover(self) -> int:
        """Count the rounds until one publishes with every site, and every tagger serves that model."""
        self.wait("the running round to end", self.is_idle)
        for count in range(1, ROUNDS_TO_RECOVER + 1):
            last = self.run_round()
            out = {PRIVATE: "check_in: behind_checkpoint"} if self.held_back else {}
            if last.state == "published" and last.dropped == out and self._comes_to_be_served():
                self.excused.clear()
                return count
        raise Stuck(
            f"none of {ROUNDS_TO_RECOVER} rounds gave all sites a model: {last.detail} {last.dropped}"
        )

    def warm_up(self) -> None:
        """Run rounds until every tagger finds every type well. From then on none may do badly."""
        for _ in range(10):
            if self.run_round().state == "published" and self._comes_to_be_served():
                self.worst.clear()
                self.wait("each tagger's answer", lambda: len(self.worst) == len(SITES))
                if min(self.worst.values())[0] > 90:
                    self.witness.first_good = self.members.aggregator.registry.latest().ref.version
                    return
        raise Stuck("the federation never learned its types")

    def ruined_answers(self) -> list[str]:
        return [
            f"tagging: {site} served {release}, with F1 {f1:.0f} for a type"
            for site, (f1, release) in sorted(self.worst.items())
            if f1 < _RUINED_F1
        ]

    def empty(self, name: str) -> None:
        for path in (self.folder / name).iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _comes_to_be_served(self) -> bool:
        """False if some gate refuses the newest model."""

        def newest() -> str:  # the true hour may strike too, and open a round of its own
            return release_name(self.members.aggregator.registry.latest().ref)

        def reports() -> list[GateReport | None]:
            return [self.members.node(site).journal.gate.report(newest()) for site in SITES]

        def is_refused() -> bool:
            return any(report and not report.accepted for report in reports())

        self.wait("all to serve the newest", lambda: set(self.serving.values()) == {newest()} or is_refused())
        return not is_refused()

    def _probe(self, site: str, stop: threading.Event) -> None:
        with Client(self.members.address(site), insecure=True, retries=0) as client:
            while not stop.wait(0.25):
                excused = site in self.excused
                try:
                    answers = client.tag_batch([note.text for note in _PROBES], timeout=30)
                    found = [[Span(e.start, e.end, e.type) for e in answer.entities] for answer in answers]
                    lowest = min(
                        counts.f1 for counts in score(zip(_PROBES, found, strict=True)).per_type.values()
                    )
                    seen = (lowest, answers[0].model_version)
                    self.worst[site] = min(seen, self.worst.get(site, seen))
                    self.serving[site] = answers[0].model_version
                    self.requests += 1
                except TaggingError as error:
                    self.serving[site] = None
                    if not (excused or site in self.excused):
                        self.unanswered[site] = str(error)
