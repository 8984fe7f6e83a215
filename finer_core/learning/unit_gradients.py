"""Each protected unit's gradient on its own, clipped, and summed.

Opacus gives a layer's gradient for each window from the layer's input and its output's gradient. A unit's
gradient is the sum over its windows, which may take several passes, and is clipped only once it is whole.

A crafted model can attend to padding. So a window's padded width follows from its own length, and never from
the others in its pass, or one long note could change all their gradients.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from opacus.grad_sample import GradSampleModule
from torch import Tensor, nn
from torch.nn import functional

from finer_core.learning.batches import Batch, Example
from finer_core.learning.hardware import full_precision
from finer_core.learning.network import LoraLinear, Network
from finer_core.learning.window_loss import WindowLoss
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import LORA_SCALE

# What may be held at once, by device: numbers in units' or windows' gradients, and word pieces.
_NUMBERS = {"cpu": 1 << 26, "cuda": 1 << 28}
_PIECES = {"cpu": 1024, "cuda": 16_384}
# A GPU is better used by a few large passes than by tight padding.
_WIDTH_STEP = {"cpu": 4, "cuda": 16}
_ROWS = 64  # units that are added in float32 before the total takes them


class _Window(NamedTuple):
    unit: int
    width: int
    example: Example


class UnitGradients:
    """Computes and clips each unit's gradient.

    Gradients are flat, over `parameters` in order: those of `student` that require one.
    """

    def __init__(self, student: Network, loss: WindowLoss) -> None:
        self.student, self.loss = student.eval(), loss
        self.parameters = [p for p in (student.body | student.head).values() if p.requires_grad]
        self.size = sum(p.numel() for p in self.parameters)
        self._layers = [
            layer
            for layer in student.encoder.modules()
            if any(p.requires_grad for p in layer.parameters(recurse=False))
        ]

    def clipped_sum(self, units: Sequence[Sequence[Example]], *, clip: float) -> Tensor:
        """Sum the units' gradients, each clipped to an L2 norm of `clip`, in float64.

        No unit moves the sum by more than `clip`. One whose gradient is not finite counts as zero.
        """
        hardware = self.student.hardware
        total = torch.zeros(self.size, dtype=torch.float64, device=hardware.device)
        together = max(1, _NUMBERS[hardware.device.type] // self.size)
        for start in range(0, len(units), together):
            some = units[start : start + together]
            gradients = torch.zeros(len(some), self.size, device=hardware.device)
            windows = [
                _Window(n, self._width(example), example) for n, unit in enumerate(some) for example in unit
            ]
            for part in self._passes(sorted(windows, key=lambda window: window.width)):
                owners = hardware.put(np.array([window.unit for window in part]))
                with full_precision():
                    gradients.index_add_(0, owners, self._by_window(part))
            for rows in gradients.split(_ROWS):
                norms = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
                factors = torch.where(norms.isfinite(), clip / norms.clamp(min=clip), 0.0).float()
                total += rows.nan_to_num_(0.0, 0.0, 0.0).mul_(factors[:, None]).sum(0)
        return total

    def _width(self, example: Example) -> int:
        step = _WIDTH_STEP[self.student.hardware.device.type]
        return -(-len(example.input_ids) // step) * step

    def _passes(self, windows: Sequence[_Window]) -> Iterator[list[_Window]]:
        kind = self.student.hardware.device.type
        for width, group in groupby(windows, key=lambda window: window.width):
            size = max(1, min(_NUMBERS[kind] // self.size, _PIECES[kind] // width))
            if self.student.family.mixes_windows:
                size = 1  # a shared table's gradient cannot be told apart by window
            while part := list(islice(group, size)):
                yield part

    def _by_window(self, windows: Sequence[_Window]) -> Tensor:
        student = self.student
        batch = _padded(student.collate([w.example for w in windows]), windows[0].width, student.pad_id)
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(lambda m, x, y: calls.append((m, x[0], y))))
            output = student.forward(batch)
        *backprops, at_logits = torch.autograd.grad(
            self.loss(batch, output.logits), [*(result for _, _, result in calls), output.logits]
        )

        def by_piece(tokens: Tensor) -> Tensor:
            grid = tokens.new_zeros(batch.input_ids.numel(), tokens.shape[1])
            return grid.index_copy_(0, batch.positions, tokens).view(*batch.input_ids.shape, -1)

        with torch.no_grad():
            at_head = by_piece(at_logits)
            found: dict[Tensor, Tensor] = {
                student.head[HEAD_WEIGHT]: at_head.mT @ by_piece(output.features),
                student.head[HEAD_BIAS]: at_head.sum(1),
            }
            for (layer, inputs, _), backprop in zip(calls, backprops, strict=True):
                if isinstance(layer, LoraLinear):
                    parts: dict[Tensor, Tensor] = {
                        layer.lora_up: backprop.mT @ (LORA_SCALE * (inputs @ layer.lora_down.T)),
                        layer.lora_down: (LORA_SCALE * (backprop @ layer.lora_up)).mT @ inputs,
                    }
                elif isinstance(layer, nn.LayerNorm) and layer.bias is None:  # Opacus expects a bias
                    normal = functional.layer_norm(inputs, layer.normalized_shape, eps=layer.eps)
                    parts = {layer.weight: (normal * backprop).sum(1)}
                else:
                    parts = GradSampleModule.GRAD_SAMPLERS[type(layer)](layer, [inputs], backprop)
                found |= {p: found[p] + part if p in found else part for p, part in parts.items()}
            return torch.cat([found[parameter].flatten(1) for parameter in self.parameters], dim=1)


def _padded(batch: Batch, width: int, pad_id: int) -> Batch:
    extra = width - batch.input_ids.shape[1]
    return replace(
        batch,
        input_ids=functional.pad(batch.input_ids, (0, extra), value=pad_id),
        present=functional.pad(batch.present, (0, extra)),
        positions=batch.positions + extra * batch.sentence,
    )
