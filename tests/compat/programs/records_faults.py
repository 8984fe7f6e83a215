"""`records_faults.py SCENARIO FOLDER ENCODER`: a mishap with a ledger or a backup, on either tree.

It prints what came of it as JSON. All goes through the commands, but for charging a round without training.
"""

import hashlib
import io
import json
import shutil
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

from typer.testing import CliRunner

from finer.cli.main import build
from finer_core.errors import FinerError

if find_spec("finer.node"):
    from finer.node.privacy.attestation import check_echo, sign_attestation
    from finer.node.privacy.budget import BudgetTracker, dp_config
    from finer.node.storage.directory import NodeDirectory

    def spend(folder):
        """Charge one round, and return the texts that may train in it."""
        home = NodeDirectory(folder)
        cost, units = BudgetTracker(home, dp_config(home)).cost(home.examples.training())
        home.ledger.charge(cost.charge, number=cost.number, units=cost.units)
        return {note.text for unit in units for note in unit}
else:
    from finer.learner.checkpoints import check_echo
    from finer.learner.checkpoints import sign_checkpoint as sign_attestation
    from finer.learner.home import NodeHome as NodeDirectory
    from finer.learner.privacy import Account

    def spend(folder):
        home = NodeDirectory(folder)
        bill, units = Account(home, home.privacy_terms()).bill(home.examples().training())
        home.ledger().charge(bill.charge, number=bill.number, units=bill.units)
        return {note.text for unit in units for note in unit}


PASSWORD = "proxy-pa55word"
PATIENTS = 12


def finer(*arguments):
    arguments = [str(argument) for argument in arguments]
    result = CliRunner().invoke(build(arguments[0]), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(action, *arguments):
    """The message with which an action fails, or None."""
    try:
        action(*arguments)
    except FinerError as error:
        return str(error)
    return None


class Site:
    """A node and its aggregator. One round spends a patient's whole budget."""

    def __init__(self, folder):
        self.folder, self.node = folder, folder / "node"

    def found(self, encoder):
        folder, steward = self.folder, self.folder / "steward"
        finer("steward", "init", "--dir", steward, "--name", "Test", "--encoder", encoder, "--type", "AGE")
        finer("aggregator", "init", "--dir", folder / "aggregator", "--host", "127.0.0.1")
        self.init(self.node)
        for member, name in (("aggregator", "aggregator"), ("node", "east")):
            finer("steward", "admit", "--dir", steward, folder / member / "identity/request.txt")
            finer(member, "join", "--dir", folder / member, steward / f"welcome/{name}.txt")
        return self

    def init(self, folder):
        settings = ["policy.dp.epsilon=8", "policy.dp.rounds=1", f"proxy=http://me:{PASSWORD}@127.0.0.1:9"]
        flags = [part for setting in settings for part in ("--set", setting)]
        finer("node", "init", "--dir", folder, "--name", "east", "--aggregator", "127.0.0.1:9", *flags)

    def run(self, *arguments):
        return finer("node", *arguments, "--dir", self.node)

    def add(self, prefix="mrn", *flags):
        rows = (
            {"id": f"note-{n}", "patient": f"{prefix}-{n}", "text": f"Seen on day {n}.", "spans": []}
            for n in range(1, PATIENTS + 1)
        )
        (export := self.folder / "notes.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return self.run("add", export, "--covers", "AGE", "--keep-empty", *flags)

    def spent(self):
        self.add()
        return spend(self.node)

    def forget_all(self):
        self.run("forget", *(part for n in range(1, PATIENTS + 1) for part in ("--patient", f"mrn-{n}")))

    def adding_again(self, spent, *arguments):
        refused, again = refusal(self.add, *arguments), set()
        refusal(lambda: again.update(spend(self.node)))
        return {"refused": refused, "trained_twice": len(spent & again)}


def recased(site):
    return site.adding_again(site.spent(), "MRN")


def renamed(site):
    return site.adding_again(site.spent(), "study")


def forgotten_and_renamed(site):
    spent = site.spent()
    site.forget_all()
    return site.adding_again(spent, "study")


def reconciled_early(site):
    site.run("backup", backup := site.folder / "node.tar")
    spent, echo = site.spent(), sign_attestation(NodeDirectory(site.node))
    shutil.rmtree(site.node)
    site.run("restore", backup)
    check_echo(NodeDirectory(site.node), echo)
    site.run("reconcile")
    return site.adding_again(spent)


def replace_key(site):
    folder = site.folder
    site.init(folder / "other")
    (folder / "node.key").rename(folder / "lost.key")
    (folder / "other.key").rename(folder / "node.key")
    (folder / "node/examples.sqlite").unlink()


def new_key(site):
    spent = site.spent()
    replace_key(site)
    return site.adding_again(spent)


def edit_backup(path, change):
    """Let `change` alter the files and the manifest, then mend the sizes and hashes as anyone could."""
    with tarfile.open(path) as archive:
        files = {info.name: archive.extractfile(info).read() for info in archive}
    manifest = json.loads(files["backup.json"])
    change(files, manifest)
    manifest["files"] = {
        name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
        if not name.startswith("backup.")
    }
    files["backup.json"] = json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def edited_backup(site, member, old, new):
    folder, backup, name = site.folder / member, site.folder / "backup.tar", f"{member}.toml"
    finer(member, "backup", backup, "--dir", folder)
    readable = [
        secret for secret in ("BEGIN PRIVATE KEY", PASSWORD) if secret.encode() in backup.read_bytes()
    ]
    settings = (folder / name).read_text().replace(old, new)
    edit_backup(backup, lambda files, _: files.update({name: settings.encode()}))
    shutil.rmtree(folder)
    refused = refusal(finer, member, "restore", backup, "--dir", folder)
    in_force = (folder / name).exists() and new in (folder / name).read_text()
    return {"refused": refused, "edit_in_force": in_force, "readable": readable}


def edited_node_backup(site):
    return edited_backup(site, "node", "epsilon = 8", "epsilon = 99")


def edited_aggregator_backup(site):
    return edited_backup(site, "aggregator", "# keep_models = 10", "keep_models = 99")


def spent_and_backed_up(site):
    """Leave folders for the other tree to go on with."""
    spent = site.spent()
    for member in ("node", "aggregator"):
        finer(member, "backup", site.folder / f"{member}.tar", "--dir", site.folder / member)
    return sorted(spent)


if __name__ == "__main__":
    scenario, folder, encoder = sys.argv[1:]
    print(json.dumps(globals()[scenario](Site(Path(folder).resolve()).found(encoder))))
