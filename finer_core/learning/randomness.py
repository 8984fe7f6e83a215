"""Sampling and noise that nobody can predict or repeat. Nothing here takes a seed."""

import secrets

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from torch import Tensor

_CHUNK = 1 << 18
# One floating-point Gaussian leaves gaps that can betray what it was added to; a sum of four does not.
# Holohan and Braghin 2021, https://arxiv.org/abs/2107.10138, section 5.1
_DRAWS = 4


def poisson_sample(count: int, *, rate: float) -> list[int]:
    """Choose each of `range(count)` independently, with a probability of at most `rate`."""
    return np.flatnonzero(_integers(count) < int(rate * 2**52)).tolist()


def gaussian(size: int, *, deviation: float, device: torch.device) -> Tensor:
    """Draw `size` independent normal values with mean zero, in float64."""
    noise = torch.empty(size, dtype=torch.float64, device=device)
    for part in noise.split(_CHUNK):
        integers = torch.from_numpy(_integers(_DRAWS * len(part))).to(device)
        normal = torch.special.ndtri((integers.double() + 0.5) / 2**52)
        torch.sum(normal.view(_DRAWS, -1), 0, out=part)
    return noise.mul_(deviation / _DRAWS**0.5)


def _integers(count: int) -> NDArray[np.int64]:
    """Draw integers uniformly below 2^52, from AES-256-CTR under a new key from the operating system."""
    stream = Cipher(algorithms.AES256(secrets.token_bytes(32)), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(8 * count)), np.int64) & (2**52 - 1)
