"""Where, and in which precision, training runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from finer_core.errors import FinerError, MemoryShortage
from finer_core.inference.host import is_shortage, missing_gpu, why_gpu_fails

# Below these widths the casts to bfloat16 cost what its products save. On a GPU each cast is a launch.
_BFLOAT16_WIDTH = {"cuda": 768, "cpu": 384}


def cuda_problem() -> str | None:
    """Return why PyTorch cannot train on a GPU here, or None if it can.

    It tries a product, since `torch.cuda.is_available` also says yes to a GPU that the build has no code for.
    """
    if problem := missing_gpu():
        return problem
    if not torch.version.cuda:
        return "this PyTorch is a CPU build; uninstall it, and install FINER's `gpu` extra"
    try:
        (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).sum().item()
    except RuntimeError as error:
        if not is_shortage(error):  # a full GPU may have room by the time that training starts
            return why_gpu_fails(error, library="PyTorch", built_for=torch.version.cuda)
    return None


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """Raise a lack of memory in the block, or in the decorated function, as MemoryShortage."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_shortage(error):
            raise
        raise MemoryShortage(
            "training: out of memory. Free some on the GPU or the host, where a tagger may hold it. "
            "Without a privacy budget, a lower recipe.batch_size helps too."
        ) from None


@dataclass(frozen=True)
class Hardware:
    """The device that trains, and whether the encoder runs in bfloat16 on it."""

    device: torch.device
    bfloat16: bool = False
    passed_over: str = ""  # why `auto` did not take a GPU

    @classmethod
    def choose(cls, device: str, *, width: int) -> "Hardware":
        """Resolve `device` (auto, cpu or cuda) for an encoder of hidden size `width`.

        Auto takes CUDA if a trial on it works. A wide encoder multiplies in bfloat16 where the processor has
        instructions for it. GPUs from Ampere on multiply the rest in TF32.
        """
        if device not in ("auto", "cpu", "cuda"):
            raise FinerError(f"training: there is no device {device!r}. Choose auto, cpu or cuda.")
        has = torch.cpu.get_capabilities()
        on_cpu = width >= _BFLOAT16_WIDTH["cpu"] and bool(has.get("avx512_bf16") or has.get("amx_bf16"))
        if device == "cpu":
            return cls(torch.device("cpu"), on_cpu)
        if problem := cuda_problem():
            if device == "auto":
                return cls(torch.device("cpu"), on_cpu, passed_over=problem)
            raise FinerError(
                f"training: device cuda was asked for, but PyTorch finds no usable GPU: {problem}. To train "
                "on the CPU, choose the device auto."
            )
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        bfloat16 = width >= _BFLOAT16_WIDTH["cuda"] and torch.cuda.get_device_capability() >= (8, 0)
        return cls(torch.device("cuda"), bfloat16)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run the block in bfloat16 if this hardware uses it, and otherwise unchanged."""
        if not self.bfloat16:
            yield
            return
        # cuDNN's attention plans anew for each shape, and nearly every batch has its own.
        fused = SDPBackend.FLASH_ATTENTION if self.device.type == "cpu" else SDPBackend.EFFICIENT_ATTENTION
        with torch.autocast(self.device.type, torch.bfloat16), sdpa_kernel([fused, SDPBackend.MATH]):
            yield

    def put(self, array: NDArray[np.generic]) -> Tensor:
        """Move an array to the device without waiting for the work queued there."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cpu":
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn TF32 off, as its rounding would let one unit's gradient feel how many others share its pass."""
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "ieee"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
