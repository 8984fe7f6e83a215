"""The shipped alerts and dashboard, and what each of their queries takes for granted."""

import json
import re
from dataclasses import dataclass

import yaml

from tests.ops.rendering import OPS

RULES = OPS / "prometheus/alerts.yml"
_STRING = r'"[^"]*"'
_GROUPING = r"\b(?:by|without|on|ignoring)\s*\(([^)]*)\)"
_SELECTOR = r"\b([A-Za-z_]\w*)\b(?!\s*\()(?:\{([^}]*)\})?"
_KEYWORDS = {"and", "or", "unless", "sum", "count", "group", "min", "max", "group_left"}


@dataclass(frozen=True)
class Query:
    place: str
    text: str
    shown: tuple  # labels that a legend or a summary prints

    @property
    def selectors(self):
        """Each metric, with its matchers as (label, operator, value)."""
        found = re.findall(_SELECTOR, re.sub(rf"{_GROUPING}|\[\w+\]", " ,", self.text))
        matchers = r'(\w+)\s*(=~|!~|!=|=)\s*"([^"]*)"'
        return [(name, re.findall(matchers, inside)) for name, inside in found if name not in _KEYWORDS]

    @property
    def grouped(self):
        return re.findall(r"\w+", " ".join(re.findall(_GROUPING, re.sub(_STRING, "", self.text))))


def alerts():
    return [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


def alert_queries():
    return [
        Query(
            rule["alert"], rule["expr"], tuple(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        )
        for rule in alerts()
    ]


def panel_queries():
    """With the dashboard's variables as Grafana fills them in by default."""
    panels = json.loads((OPS / "grafana/dashboard.json").read_text())["panels"]
    return [
        Query(
            panel["title"],
            target["expr"].replace("$namespace", ".*").replace("$__rate_interval", "5m"),
            tuple(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])),
        )
        for panel in panels
        for target in panel.get("targets", ())
    ]


def documented():
    """From the tables of docs/monitoring.md: each metric's name, to its type and its set of labels."""
    found = {}
    for line in (OPS.parent / "docs/monitoring.md").read_text().splitlines():
        if heading := re.match(r"\| `(finer_\w+_)…`", line):
            prefix = heading[1]
        elif row := re.match(r"\| `(\w+)(?:\{(.*)\})?` \| (counter|gauge|histogram) \|", line):
            found[prefix + row[1]] = (row[3], set(re.findall(r"\w+", row[2] or "")))
    return found
