"""The folders of a toy federation on loopback, made through the real commands."""

import json
import random
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from benchmarks.faultbench import toy
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.cli.main import build
from finer.node.storage.directory import NodeDirectory
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.text.spans import Document

AGGREGATOR = "aggregator"

_ROUNDS = {"tasks.min_rounds": 2, "tasks.max_rounds": 3, "metrics_listen": "127.0.0.1:0"}
_RECIPE = {
    "recipe.epochs": 2,
    "recipe.batch_size": 8,
    "recipe.learning_rate": 2e-3,
    "recipe.head_learning_rate": 3e-2,
}
_NODE = {
    "learner.threads": 1,
    "learner.device": "cpu",
    "learner.metrics_listen": "127.0.0.1:0",
    "learner.yield_cpu": False,
    "policy.max_rounds_per_day": 100_000,
    "tagger.threads": 1,
    "tagger.device": "cpu",
    "tagger.insecure": True,
    "tagger.metrics_listen": "",
}


class Members:
    """`notes` holds all that was added at each site."""

    def __init__(self, folder: Path, sites: Sequence[str], rng: random.Random) -> None:
        self.folder, self.sites, self._rng = folder, tuple(sites), rng
        self.notes: dict[str, list[Document]] = {site: [] for site in sites}
        self._held = ExitStack()
        self.ports = {name: self._reserve_port() for name in (AGGREGATOR, *sites)}

    def found(
        self, *, aggregator: Mapping[str, object], nodes: Mapping[str, Mapping[str, object]], notes: int
    ) -> None:
        """A site dials the aggregator directly, unless its settings name another `aggregator`."""
        toy.save_encoder(base := self.folder / "base")
        types = [part for name in toy.NAMES for part in ("--type", name)]
        self.steward("init", "--name", "Toy", "--encoder", base, *types)
        # The toy sites are too light for 16 bits.
        settings = _assignments({**_ROUNDS, **_RECIPE, "sum_bits": 32, **aggregator})
        self.command(
            AGGREGATOR, "init", "--host", "127.0.0.1", "--listen", self.address(AGGREGATOR), *settings
        )
        for site in self.sites:
            own = {**_NODE, "tagger.listen": self.address(site), **nodes.get(site, {})}
            dials = own.pop("aggregator", self.address(AGGREGATOR))
            self.command(site, "init", "--name", site, "--aggregator", dials, *_assignments(own))
        self.steward("admit", *(self.request(name) for name in self.ports))
        for name in self.ports:
            self.command(name, "join", self.charter)
        for site in self.sites:
            self.add_notes(site, notes)
        self._held.close()

    @property
    def aggregator(self) -> AggregatorDirectory:
        return AggregatorDirectory(self.folder / AGGREGATOR)

    @property
    def charter(self) -> Path:
        return self.folder / "steward" / "charter.txt"

    def node(self, site: str) -> NodeDirectory:
        return NodeDirectory(self.folder / site)

    def address(self, name: str) -> str:
        """Where the aggregator, or a site's tagger, listens."""
        return f"127.0.0.1:{self.ports[name]}"

    def request(self, name: str) -> Path:
        return self.folder / name / "identity" / "request.txt"

    def arguments(self, name: str, command: str, *rest: object) -> list[object]:
        return [name if name == AGGREGATOR else "node", command, "--dir", self.folder / name, *rest]

    def command(self, name: str, command: str, *rest: object) -> None:
        self._run(self.arguments(name, command, *rest))

    def steward(self, command: str, *rest: object) -> None:
        self._run(["steward", command, "--dir", self.folder / "steward", *rest])

    def add_notes(self, site: str, count: int) -> None:
        self.store(site, notes := [toy.note(self._rng) for _ in range(count)])
        self.notes[site] += notes

    def store(self, site: str, notes: Sequence[Document]) -> None:
        write_jsonl(export := self.folder / "export.jsonl", notes)
        self.command(site, "add", export, "--covers", ",".join(toy.NAMES))

    def _run(self, arguments: Sequence[object]) -> None:
        words = list(map(str, arguments))
        with (self.folder / "commands.log").open("a") as log, redirect_stdout(log):
            build(words[0])(words, standalone_mode=False)

    def _reserve_port(self) -> int:
        return int(self._held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])


def _assignments(settings: Mapping[str, object]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]
