import subprocess
import sys

import pytest
from typer.testing import CliRunner

from finer.cli import node
from finer.demo.notes import TASKS, generate
from finer.node.storage.directory import NodeDirectory
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.trust.charter import BaseModelRef, PrivacyFloor
from finer_core.trust.steward import Steward

NOTES = generate(40, seed=0, split="train")


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "node"
    arguments = ["init", "--dir", str(folder), "--name", "north", "--aggregator", "localhost:1"]
    CliRunner().invoke(node.app, arguments, catch_exceptions=False)
    home = NodeDirectory(folder)
    encoder = BaseModelRef(name="unused", digest="0" * 64)
    steward = Steward.create(
        tmp_path / "steward", name="test", types=TASKS[0], encoder=encoder, privacy=PrivacyFloor(), days=1
    )
    steward.admit([home.identity.request])
    home.join(steward.welcome("north"), fingerprint=None)
    return home


def add(home, *arguments):
    command = [sys.executable, "-m", "finer", "node", "add", "--dir", home.folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=home.folder.parent)


def test_an_import_is_refused_then_mapped_summarised_and_audited(home, tmp_path):
    write_jsonl(tmp_path / "notes.jsonl", NOTES)
    refused = add(home, "notes.jsonl")
    assert refused.returncode == 1 and "DOSE is not in the catalogue" in refused.stderr
    assert home.examples.revision() == 0

    (tmp_path / "map.csv").write_text("DRUG,-\nDOSE,-\nDISEASE,-\n")
    added = add(home, "notes.jsonl", "--map", "map.csv", "--covers", "NAME", "--covers", "DATE")
    assert "Added 40 new notes" in added.stdout and "Coverage of 40 documents: DATE, NAME" in added.stdout
    stored = home.examples.training() + home.examples.holdout()
    assert set(stored) == {note.annotated_for(frozenset({"NAME", "DATE"})) for note in NOTES}

    log = (home.folder / "audit.log").read_text()
    assert log.count("examples_added") == 1
    said = log + added.stdout + added.stderr + refused.stderr
    assert "synthetic" not in said and not any(note.text[:15] in said for note in NOTES)
