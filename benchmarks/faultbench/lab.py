"""A running federation of four sites, with the means to harm it and to see how it fares."""

import random
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from benchmarks.faultbench.invariants import Witness
from benchmarks.faultbench.launch import Process, launch
from benchmarks.faultbench.members import AGGREGATOR, Members
from benchmarks.faultbench.relay import Relay
from benchmarks.faultbench.tripwire import Tripwire
from finer.aggregator.storage.round_store import Round
from finer.client import Client, TaggingError
from finer_core.errors import FinerError

SITES = ("a", "b", "c", "d")  # the fewest whose sums outlast the loss of one
PRIVATE = "d"
ROUNDS_TO_RECOVER = 3

_PATIENCE_SECONDS = 240
_DP = {"epsilon": 100, "rounds": 1000, "steps": 1, "sampling_rate": 0.2, "weight": 20}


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
        self.relays: dict[str, Relay] = {}
        self.processes: dict[str, Process] = {}
        self.down: set[str] = set()
        self.serving: dict[str, str | None] = dict.fromkeys(SITES)
        self.excused = set(SITES)  # the sites whose taggers may fail to answer
        self.unanswered: dict[str, str] = {}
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
        self.members.found(aggregator={f"deadlines.{s}": self.deadline for s in steps}, nodes=nodes, notes=24)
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
                tripwire = None if part else self.tripwire
                self.processes[name] = launch(arguments, log=self.folder / f"{name}.log", tripwire=tripwire)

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

    def open_round(self) -> int:
        """With new notes somewhere, so that there is something to learn, and tasks keep opening."""
        self.members.add_notes(self.rng.choice([site for site in SITES if site != PRIVATE]), 2)
        return self.members.aggregator.rounds.request("operator")

    def is_idle(self) -> bool:
        return self.members.aggregator.rounds.unfinished() is None

    def last_round(self) -> Round:
        return self.members.aggregator.rounds.recent(1)[0]

    def recover(self) -> int:
        """Count the rounds until one publishes with every site, and wait until every tagger serves it."""
        self.wait("the running round to end", self.is_idle)
        for count in range(1, ROUNDS_TO_RECOVER + 1):
            self.open_round()
            self.wait("a round to end", self.is_idle)
            if self.last_round().state == "published" and not self.last_round().dropped:
                ref = self.members.aggregator.registry.latest().ref
                release = f"{ref.version}-{ref.digest[:8]}"
                self.wait(f"all to serve {release}", lambda: set(self.serving.values()) == {release})  # noqa: B023
                self.excused.clear()
                return count
            self._reconcile()
        last = self.last_round()
        raise Stuck(
            f"none of {ROUNDS_TO_RECOVER} rounds published with all sites: {last.detail} {last.dropped}"
        )

    def empty(self, name: str) -> None:
        for path in (self.folder / name).iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _reconcile(self) -> None:
        """The one act that is asked of an operator: a private site holds back after a restore until then."""
        if self.members.node(PRIVATE).ledger.is_behind():
            self.members.command(PRIVATE, "reconcile")

    def _probe(self, site: str, stop: threading.Event) -> None:
        with Client(self.members.address(site), insecure=True, retries=0) as client:
            while not stop.wait(0.25):
                excused = site in self.excused
                try:
                    self.serving[site] = client.tag("seen in oslo today .", timeout=30).model_version
                    self.requests += 1
                except TaggingError as error:
                    self.serving[site] = None
                    if not (excused or site in self.excused):
                        self.unanswered[site] = str(error)
