"""What a program may rely on only grows. One script reads it from both trees."""

import shutil
import subprocess

import pytest

from tests.compat.trees import REPOSITORY

pytestmark = pytest.mark.xdist_group("compat")

# A fact from deep inside each part, which shows that the script found it.
KNOWN = {
    "commands": "finer node run --only: may be tagger",
    "settings": "FINER_NODE_ policy dp unit: may be document",
    "metrics": "finer_learner_failures: place=keepsakes",
    "python_client": "Client.tag_batch(texts): is at position 1",
}


@pytest.fixture(scope="module")
def surfaces(released, today):
    return released.program("surface"), today.program("surface")


def test_each_tree_runs_its_own_code(released, today, tmp_path):
    (script := tmp_path / "where.py").write_text(
        "import finer.client, finer_core.records as r; print(finer.client.__file__, r.__file__, sep='\\n')"
    )

    assert released.root != today.root
    for tree in (released, today):
        expected = [str(tree.root / "services/finer/client.py"), str(tree.root / "finer_core/records.py")]
        assert tree.finer(program=script).splitlines() == expected


@pytest.mark.parametrize("part", KNOWN)
def test_all_that_was_released_is_still_offered(surfaces, part):
    before, now = (set(surface[part]["offers"]) for surface in surfaces)

    assert KNOWN[part] in before
    assert sorted(before - now) == []


@pytest.mark.parametrize("part", ["commands", "settings", "python_client"])
def test_nothing_released_requires_more_than_it_did(surfaces, part):
    before, now = (surface[part] for surface in surfaces)

    assert before["requires"]
    added = [pair for pair in now["requires"] if pair not in before["requires"]]
    assert [(owner, name) for owner, name in added if owner in before["offers"]] == []


@pytest.mark.skipif(not shutil.which("buf"), reason="buf is not installed")
def test_the_protos_pass_buf_breaking_against_the_released_ones(released_root):
    command = ["buf", "breaking", "--against", released_root]
    breaking = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    assert breaking.returncode == 0, breaking.stdout + breaking.stderr
