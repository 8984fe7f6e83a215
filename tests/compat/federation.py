"""A federation's folders, worked on only through commands, the environment and /metrics, by either tree."""

import json
import shutil
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException

from prometheus_client.parser import text_string_to_metric_families

from tests.compat.trees import free_addresses
from tests.learning.tiny import NAMES, notes

AGGREGATOR = "aggregator"
PLAIN, PRIVATE, PINNED = SITES = ("plain", "private", "pinned")
MEMBERS = (AGGREGATOR, *SITES)
OLD, NEW = ("AGE", "CITY"), ("DRUG", "SIGN")
FORGOTTEN, REMEMBERED = "patient-0", "patient-1"

_AGGREGATOR_SETTINGS = {
    "recipe.method": "fsl-review",
    "recipe.review_sentences": 20,
    "recipe.epochs": 3,
    "recipe.batch_size": 8,
    "recipe.learning_rate": 2e-3,
    "recipe.head_learning_rate": 3e-2,
    "recipe.dropout": 0.0,
    "tasks.min_rounds": 1,
    **{f"deadlines.{step}": 90 for step in ("check_in", "poll", "train", "upload", "step")},
}
_NODE_SETTINGS = {"learner.threads": 1, "learner.device": "cpu", "learner.yield_cpu": False}
# A small weight keeps the noise from drowning the other sites' updates.
_DP = {"policy.dp.epsilon": 8, "policy.dp.steps": 2, "policy.dp.weight": 50}
_POLICIES = {PLAIN: {"policy.review": True}, PRIVATE: _DP, PINNED: _DP}


def repeated(flag, values):
    return [part for value in values for part in (flag, value)]


def _assignments(settings):
    return repeated("--set", (f"{key}={json.dumps(value)}" for key, value in settings.items()))


def write_notes(path, count, *, seed, types):
    """Annotated notes as JSON lines, two to a patient."""
    rows = (
        {
            "id": note.id,
            "patient": f"patient-{n // 2}",
            "text": note.text,
            "spans": [{"start": span.start, "end": span.end, "type": span.type} for span in note.spans],
        }
        for n, note in enumerate(notes(count, seed=seed, types=types))
    )
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def scrape(address):
    """Each series at a metrics address, with its value. Empty if nothing answers yet."""
    try:
        with closing(HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
    except (OSError, HTTPException):
        return {}
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(s.name, *sorted(s.labels.items())): s.value for s in samples if s.name.startswith("finer_")}


class Federation(ExitStack):
    """Every method that runs something takes the tree to run it from. Closing stops what was started."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.steward = folder, folder / "steward"
        self.address, *self._spare_addresses = free_addresses(10)
        self.processes, self._metrics = {}, {}

    def copy(self, folder):
        return Federation(shutil.copytree(self.folder, folder))

    def command(self, name, command, *arguments):
        """The arguments of one of a member's commands."""
        return [name if name == AGGREGATOR else "node", command, "--dir", self.folder / name, *arguments]

    def status(self, tree, name):
        return tree.json(*self.command(name, "status"))

    def audit(self, name, event):
        lines = (self.folder / name / "audit.log").read_text().splitlines()
        entries = (json.loads(line)["entry"] for line in lines)
        return [entry["fields"] for entry in entries if entry["event"] == event]

    def export(self, site, types):
        return self.folder / f"{site}-{types[0]}.jsonl"

    def backup(self, name):
        return self.folder / f"{name}.tar"

    def found(self, tree, encoder):
        flags = ["--name", "Test", "--encoder", encoder, *repeated("--type", NAMES)]
        tree.finer("steward", "init", "--dir", self.steward, *flags)
        tree.finer(
            *self.command(AGGREGATOR, "init", "--host", "127.0.0.1", *_assignments(_AGGREGATOR_SETTINGS))
        )

    def make_node(self, tree, site):
        # By a relative path, a copy of the federation has keys of its own.
        settings = _NODE_SETTINGS | _POLICIES.get(site, {}) | {"key_file": f"../{site}.key"}
        flags = ["--name", site, "--aggregator", self.address, *_assignments(settings)]
        tree.finer(*self.command(site, "init", *flags))

    def admit(self, tree, *names):
        requests = (self.folder / name / "identity/request.txt" for name in names)
        tree.finer("steward", "admit", "--dir", self.steward, *requests)

    def join(self, tree, name):
        tree.finer(*self.command(name, "join", self.steward / "welcome" / f"{name}.txt"))

    def install_charter(self, tree):
        tree.finer(*self.command(AGGREGATOR, "charter", self.steward / "charter.txt"))

    def annotate(self, tree, site, types):
        export = write_notes(self.export(site, types), 60, seed=f"{site}-{types[0]}", types=types)
        tree.finer(*self.command(site, "add", export, *repeated("--covers", types)))

    def start(self, tree, *names, program="finer", leading=()):
        """Start the aggregator or learners, in order. `program`, with `leading` arguments, wraps `finer`."""
        for name in names:
            metrics = self._metrics[name] = self._spare_addresses.pop()
            environment = {
                "FINER_AGGREGATOR_LISTEN": self.address,
                "FINER_AGGREGATOR_METRICS_LISTEN": metrics,
                "FINER_NODE_AGGREGATOR": self.address,
                "FINER_NODE_LEARNER__METRICS_LISTEN": metrics,
            }
            command = self.command(name, "run", *(() if name == AGGREGATOR else ("--only", "learner")))
            process = tree.start(*leading, *command, program=program, environment=environment)
            self.processes[name] = self.enter_context(process)
            if name == AGGREGATOR:
                self.wait_until(name, bool)

    def metrics(self, name):
        return scrape(self._metrics[name])

    def wait_until(self, name, condition):
        """Wait for a condition on a member's metrics."""
        self.processes[name].wait_until(lambda: condition(self.metrics(name)))

    def round(self, tree):
        """Run a round to its end, and return the aggregator's account of it."""
        tree.run(*self.command(AGGREGATOR, "round"))
        return self.last_round(tree)

    def last_round(self, tree):
        return max(self.status(tree, AGGREGATOR)["rounds"], key=lambda round: round["number"])

    def wait_for_gates(self, version, sites=SITES):
        def has_judged(metrics):
            timed = metrics.get(("finer_learner_step_duration_seconds_count", ("step", "gate")))
            return timed and metrics[("finer_learner_model_version",)] == version

        for site in sites:
            self.wait_until(site, has_judged)

    def contributors(self, round, sites=SITES):
        """The sites that saw a round's update through to its end, by their own audit logs."""
        return tuple(
            site
            for site in sites
            if any(
                (e["round"], e["purpose"]) == (round, "update") for e in self.audit(site, "shares_released")
            )
        )
