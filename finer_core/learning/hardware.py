"""Where, and in which precision, training runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from finer_core.errors import FinerError

# A narrower encoder's step is bound by kernel launches, and the casts to bfloat16 would add more of them.
_BFLOAT16_WIDTH = 768


@dataclass(frozen=True)
class Hardware:
    """The device that trains, and whether the encoder runs in bfloat16 on it."""

    device: torch.device
    bfloat16: bool = False

    @classmethod
    def choose(cls, device: str, *, width: int) -> "Hardware":
        """Resolve `device` (auto, cpu or cuda) for an encoder of hidden size `width`.

        Auto takes CUDA when it is there. GPUs from Ampere on multiply in TF32, or in bfloat16 for a wide
        encoder.
        """
        if device not in ("auto", "cpu", "cuda"):
            raise FinerError(f"training: there is no device {device!r}. Choose auto, cpu or cuda.")
        if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
            return cls(torch.device("cpu"))
        if not torch.cuda.is_available():
            raise FinerError(
                "training: device cuda was asked for, but PyTorch finds no usable GPU. Check nvidia-smi and "
                "that FINER was installed with its `gpu` extra, or choose the device auto."
            )
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        bfloat16 = width >= _BFLOAT16_WIDTH and torch.cuda.get_device_capability() >= (8, 0)
        return cls(torch.device("cuda"), bfloat16)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run the block in bfloat16 if this hardware uses it, and otherwise unchanged."""
        if not self.bfloat16:
            yield
            return
        # cuDNN's attention plans anew for each shape, and nearly every batch has its own.
        backends = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        with torch.autocast(self.device.type, torch.bfloat16), sdpa_kernel(backends):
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
