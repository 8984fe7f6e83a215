"""A network that looks up what its frozen lower layers make of a window, so that a CPU can keep up."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from finer_core.learning.batches import Batch
from finer_core.learning.hardware import Hardware
from finer_core.learning.network import NEVER, Network, Output
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model

# For the life of the process: by encoder and level, then by window.
_KNOWN: dict[tuple[str, int], dict[bytes, Tensor]] = {}


def with_frozen_layers(kind: type[Network], level: int) -> type[Network]:
    """For BERT models whose first `level` layers stay as in the base.

    It differs from `kind` in that those layers have no dropout, and their output is kept in half precision.
    """
    if not level:
        return kind

    def padded(upper: Sequence[Tensor]) -> list[Tensor]:
        return [torch.zeros_like(first) for first in upper[:1]] * level + list(upper)

    class Upper(kind):  # type: ignore[valid-type,misc]
        def __init__(self, base: BaseCheckpoint, model: Model, hardware: Hardware) -> None:
            super().__init__(base, model, hardware)
            lower = copy.deepcopy(self.encoder).eval()
            del lower.encoder.layer[level:], self.encoder.encoder.layer[:level]
            self.encoder.embeddings = _Lookup(
                lower, _KNOWN.setdefault((base.digest(), level), {}), self.pad_id
            )

        def forward(self, batch: Batch, *, levels: bool = False, attentions: bool = False) -> Output:
            output: Output = super().forward(batch, levels=levels, attentions=attentions)
            # A student and its teacher agree on frozen layers, so zeros leave their distance as it is.
            return replace(output, levels=padded(output.levels), attentions=padded(output.attentions))

    return Upper


class _Lookup(nn.Module):
    def __init__(self, lower: nn.Module, known: dict[bytes, Tensor], pad_id: int) -> None:
        super().__init__()
        self._encode, self._known, self._pad_id = lower.forward, known, pad_id

    @torch.no_grad()
    def forward(self, input_ids: Tensor, **_: object) -> Tensor:
        present = input_ids != self._pad_id
        keys = [row[kept].cpu().numpy().tobytes() for row, kept in zip(input_ids, present, strict=True)]
        if missing := [n for n, key in enumerate(keys) if key not in self._known]:
            mask = torch.where(present[missing, None, None, :], 0.0, NEVER)
            hidden = self._encode(input_ids[missing], attention_mask=mask).last_hidden_state
            for n, states in zip(missing, hidden, strict=True):
                self._known[keys[n]] = states[present[n]].half()
        found = nn.utils.rnn.pad_sequence([self._known[key] for key in keys], batch_first=True)
        # Private training pads beyond the longest window.
        return nn.functional.pad(found.float(), (0, 0, 0, input_ids.shape[1] - found.shape[1]))
