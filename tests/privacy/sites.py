"""Sites of the services' test federation, with notes whose patients a test chooses."""

from dataclasses import replace

import tomlkit

from finer.node.privacy.budget import BudgetTracker, dp_config
from finer_core.corpus.formats.jsonl import write_jsonl
from tests.learning.tiny import notes
from tests.services.rig import OLD, finer

THREE = ("a", "b", "c")
QUICK = {"policy.dp.rounds": 2, "policy.dp.steps": 2}
PRIVATE = QUICK | {"policy.dp.epsilon": 8}


def patients(count, *, seed, each=2, types=OLD):
    found = notes(count * each, seed=seed, types=types)
    return [replace(note, patient=f"patient-{seed}-{n // each}") for n, note in enumerate(found)]


def add(federation, site, documents, *, covers=OLD):
    write_jsonl(path := federation.folder / "private.jsonl", documents)
    return federation.command(site, "add", path, *(part for name in covers for part in ("--covers", name)))


def with_notes(federation):
    for seed, site in enumerate(federation.sites, start=100):
        add(federation, site, patients(20, seed=seed))
    return federation


def require_dp(federation, *options):
    finer("steward", "privacy", "--dir", federation.steward, *options)
    federation.install_charter()


def set_policy(home, **values):
    """Change [policy.dp] as its operator would, in the file."""

    settings = tomlkit.parse(home.settings_file.read_text())
    settings["policy"]["dp"].update(values)
    home.settings_file.write_text(tomlkit.dumps(settings))


def spend(home):
    """Charge one round without training, and return the units that paid for it."""
    cost, units = BudgetTracker(home, dp_config(home)).cost(home.examples.training())
    home.ledger.charge(cost.charge, number=cost.number, units=cost.units)
    return units


def refusals(federation, site="a"):
    return [entry["reason"] for entry in federation.audit(site, "step_declined")]


def updates_sent(federation, site="a"):
    return [e["round"] for e in federation.audit(site, "masked_vector_sent") if e["purpose"] == "update"]
