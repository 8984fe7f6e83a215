"""A later release, made here by adding one field to a copy of the recipe, beside today's."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import finer_core
from tests.services.rig import AGGREGATOR, wait_for

FEATURE = "recipe.patience"
# The field has an effect that a test can see.
_RECIPE = """
    patience: int = added_field(0)

    def model_post_init(self, context):
        print(f"patience {self.patience}", file=sys.stderr, flush=True)
"""


@pytest.fixture
def later_release(tmp_path_factory, monkeypatch):
    """Processes that are started from here on run it. Threads still run today's."""
    copy = tmp_path_factory.mktemp("later") / "finer_core"
    shutil.copytree(Path(finer_core.__file__).parent, copy)
    recipe = copy / "weights/recipe.py"
    source = recipe.read_text().replace("\n\n\ndef ", f"{_RECIPE}\n\ndef ", 1)
    recipe.write_text(f"import sys\nfrom finer_core.records import added_field\n{source}")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent), prepend=":")
    monkeypatch.setenv("PYTHONSAFEPATH", "1")


@pytest.mark.slow
def test_a_new_setting_waits_for_the_site_that_lacks_it_and_status_names_that_site(
    federation, later_release, monkeypatch
):
    federation = federation(sites=("a", "b", "c"), count=20)
    with monkeypatch.context() as patch:
        patch.setenv("FINER_AGGREGATOR_RECIPE__PATIENCE", "3")
        federation.spawn(AGGREGATOR)
    for site in "ab":
        federation.spawn(site, "--only", "learner")
    federation.start("c")

    def status(*flags):
        command = ["-m", "finer", AGGREGATOR, "status", "--dir", federation.folder / AGGREGATOR, *flags]
        return subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stdout

    def log(site):
        return (federation.folder / f"{site}.log").read_text()

    wait_for(lambda: all("learner ready" in log(site) for site in "ab"))
    round = federation.round()
    assert (round.state, round.dropped) == ("published", {})
    assert round.detail.endswith("planned without a feature that an upgrade would give c")
    assert json.loads(status("--json"))["features_held_back"] == {FEATURE: ["c"]}
    assert f"Feature {FEATURE} is held back until these sites upgrade FINER: c\n" in status()
    assert "patience 3" not in log("a")

    federation.stop("c")
    federation.spawn("c", "--only", "learner")
    wait_for(lambda: "learner ready" in log("c"))
    round = federation.round()
    assert (round.state, round.dropped, "feature" in round.detail) == ("published", {}, False)
    assert json.loads(status("--json"))["features_held_back"] == {}
    assert all("patience 3" in log(site) for site in "abc")
