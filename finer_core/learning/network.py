"""An encoder under a token head, trainable exactly where a `Model` has tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForTokenClassification, PreTrainedModel

from finer_core.errors import FinerError
from finer_core.learning.batches import Batch, Example, collate, sorted_batches
from finer_core.learning.hardware import Hardware
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint, Weights
from finer_core.weights.families import layer_of
from finer_core.weights.model import LORA_DOWN, LORA_SCALE, Model, adapted_layers

# A finite stand-in for log 0: zero times it is zero, and its gradients are not NaN.
NEVER = -1e4
_ATTENTION_DROPOUT = ("self.dropout", "attention.dropout", "attn.dropout")


@dataclass(frozen=True)
class Output:
    """Features and logits of a batch's tokens, with hidden states and attentions if they were asked for."""

    features: Tensor  # [N, H]
    logits: Tensor  # [N, C]
    levels: Sequence[Tensor] = ()  # [N, H] after the embeddings and after each layer
    attentions: Sequence[Tensor] = ()  # [S, heads, T, T] for each layer


def merge_into_outside(scores: Tensor, rows: Tensor) -> Tensor:
    """Give O the mass of the labels where `rows` is true. `scores` are logits or log-probabilities."""
    is_outside = torch.arange(scores.shape[-1], device=scores.device) == OUTSIDE
    outside = scores.masked_fill(~(rows | is_outside), NEVER).logsumexp(-1, keepdim=True)
    return torch.where(is_outside, outside, scores.masked_fill(rows, NEVER))


