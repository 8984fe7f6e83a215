"""The checks of `doctor --gpu-check`, with the CPU in the GPU's place."""

import json

import pytest
from typer.testing import CliRunner

from finer.cli.main import build
from finer.doctor import gpu_check, libraries
from finer_core.inference.host import missing_gpu
from finer_core.inference.options import EngineOptions
from finer_core.inference.session import Session
from finer_core.learning.trainer import LocalTrainer
from tests.learning.tiny import notes, save_encoder


@pytest.fixture
def statuses(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "_TIMED_SECONDS", 0.01)

    def run():
        found = gpu_check.gpu_check(
            save_encoder(tmp_path), notes(600), EngineOptions(device="cpu", threads=1)
        )
        return {finding.check.removeprefix("gpu_"): finding.status for finding in found}

    return run


def test_sound_arithmetic_passes_every_check(statuses):
    assert statuses() == dict.fromkeys(
        ("gpu", "private", "training", "graph", "accuracy", "batches", "speed"), "ok"
    )


def test_a_device_that_learns_nothing_fails(statuses, monkeypatch):
    monkeypatch.setattr(LocalTrainer, "train", lambda _, __, *, model, **___: dict(model.tensors))
    assert statuses()["training"] == "fail"


def test_a_fault_that_only_large_batches_show_is_found(statuses, monkeypatch):
    run = Session.run

    def spoiled(self, windows, **options):
        broken = self.precision != "fp32" and len(windows) > 8
        return [-logits if broken else logits for logits in run(self, windows, **options)]

    monkeypatch.setattr(Session, "run", spoiled)
    found = statuses()
    assert (found["graph"], found["accuracy"], found["batches"]) == ("ok", "fail", "fail")


@pytest.mark.skipif(not missing_gpu(), reason="this host has a GPU")
def test_without_a_gpu_the_check_fails_with_the_cause(monkeypatch):
    monkeypatch.setattr(libraries, "runtimes", lambda _: [])
    result = CliRunner().invoke(build("doctor"), ["doctor", "--gpu-check", "--json"])
    last = json.loads(result.stdout)["findings"][-1]
    assert (result.exit_code, last["check"], last["status"]) == (1, "gpu", "fail")
    assert "NVIDIA" in last["found"]
