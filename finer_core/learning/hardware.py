"""Where, and in which precision, training runs."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from finer_core.errors import FinerError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool = False

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """CUDA when it is there, and bfloat16 on GPUs that have matrix units for it (Ampere and later)."""
        if device not in ("auto", "cpu", "cuda") or precision not in ("auto", "fp32"):
            raise FinerError("training: the device is auto, cpu or cuda, and the precision auto or fp32.")
        if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
            return cls(torch.device("cpu"))
        if not torch.cuda.is_available():
            raise FinerError(
                "training: device cuda was asked for, but PyTorch finds no usable GPU. Check nvidia-smi and "
                "that FINER was installed with its `gpu` extra, or choose the device auto."
            )
        return cls(torch.device("cuda"), precision == "auto" and torch.cuda.get_device_capability()[0] >= 8)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def put(self, array: NDArray[np.generic]) -> Tensor:
        """Move an array to the device without waiting for the work queued there."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cpu":
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)
