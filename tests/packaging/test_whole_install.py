"""A fresh environment for each way to install, filled by pip, runs the demo on a tiny encoder."""

import json
import shutil

import pytest

from finer_core.corpus.formats.jsonl import write_jsonl
from tests.learning.tiny import NAMES, RECIPE, notes, save_encoder
from tests.packaging.installs import ROOT, with_pip


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo(origin, wheel, tmp_path, monkeypatch):
    if origin == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git, and a clone")
    # git gives the last commit. An older pip refuses its URL without a host.
    url = wheel.as_uri() if origin == "wheel" else ROOT.as_uri().replace("file://", "git+file://localhost")
    install = with_pip(tmp_path / "venv", f"finer-fl[cpu] @ {url}")
    install.python(
        "-c", "import finer.node.process.learner"
    )  # compiled once, and not by five learners at once
    for name in ("batch_size", "learning_rate", "head_learning_rate", "dropout"):
        monkeypatch.setenv(f"FINER_AGGREGATOR_RECIPE__{name.upper()}", str(getattr(RECIPE, name)))
    write_jsonl(train := tmp_path / "train.jsonl", notes(400))
    write_jsonl(test := tmp_path / "test.jsonl", notes(50, seed=1))
    encoder = save_encoder(tmp_path / "encoder").folder

    install.finer("demo", "--train", train, "--test", test, "--encoder", encoder, "--dir", tmp_path / "demo")

    steps = json.loads((tmp_path / "demo/result.json").read_text())["steps"]
    assert [len(step["types"]) for step in steps] == [2, len(NAMES)]
    assert steps[-1]["micro_f1"] > 40
    assert install.python("-c", "import finer; print(finer.__file__)").startswith(str(install.folder))
    assert "`ray` extra" in install.finer(
        "backfill", test, "--model", "m", "--out", "o", "--ray", "auto", status=1
    )
    shutil.rmtree(install.folder)  # a gigabyte or more
