"""`finer train --dir` and `finer export --dir`, on a node's own examples and model."""

import pytest

from finer_core.errors import FinerError
from finer_core.federation.published import write_weights
from finer_core.release.store import ReleaseStore
from finer_core.weights.checkpoint import HEAD_WEIGHT, open_checkpoint
from tests.node.lexicon import GOOD
from tests.services.rig import finer


def test_a_site_trains_alone_on_its_own_sides_and_its_node_serves_what_it_did(site, tmp_path):
    site = site()
    served, counts = site.publish(GOOD), site.home.examples.counts()
    node = ("--dir", site.home.folder)

    said = finer("train", *node, "--out", tmp_path / "alone", "--set", "learning_rate=1e-6")

    assert f"{counts.training} notes, with {counts.holdout} held out" in said
    assert (ReleaseStore(tmp_path / "alone").current().types, site.served) == (("CITY", "DRUG"), served)
    assert "B - A" in finer(*said.split("federation's: finer ")[1].splitlines()[0].split())
    assert "1 trained by `finer train`" in " ".join(site.run("report").split())
    with pytest.raises(FinerError, match="is a node's"):
        finer("train", *node, "--out", site.home.releases.folder)


def test_the_served_model_is_exported_from_the_nodes_own_copy_and_audited(site, tmp_path):
    site = site()
    command = ("export", "--dir", site.home.folder, "--out", tmp_path / "export")
    with pytest.raises(FinerError, match="serves no model"):
        finer(*command)
    served = site.publish(GOOD)
    with pytest.raises(FinerError, match="no whole copy"):
        finer(*command)
    _, model = site.published[1]
    write_weights(site.home.models / "1.safetensors", model)

    finer(*command)

    assert (open_checkpoint(tmp_path / "export").tensors()[HEAD_WEIGHT] == model.tensors[HEAD_WEIGHT]).all()
    assert [entry["release"] for entry in site.audit("model_exported")] == [served]
