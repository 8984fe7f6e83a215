"""A real Prometheus on a running federation, and the checks of the shipped queries and tables against it."""

import json
import re
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml
from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.parser import text_string_to_metric_families

from finer.aggregator import metrics as aggregator_metrics
from finer.node import metrics as learner_metrics
from finer.node.process import collectors
from finer.runtime.children import stop_children
from finer.tagger import metrics as tagger_metrics
from tests.ops.queries import RULES
from tests.ops.rendering import OPS
from tests.services.rig import free_address, wait_for

_JOBS = {"metrics": "finer-aggregator", "learner_metrics": "finer-learner", "tagger_metrics": "finer-tagger"}
# What only a fault or a GPU brings about.
_UNSEEN = {("code", "UNAVAILABLE"), ("device", "cuda"), ("alertstate", "firing")}


def fetch(address, path):
    with closing(HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def targets(addresses):
    """From the demo's addresses.json. Each member has a namespace, as if they shared a cluster."""
    return [
        {"targets": [address], "labels": {"job": _JOBS[kind], "namespace": member}}
        for member, listening in addresses.items()
        for kind, address in listening.items()
        if kind in _JOBS
    ]


def declared():
    """Each metric's labels, which a scrape does not show until the metric has a sample."""
    modules = (aggregator_metrics, learner_metrics, collectors, tagger_metrics)
    found = (value for module in modules for value in vars(module).values())
    return {
        metric._name + "_total" * isinstance(metric, Counter): set(metric._labelnames)
        for metric in found
        if isinstance(metric, Counter | Gauge | Histogram)
    }


def exposed(pages):
    """From /metrics pages: each of FINER's metrics, to its type and its set of labels."""
    found, known = {}, declared()
    for family in (family for page in pages for family in text_string_to_metric_families(page)):
        if (name := family.name + "_total" * (family.type == "counter")).startswith("finer_"):
            labels = {label for sample in family.samples for label in sample.labels} - {"le"}
            found[name] = (family.type, labels if family.samples else known[name])
    return found


class Prometheus:
    def __init__(self, address):
        self.address = address

    def ask(self, path, **parameters):
        answer = json.loads(fetch(self.address, f"/api/v1/{path}?{urlencode(parameters)}"))
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def query(self, text):
        return [row["metric"] for row in self.ask("query", query=text)["result"]]

    def rules(self):
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]

    def faults(self, query):
        """Each metric, label and label value that the query counts on and the federation does not have."""
        faults, labels = [], set()
        for name, matchers in query.selectors:
            series = self.query(name)
            own = {label for row in series for label in row}
            if not series and name in declared():
                own = declared()[name] | {"job", "instance", "namespace"}
            faults += [] if own else [f"no metric {name}"]
            labels |= own
            for label, operator, value in matchers:
                faults += [] if label in own else [f"{name} has no label {label}"]
                plain = "~" not in operator or re.fullmatch(r"[\w|]+", value)
                for wanted in value.split("|") if plain else [value]:
                    seen = any(re.fullmatch(wanted, row.get(label, "")) for row in series)
                    if series and label in own and not seen and (label, wanted) not in _UNSEEN:
                        faults.append(f"{name} has no {label} {wanted}")
        answer = self.query(query.text)
        kept = {label for row in answer for label in row} if answer else labels
        faults += [f"no label {label} to group by" for label in query.grouped if label not in labels]
        faults += [f"no label {label} to show" for label in query.shown if label not in kept]
        return [f"{query.place}: {fault}" for fault in faults]


@contextmanager
def watching(folder, addresses):
    """The shipped configuration, only faster. Yields once each rule has run on two scrapes of each target."""
    config = yaml.safe_load((OPS / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (folder / "targets.yml").write_text(json.dumps(groups := targets(addresses)))
    shutil.copy(RULES, folder)
    prometheus = Prometheus(free_address())

    def has_scraped():
        with suppress(OSError, ValueError):
            return len(prometheus.query("sum_over_time(up[5m]) >= 2")) == len(groups)

    with (folder / "log").open("wb") as log:
        command = ["prometheus", f"--web.listen-address={prometheus.address}", "--config.file=prometheus.yml"]
        process = subprocess.Popen([*command, "--storage.tsdb.path=data"], cwd=folder, stderr=log)
    try:
        wait_for(lambda: process.poll() is not None or has_scraped())
        assert process.poll() is None, (folder / "log").read_text()
        before = {rule["name"]: rule["lastEvaluation"] for rule in prometheus.rules()}
        wait_for(lambda: all(rule["lastEvaluation"] != before[rule["name"]] for rule in prometheus.rules()))
        yield prometheus
    finally:
        stop_children([process], seconds=0)