class LoraLinear(nn.Module):
    """A frozen linear layer plus a low-rank change. LoRA, https://arxiv.org/abs/2106.09685"""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.lora_down = nn.Parameter(torch.empty(rank, self.weight.shape[1]))
        self.lora_up = nn.Parameter(torch.empty(self.weight.shape[0], rank))

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the frozen layer, and add LORA_SCALE times the low-rank change."""
        change = functional.linear(functional.linear(inputs, self.lora_down), self.lora_up)
        return functional.linear(inputs, self.weight, self.bias).add(change, alpha=LORA_SCALE)


class Network(nn.Module):
    """The token classifier in torch, built once for a federation's layout of tensors.

    `load` then swaps in any of its models.
    """

    def __init__(self, base: BaseCheckpoint, model: Model, hardware: Hardware) -> None:
        super().__init__()
        self.hardware, self.family = hardware, base.family
        self.encoder = _encoder(base)
        self.pad_id: int = self.encoder.config.pad_token_id or 0
        for layer in adapted_layers(model):
            rank = len(model.tensors[f"{layer}.{LORA_DOWN}"])
            linear = cast(nn.Linear, self.encoder.get_submodule(layer))
            self.encoder.set_submodule(layer, LoraLinear(linear, rank))
        self.encoder.to(hardware.device)
        self.body: dict[str, nn.Parameter] = {}
        for name, parameter in self.encoder.named_parameters():
            parameter.requires_grad_(name in model.tensors)
            if parameter.requires_grad:
                self.body[name] = parameter
        self.head: dict[str, nn.Parameter] = {}
        self.labels: Labels
        self.load(model)

    def fits(self, model: Model) -> bool:
        """Return whether `model` trains the same encoder tensors as this network was built for."""
        shapes = {name: t.shape for name, t in model.tensors.items() if not name.startswith("classifier.")}
        return shapes == {name: tuple(parameter.shape) for name, parameter in self.body.items()}

    def load(self, model: Model) -> None:
        """Copy in the labels and tensors of a model that `fits`. The head gets new parameters."""
        self.labels, self.folded = model.labels, self.rows(model.labels, model.folded)
        self.head = {
            name: nn.Parameter(torch.empty(tensor.shape, device=self.hardware.device))
            for name, tensor in sorted(model.tensors.items())
            if name.startswith("classifier.")
        }
        parameters = self.body | self.head
        # One transfer, not one a tensor: each waits for the GPU.
        flat = self.hardware.put(np.concatenate([model.tensors[name].ravel() for name in parameters]))
        with torch.no_grad():
            for parameter, part in zip(
                parameters.values(), flat.split([p.numel() for p in parameters.values()]), strict=True
            ):
                parameter.copy_(part.view_as(parameter))

    def tensors(self) -> Weights:
        """Return a copy of the trainable tensors as numpy arrays, under a `Model`'s names."""
        parameters = self.body | self.head
        flat = torch.cat([p.detach().ravel() for p in parameters.values()]).cpu()
        parts = flat.split([p.numel() for p in parameters.values()])
        return {n: part.view(p.shape).numpy() for (n, p), part in zip(parameters.items(), parts, strict=True)}

    def rows(self, labels: Labels, types: frozenset[str]) -> Tensor:
        """Return a mask over `labels`, true on the rows of `types`."""
        mask = np.zeros(len(labels), bool)
        mask[labels.rows(types)] = True
        return self.hardware.put(mask)

    def set_dropout(self, rate: float) -> None:
        """Set dropout on hidden states. Attention has none, which lets it run as one fused kernel."""
        for name, module in self.encoder.named_modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0 if name.endswith(_ATTENTION_DROPOUT) else rate

    def collate(self, examples: Sequence[Example]) -> Batch:
        """Make a batch with this network's labels, padding token and device."""
        return collate(examples, self.labels, self.hardware, pad_id=self.pad_id)

    def classify(self, features: Tensor) -> Tensor:
        """Apply the head to features [N, H], giving logits [N, C]. Folded types keep their own rows."""
        return functional.linear(features, self.head[HEAD_WEIGHT], self.head[HEAD_BIAS])

    def forward(self, batch: Batch, *, levels: bool = False, attentions: bool = False) -> Output:
        """Run the encoder and the head. Asking for `attentions` gives up the fused attention kernel."""
        implementation = "eager" if attentions else "sdpa"
        if self.encoder._supports_sdpa and self.encoder.config._attn_implementation != implementation:
            self.encoder.set_attn_implementation(implementation)
        mask = batch.present.long()
        if self.family.post_norm:
            # These take a 4-D mask as it is, and would wait for the GPU to inspect a 2-D one.
            mask = torch.where(batch.present[:, None, None, :], 0.0, NEVER)
            mask = mask.bfloat16() if self.hardware.bfloat16 else mask
        with self.hardware.autocast():
            encoded = self.encoder(
                input_ids=batch.input_ids,
                attention_mask=mask,
                output_hidden_states=levels,
                output_attentions=attentions,
            )

        def tokens(hidden: Tensor) -> Tensor:
            return hidden.flatten(0, 1).index_select(0, batch.positions).float()

        features = self.encoder.get_submodule("head")(tokens(encoded.last_hidden_state))
        return Output(
            features,
            self.classify(features),
            [tokens(hidden) for hidden in encoded.hidden_states] if levels else (),
            [layer.float() for layer in encoded.attentions] if attentions else (),
        )

    @torch.no_grad()
    def predict(self, examples: Sequence[Example]) -> list[NDArray[np.float32]]:
        """Return each example's log-probabilities by token, as served: folded types count as O."""
        self.eval()
        batches = list(sorted_batches(examples))
        if not batches:
            return []
        logits = torch.cat([self.forward(self.collate(batch)).logits for batch in batches])
        scores = merge_into_outside(logits, self.folded).log_softmax(-1).cpu()
        order = [example for batch in batches for example in batch]
        found = dict(zip(order, scores.split([len(example.positions) for example in order]), strict=True))
        return [found[example].numpy() for example in examples]


def _encoder(base: BaseCheckpoint) -> PreTrainedModel:
    config = AutoConfig.for_model(**base.config)
    config.use_cache = False
    classifier = AutoModelForTokenClassification.from_config(config, dtype=torch.float32)
    encoder = classifier.base_model
    encoder.pooler, encoder.head = None, classifier.head if base.family.neck else nn.Identity()
    stored = {n: torch.tensor(t) for n, t in base.tensors().items() if not n.startswith("classifier.")}
    try:
        missing, unused = encoder.load_state_dict(stored, strict=False)
        fits = not missing and all(layer_of(name) is None for name in unused)
    except RuntimeError:
        fits = False
    if not fits:
        raise FinerError(
            f"{base.folder}: the tensors are not those that its config.json describes. "
            "Copy or download the model again."
        )
    return encoder  # type: ignore[no-any-return]
