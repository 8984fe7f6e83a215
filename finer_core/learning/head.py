"""Which head rows a site trains, and a warm-up of the rows that nobody has trained yet."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from finer_core.learning.batches import Example
from finer_core.learning.network import NEVER, Network, merge_into_outside
from finer_core.learning.objective import cross_entropy
from finer_core.learning.teacher import Teacher, even_sample
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT

# Features are centred and scaled to this length, so that one rate and one penalty suit every encoder.
_LENGTH, _RATE, _PENALTY = 10.0, 0.02, 1e-4


def train_only(student: Network, rows: Tensor) -> None:
    """Train only the head rows where `rows` is true, until the student's next `load`.

    Rows with no mention to learn from get a faint gradient, which Adam would blow up into steps of full size.
    """
    student.head[HEAD_WEIGHT].register_hook(lambda gradient: gradient * rows[:, None])
    student.head[HEAD_BIAS].register_hook(lambda gradient: gradient * rows)


def warm_up(
    student: Network, teacher: Teacher, examples: Sequence[Example], rows: Tensor, *, steps: int
) -> None:
    """Fit `rows` alone on the teacher's cached features, so that the encoder need not make up for them."""
    examples, put = even_sample(examples), student.hardware.put
    chosen = rows.nonzero()[:, 0]
    # Column 0 stands for all the other labels together.
    columns = np.concatenate([[0], chosen.cpu().numpy()])
    labels = put((np.concatenate([e.labels for e in examples])[:, None] == columns).argmax(1))
    uncovered = np.stack([~np.isin(columns, [0, *student.labels.rows(e.coverage)]) for e in examples])
    unknown = put(uncovered.repeat([len(e.positions) for e in examples], axis=0))

    features = teacher.features(examples)
    with torch.no_grad():
        logits = student.classify(features)
    others, own = logits.masked_fill(rows, NEVER).logsumexp(1, keepdim=True), logits[:, chosen]
    centre = features.mean(0)
    scale = _LENGTH / (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-3)
    inputs = (features - centre) * scale

    weight = inputs.new_zeros(len(chosen), inputs.shape[1]).requires_grad_()
    bias = inputs.new_zeros(len(chosen)).requires_grad_()
    optimiser = torch.optim.Adam([weight, bias], lr=_RATE, fused=True)
    for _ in range(steps):
        log_probs = torch.cat([others, own + inputs @ weight.T + bias], 1).log_softmax(1)
        loss = cross_entropy(merge_into_outside(log_probs, unknown), labels).mean()
        (loss + _PENALTY * weight.square().sum()).backward()
        optimiser.step()
        optimiser.zero_grad()
    with torch.no_grad():
        student.head[HEAD_WEIGHT][chosen] += weight * scale
        student.head[HEAD_BIAS][chosen] += bias - (weight * scale) @ centre
