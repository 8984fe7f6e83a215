"""What the Dockerfile, the compose file, the units and the chart would run, read by their own tools."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
OPS = ROOT / "ops"
CHART = OPS / "helm/finer"
SITE = {"learner": {"name": "north", "aggregator": "hub.example.org:50050"}}
HUB = {
    "learner": {"enabled": False},
    "tagger": {"enabled": False},
    "aggregator": {"enabled": True, "hosts": ["127.0.0.1"]},
}


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def merged(*layers):
    values = {}
    for layer in layers:
        for key, value in layer.items():
            values[key] = merged(values.get(key, {}), value) if isinstance(value, dict) else value
    return values


def chart(*values):
    """The chart's objects by kind and component."""
    text = output("helm", "template", "finer", CHART, "--values", "-", input=json.dumps(merged(*values)))
    objects = filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    return {(o["kind"], o["metadata"]["labels"]["app.kubernetes.io/component"]): o for o in objects}


def compose(profile, *overrides):
    files = [part for name in ("compose.yaml", *overrides) for part in ("--file", OPS / "compose" / name)]
    env = {"PATH": os.environ["PATH"], "COMPOSE_PROFILES": profile, "GRAFANA_PASSWORD": "test"}
    text = output("docker-compose", "--env-file", os.devnull, *files, "config", "--format", "json", env=env)
    return json.loads(text)["services"]


def image(target):
    """A Dockerfile stage's last word for each instruction, and its environment under "ENV"."""
    stages, stage = {}, {}
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            parent, name = rest.split(" AS ")
            stage = stages[name] = dict(stages.get(parent, {"ENV": {}}))
        elif word == "ENV":
            stage["ENV"] = stage["ENV"] | dict(pair.split("=", 1) for pair in shlex.split(rest))
        else:
            stage[word] = json.loads(rest) if word in ("CMD", "ENTRYPOINT") else rest
    return stages[target]


def unit(name, key, *, instance=""):
    """The words of each line of a systemd unit that sets `key`."""
    text = (OPS / f"systemd/finer-{name}.service").read_text()
    text = re.sub(r"%[i%]|\$\$", lambda found: {"%i": instance, "%%": "%", "$$": "$"}[found[0]], text)
    return [shlex.split(value) for value in re.findall(rf"^{key}=(.*)$", text, re.MULTILINE)]
