"""A network that looks up what its frozen lower layers make of a window, so that a CPU can keep up."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from finer_core.files import atomic_path
from finer_core.learning.batches import Batch, Example, sorted_batches
from finer_core.learning.network import NEVER, Network, Output

_TOP_LEVELS = 4


def with_frozen_layers(
    network: Network, examples: Sequence[Example], *, level: int, folder: Path, encoder: str
) -> type[Network]:
    """For BERT models whose first `level` layers never change. `network` must hold the base's weights."""
    distinct = list({example.input_ids.tobytes(): example for example in examples}.values())
    ends = np.cumsum([len(example.input_ids) for example in distinct]).tolist()
    rows = {
        e.input_ids.tobytes(): slice(end - len(e.input_ids), end)
        for e, end in zip(distinct, ends, strict=True)
    }
    folder = folder / hashlib.sha256(encoder.encode() + b"".join(rows)).hexdigest()[:16]
    depth, width = network.encoder.config.num_hidden_layers, network.encoder.config.hidden_size
    levels = range(depth + 1 - _TOP_LEVELS, depth + 1)
    if level not in levels:
        return Network
    if not folder.exists():
        with atomic_path(folder) as partial, torch.no_grad():
            partial.mkdir()
            files = {
                n: np.lib.format.open_memmap(partial / f"{n}.npy", "w+", np.float16, (ends[-1], width))
                for n in levels
            }
            for group in sorted_batches(distinct):
                batch = network.eval().collate(group)
                hidden = network.encoder(
                    input_ids=batch.input_ids, attention_mask=batch.present, output_hidden_states=True
                ).hidden_states
                for n, file in files.items():
                    for example, states in zip(group, hidden[n].cpu().numpy(), strict=True):
                        file[rows[example.input_ids.tobytes()]] = states[: len(example.input_ids)]
    stored = np.load(folder / f"{level}.npy", mmap_mode="r").view(np.ndarray)

    class Upper(Network):
        def forward(self, batch: Batch, *, levels: bool = False, attentions: bool = False) -> Output:
            states = np.zeros((*batch.input_ids.shape, width), np.float16)
            for n, example in enumerate(batch.examples):
                states[n, : len(example.input_ids)] = stored[rows[example.input_ids.tobytes()]]
            hidden = self.hardware.put(states).float()
            mask = torch.where(batch.present[:, None, None, :], 0.0, NEVER)
            for n in range(level, depth):
                hidden = self.encoder.get_submodule(f"encoder.layer.{n}")(hidden, mask)
            features = hidden.flatten(0, 1).index_select(0, batch.positions)
            return Output(features, self.classify(features))

    return Upper
