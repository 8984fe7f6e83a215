"""A GPU that cannot train, or is full. A CPU build of torch is made to fail as a CUDA build would."""

import numpy as np
import pytest
import torch

from finer_core.errors import FinerError
from finer_core.learning import hardware
from finer_core.learning.generator import Generator
from finer_core.learning.hardware import Hardware
from finer_core.learning.trainer import LocalTrainer
from finer_core.weights.model import grow, initial_model
from tests.learning.tiny import NAMES, RECIPE, notes


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def cuda_build(monkeypatch):
    monkeypatch.setattr(hardware, "missing_gpu", lambda: None)
    monkeypatch.setattr(hardware, "why_gpu_fails", lambda error, **_: str(error))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_auto_trains_on_the_cpu_if_torch_has_no_code_for_the_gpu(cuda_build, monkeypatch):
    monkeypatch.setattr(torch, "ones", failing(RuntimeError("no kernel image")))
    assert Hardware.choose("auto", width=64) == Hardware(torch.device("cpu"), passed_over="no kernel image")
    with pytest.raises(FinerError, match="no usable GPU: no kernel image"):
        Hardware.choose("cuda", width=768)


@pytest.mark.parametrize(
    ("has", "width", "bfloat16"),
    [("avx512_bf16", 384, True), ("amx_bf16", 768, True), ("avx512_bf16", 128, False), ("avx2", 768, False)],
)
def test_a_cpu_trains_a_wide_encoder_in_bfloat16_if_it_has_the_instructions(
    monkeypatch, has, width, bfloat16
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {has: True})
    assert Hardware.choose("cpu", width=width).bfloat16 == bfloat16


def test_bfloat16_on_a_cpu_moves_the_model_as_fp32_does(base, monkeypatch):
    model = grow(initial_model(base, RECIPE), list(NAMES))

    def change(bfloat16):
        monkeypatch.setattr(Hardware, "choose", lambda *_, **__: Hardware(torch.device("cpu"), bfloat16))
        recipe = RECIPE.model_copy(update={"dropout": 0.0, "epochs": 3, "batch_size": 2})
        trained = LocalTrainer(base, device="cpu").train(
            notes(8), model=model, teacher=None, recipe=recipe, seed=0
        )
        return np.concatenate([(trained[name] - t).ravel() for name, t in model.tensors.items()])

    assert 0.9 < np.corrcoef(change(True), change(False))[0, 1] < 1 - 1e-9


def test_a_gpu_that_is_full_for_now_is_not_passed_over(cuda_build, monkeypatch):
    monkeypatch.setattr(torch, "ones", failing(RuntimeError("CUDA error: out of memory")))
    assert hardware.cuda_problem() is None


def test_a_shortage_in_training_is_reported_as_one(base):
    def greedy(_):
        return torch.empty(1 << 60, dtype=torch.uint8)

    model = grow(initial_model(base, RECIPE), list(NAMES))
    trainer = LocalTrainer(base, device="cpu", objective=greedy)
    with pytest.raises(FinerError, match=r"out of memory.*recipe\.batch_size"):
        trainer.train(notes(2), model=model, teacher=None, recipe=RECIPE, seed=0)


def test_a_shortage_while_loading_a_generator_is_not_taken_for_damage(monkeypatch):
    cpu = Hardware(torch.device("cpu"))
    saved = Generator(["word"], cpu).encode()
    monkeypatch.setattr(Generator, "to", failing(torch.OutOfMemoryError("CUDA out of memory.")))
    with pytest.raises(FinerError, match="out of memory"):
        Generator.decode(saved, cpu)
