"""The demo from start to end."""

import json
import secrets
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from rich.text import Text

from finer.client import Client, Result, TaggingError
from finer.demo.cluster import AGGREGATOR, Cluster, each, finer
from finer.demo.display import Display
from finer.demo.scenario import DemoScenario
from finer.runtime.terminal import highlight
from finer.simulate.partitioning import Stage
from finer.simulate.results import Step, score_step
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.files import locked, write_atomic
from finer_core.inference.host import usable_cores
from finer_core.records import Record
from finer_core.text.spans import Document, Entity
from finer_core.weights.recipe import Recipe

TAGGER_PORT, HTTP_PORT = 50051, 8080
_MARK = ".finer-demo"
_MEMBERS = ("steward", AGGREGATOR, f"{AGGREGATOR}.log", "site-[1-5]", "site-[1-5].key", "site-[1-5].log")
_WRITTEN = ("exports", "result.json", "addresses.json")


class DemoResult(Record):
    """The contents of the demo's result.json: the scores after each task, and their means."""

    format: Literal[1] = 1
    source: str
    steps: tuple[Step, ...]
    mean_micro_f1: float
    mean_macro_f1: float


def run_demo(scenario: DemoScenario, folder: Path, *, encoder: str, keep: bool) -> None:
    """Run a federation in `folder` through the scenario, in place of any earlier demo there.

    With `keep` it stays up until Ctrl-C. Whatever happens, every process that this starts is stopped before
    it returns.
    """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if folder.exists() and not (folder / _MARK).exists() and (taken := _leftovers(folder)):
        raise FinerError(
            f"{taken[0]}: is in the demo's way, and is not from an earlier demo. Choose another --dir."
        )
    busy = f"{folder}: another demo is running here. Stop it, or choose another --dir."
    with locked(folder / _MARK, busy=busy):
        for path in _leftovers(folder):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        demo = _Demo(scenario, Cluster(folder), encoder)
        try:
            demo.run()
            if keep:
                demo.stay_up()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            demo.cluster.stop()
            demo.display.line("Every process has stopped.")


def _leftovers(folder: Path) -> list[Path]:
    return [path for pattern in (*_MEMBERS, *_WRITTEN) for path in folder.glob(pattern)]


