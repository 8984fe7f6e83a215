"""Runs checks.py on the real CUDA provider with no GPU. Nothing is computed, so this is no run on a GPU."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.dry_run.build import HERE, ROOT, build


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_cuda_path_passes_its_dry_run(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", HERE / "checks.py"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | build(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
