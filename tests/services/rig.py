"""A federation over real gRPC and mutual TLS on a tiny encoder, set up through the real commands.

`Federation.start` runs members as threads, where a test can watch or alter their messages, and
`Federation.spawn` as processes, which a test can kill.
"""

import asyncio
import hashlib
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from typer.testing import CliRunner

from finer.aggregator import server
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.cli.main import build
from finer.node.process.learner import Learner
from finer.node.storage.directory import NodeDirectory
from finer.runtime.children import stop_children
from finer.simulate.consortium import InProcessConsortium, MemoryRegistry, Site
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.federation.coordinator import Rules, run_round
from finer_core.files import locked, write_atomic
from finer_core.learning.trainer import LocalTrainer
from finer_core.trust.audit import read_verified
from finer_core.trust.sealing import SealingKeys
from tests.learning.tiny import NAMES, RECIPE, notes

AGGREGATOR = "aggregator"
SITES = ("a", "b", "c", "d")
OLD, NEW = ("AGE", "CITY"), ("DRUG", "SIGN")
LEARNS_AT_ONCE = {"recipe.batch_size": 2}  # or the first model finds nothing, and is not served
NARROW = {"sum_bits": 16, "max_weight": 2000}  # a cap that suits the few words of these sites


def finer(*arguments):
    arguments = [str(argument) for argument in arguments]
    result = CliRunner().invoke(build(arguments[0]), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return f"127.0.0.1:{held.getsockname()[1]}"


def assignments(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]


class Federation(ExitStack):
    def __init__(self, folder, base, *, sites=SITES, aggregator=None, node=None, charter=()):
        super().__init__()
        self.folder, self.base, self.address = folder, base, free_address()
        self.steward = folder / "steward"
        self.sites, self.processes, self._imports = [], {}, 0
        self._threads = {}
        types = [part for name in NAMES for part in ("--type", name)]
        finer(
            "steward",
            "init",
            "--dir",
            self.steward,
            "--name",
            "Test",
            "--encoder",
            base.folder,
            *types,
            *charter,
        )
        recipe = {f"recipe.{key}": value for key, value in RECIPE.model_dump(exclude_unset=True).items()}
        rounds = {"tasks.min_rounds": 2, "tasks.max_rounds": 2, "metrics_listen": "127.0.0.1:0"}
        # Fresh rounding would make scores differ from run to run.
        settings = assignments(recipe | rounds | {"sum_bits": 32} | (aggregator or {}))
        self.command(AGGREGATOR, "init", "--host", "127.0.0.1", "--listen", self.address, *settings)
        self._admit([AGGREGATOR])
        self.admit(*sites, settings=node)

    @property
    def aggregator(self):
        return AggregatorDirectory(self.folder / AGGREGATOR)

    def node(self, site):
        return NodeDirectory(self.folder / site)

    def command(self, name, command, *arguments):
        return finer(name if name == AGGREGATOR else "node", command, "--dir", self.folder / name, *arguments)

    def status(self, name):
        return json.loads(self.command(name, "status", "--json"))

    def audit(self, site, event):
        home = self.node(site)
        entries = read_verified(home.folder / "audit.log", home.identity.public_key)
        return [entry.fields for entry, _ in entries if entry.event == event]

    def admit(self, *sites, settings=None):
        quiet = {"learner.threads": 1, "learner.device": "cpu", "learner.metrics_listen": "127.0.0.1:0"}
        quiet |= {"tagger.threads": 1, "tagger.insecure": True, "tagger.metrics_listen": ""}
        quiet |= {"learner.yield_cpu": False, "policy.max_rounds_per_day": 100_000}
        quiet |= {"policy.recipe.dropout": [0, 0.5], "policy.min_steps": 1}  # to train as the simulator does
        for site in sites:
            # The key decides the hold-out, so a fixed one makes every score repeatable.
            key = hashlib.sha256(site.encode()).digest()
            keys = SealingKeys(fingerprint_key=key, keys=(key[::-1],))
            write_atomic(self.folder / f"{site}.key", keys.encode(), private=True)
            values = quiet | {"tagger.listen": free_address()} | (settings or {})
            self.command(site, "init", "--name", site, "--aggregator", self.address, *assignments(values))
        self._admit(sites)
        self.install_charter()
        self.sites += sites

    def install_charter(self):
        self.command(AGGREGATOR, "charter", self.steward / "charter.txt")

    def annotate(self, site, types, *, count=60, **options):
        self._imports += 1
        documents = notes(count, seed=self._imports, types=types, **options)
        write_jsonl(path := self.folder / "export.jsonl", [replace(d, patient=d.id) for d in documents])
        self.command(site, "add", path)

    def round(self):
        round = self.ended(self.aggregator.rounds.request("operator"))
        while round.successor:
            round = self.ended(round.successor)
        return round

    def ended(self, number):
        ledger = self.aggregator.rounds
        wait_for(lambda: ledger.get(number).ended_at)
        return ledger.get(number)

    def gated(self, site):
        """The site's report on the newest model, once there is one."""
        journal, latest = self.node(site).journal, self.aggregator.registry.latest().ref
        wait_for(lambda: (report := journal.gate.last_report()) and report.model == latest)
        return journal.gate.last_report()

    def simulator(self):
        """A function that runs further rounds as `finer simulate` does, from the present state."""
        home = self.aggregator
        card, settings = home.registry.latest(), home.settings
        registry = MemoryRegistry(card, home.registry.load(card.ref))
        if card.task.teacher:
            registry._models[card.task.teacher] = home.registry.load(card.task.teacher)
        rules = Rules(
            tuple(NAMES),
            2,
            settings.tasks,
            settings.recipe,
            settings.max_weight,
            bound=settings.update_bound,
            sum_bits=settings.sum_bits,
        )
        sites = {
            site: Site(LocalTrainer(self.base, device="cpu", threads=1), self.node(site).examples.training())
            for site in self.sites
        }

        def simulate(number, training=None):
            consortium = InProcessConsortium(registry, sites, lambda _, present: training or present)
            return run_round(number, consortium, registry, rules).published

        return simulate

    def start(self, *names):
        for name in names or (AGGREGATOR, *self.sites):
            self._start_aggregator() if name == AGGREGATOR else self._start_learner(name)

    def stop(self, name):
        """End a member that `start` began."""
        self._threads.pop(name).close()

    def spawn(self, name, *flags, dying_at=None):
        """With `dying_at`, the process kills itself at that step of an update."""
        program = [Path(__file__).with_name("dying.py"), dying_at] if dying_at else ["-m", "finer"]
        command = [name if name == AGGREGATOR else "node", "run", "--dir", self.folder / name, *flags]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen([sys.executable, *program, *command], stderr=log)
        self.callback(stop_children, [self.processes[name]], seconds=20)

    def _admit(self, names):
        finer(
            "steward",
            "admit",
            "--dir",
            self.steward,
            *(self.folder / n / "identity/request.txt" for n in names),
        )
        for name in names:
            self.command(name, "join", self.steward / "welcome" / f"{name}.txt")

    def _start_aggregator(self):
        home, loop, stop = self.aggregator, asyncio.new_event_loop(), asyncio.Event()
        running = self._threads[AGGREGATOR] = self.enter_context(ExitStack())
        running.enter_context(locked(home.lock))
        server.prepare(home)
        thread = threading.Thread(target=loop.run_until_complete, args=[server.serve(home, stop)])
        thread.start()
        running.callback(thread.join)
        running.callback(loop.call_soon_threadsafe, stop.set)

    def _start_learner(self, site):
        learner, stop = Learner(self.node(site)), threading.Event()

        def run():
            while not stop.is_set():
                if not learner.poll_once():
                    stop.wait(0.2)

        threading.Thread(target=run, daemon=True).start()
        running = self._threads[site] = self.enter_context(ExitStack())
        running.callback(learner.close)
        running.callback(stop.set)