class _Demo:
    def __init__(self, scenario: DemoScenario, cluster: Cluster, encoder: str) -> None:
        self.scenario = scenario
        self.cluster = cluster
        self.encoder = encoder
        self.display = Display()
        self.sites: list[str] = []

    def run(self) -> None:
        self.display.heading(
            f"A federation on loopback, in {self.cluster.folder}, learns from {self.scenario.source}"
        )
        steps: list[Step] = []
        for number, stage in enumerate(self.scenario.stages, start=1):
            self.display.heading(f"Task {number}: {', '.join(stage.types)}")
            self._assemble(stage)
            self._annotate(stage, number)
            for _ in range(self.scenario.rounds):
                with self.display.busy("A round: poll, training, secure sum"):
                    self.display.line(self.cluster.command(AGGREGATOR, "round").strip())
            with self.display.busy("Each hospital gates, exports and swaps in the model"):
                self._await_gates()
                tagged = self._tag(self.scenario.test)
            found = [[Entity(e.start, e.end, e.type, e.score) for e in result.entities] for result in tagged]
            steps.append(
                score_step(self.scenario.test, found, [s.types for s in self.scenario.stages[:number]])
            )
            self.display.line(
                f"Tag at {self.sites[0]} scores micro-F1 {steps[-1].micro_f1:.1f} on the test set"
            )
        self._conclude(steps, tagged)

    def stay_up(self) -> None:
        self.display.heading("The federation stays up until Ctrl-C")
        for name, addresses in self.cluster.addresses.items():
            self.display.plain(
                Text(f"{name}: " + ", ".join(f"{kind} {at}" for kind, at in addresses.items()))
            )
        first = self.cluster.addresses[self.sites[0]]
        self.display.plain(Text(f"Try: finer tag --server {first['tagger']} --insecure NOTE.txt"))
        self.display.plain(Text(f"Or paste a note at http://{first['http']}/"))
        try:
            while True:
                signal.pause()
        except KeyboardInterrupt:
            return

    def _assemble(self, stage: Stage) -> None:
        """Put the stage's types and hospitals into the charter, and start whatever is not yet running."""
        cluster, founding = self.cluster, not self.sites
        joining = [site for site in stage.holdings if site not in self.sites]
        with self.display.busy("The steward signs the charter and certificates"):
            if founding:
                cluster.found(stage.types, encoder=self.encoder, settings=self._aggregator_settings())
            else:
                finer("steward", "types", "--dir", cluster.steward, "--allow-similar", "--", *stage.types)
            each(self._make_node, joining)
            members = [AGGREGATOR, *joining] if founding else joining
            cluster.admit(members)
            cluster.install_charter()
        self.display.line(
            f"The steward has put {', '.join(members)} and {len(stage.types)} types in the charter"
        )
        with self.display.busy("Starting"):
            for name in members:
                cluster.start(name)
            cluster.wait_for_aggregator()
            version = cluster.status(AGGREGATOR)["charter_version"]
            for site in stage.holdings:
                cluster.wait_for_gauge(site, "charter_version", version)
        self.sites += joining
        write_atomic(cluster.folder / "addresses.json", json.dumps(cluster.addresses, indent=2).encode())
        self.display.line(f"{len(self.sites)} hospitals and the aggregator are running, over mutual TLS")

    def _aggregator_settings(self) -> dict[str, object]:
        rounds = self.scenario.rounds
        return {
            "keep_models": 2,
            "tasks.min_rounds": rounds,
            "tasks.max_rounds": rounds,
            "recipe.epochs": self.scenario.epochs,
            # The hospitals are dealt single sentences, which may lack the old types, and delete them.
            "recipe.windows": "sentences",
            "recipe.later_rate_scale": Recipe().later_rate_scale,
        }

    def _make_node(self, site: str) -> None:
        threads = max(1, usable_cores() // len(self.scenario.stages[-1].holdings))
        settings = {
            "learner.threads": threads,
            "learner.keep_releases": 1,
            "learner.yield_cpu": False,  # somebody is waiting, and the host may be busy with other work
            "tagger.threads": threads,
            "policy.keep_examples": "task",
        }
        if site != next(iter(self.scenario.stages[0].holdings)):
            self.cluster.make_node(site, settings=settings)
            return
        settings |= {"tagger.rules": "rules.toml", "tagger.surrogate_key": "surrogate.key"}
        self.cluster.make_node(site, settings=settings, tagger_port=TAGGER_PORT, http_port=HTTP_PORT)
        kept = "".join(f'\n[types.{name}]\nredact = "keep"\n' for name in self.scenario.kept)
        write_atomic(self.cluster.folder / site / "rules.toml", f"format = 1\n{kept}".encode())
        write_atomic(self.cluster.folder / site / "surrogate.key", secrets.token_bytes(32), private=True)

    def _annotate(self, stage: Stage, number: int) -> None:
        def add(site: str) -> None:
            export = self.cluster.folder / "exports" / f"{site}-task-{number}.jsonl"
            write_jsonl(export, stage.holdings[site])
            self.cluster.command(site, "add", export)

        with self.display.busy("Hospitals import their annotations"):
            each(add, stage.holdings)
        for site, documents in stage.holdings.items():
            covered = [name for name in stage.types if any(name in document.types for document in documents)]
            self.display.line(f"{site} adds {len(documents):,} sentences annotated for {', '.join(covered)}")

    def _await_gates(self) -> None:
        version = self.cluster.status(AGGREGATOR)["model"]["version"]
        for line in each(lambda site: self._await_gate(site, version), self.sites):
            self.display.line(line)

    def _await_gate(self, site: str, version: int) -> str:
        self.cluster.wait_for_gauge(site, "model_version", version)
        status = self.cluster.status(site)
        with self._client(site) as client:
            self.cluster.wait_until(site, "swap the model in", lambda: _served(client) == status["promoted"])
            model = client.get_model()
        failed = [name for name, row in status["gate"]["types"].items() if row["status"] == "failed"]
        verdict = f"refused model {version} on {', '.join(failed)}, and still serves" if failed else "serves"
        kept = status["examples"]["training"]
        release = f"release {model.version} ({model.device}, {model.precision})"
        return f"{site} {verdict} {release}, and keeps {kept:,} training examples"

    def _tag(self, documents: Sequence[Document]) -> list[Result]:
        with self._client(self.sites[0]) as client:
            batches = (documents[start : start + 32] for start in range(0, len(documents), 32))
            return [result for batch in batches for result in client.tag_batch([d.text for d in batch])]

    def _client(self, site: str) -> Client:
        return Client(self.cluster.addresses[site]["tagger"], insecure=True, timeout=600)

    def _conclude(self, steps: Sequence[Step], tagged: Sequence[Result]) -> None:
        result = DemoResult(
            source=self.scenario.source,
            steps=tuple(steps),
            mean_micro_f1=round(fmean(step.micro_f1 for step in steps), 2),
            mean_macro_f1=round(fmean(step.macro_f1 for step in steps), 2),
        )
        path = self.cluster.folder / "result.json"
        write_atomic(path, result.model_dump_json(indent=2).encode())
        self.display.heading(f"Exact-span F1 on the test set, through Tag ({path})")
        self.display.scores(steps)
        # Chosen by its annotations, not by how well it was tagged: the most types among the short notes.
        note, answer = max(
            zip(self.scenario.test, tagged, strict=True),
            key=lambda pair: (len(pair[0].text) < 700, len({span.type for span in pair[0].spans})),
        )
        self.display.heading(f"A test note, as release {answer.model_version} tags it")
        self.display.plain(highlight(note.text, answer.entities))
        if self.scenario.summary:
            self._show_clinical(self.scenario.summary)
        self.display.plain(Text(""))

    def _show_clinical(self, text: str) -> None:
        with self._client(self.sites[0]) as client:
            assessed = client.tag(text, assertions=True, identifiers=True)
            hidden = client.tag(text, surrogates=True)
        self.display.heading("A discharge summary, with assertions")
        self.display.plain(highlight(text, assessed.entities))
        self.display.heading("The same, with surrogates and shifted dates")
        self.display.plain(Text(hidden.redacted_text))


def _served(client: Client) -> str | None:
    try:
        return client.get_model(timeout=2).version
    except TaggingError:  # not up yet, or with nothing to serve yet
        return None
