"""FSL's two uses of prototypes: PAP corrects pseudo labels, and PRD distils by label.

Liu, Zhu, Li and Chen, "Federated Incremental Named Entity Recognition".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from finer_core.learning.batches import Example
from finer_core.learning.network import NEVER
from finer_core.learning.objective import divergence, mean_over
from finer_core.learning.teacher import Teacher, even_sample
from finer_core.text.labels import OUTSIDE

NEAREST = 100


@dataclass(frozen=True)
class Prototypes:
    """The typical feature vector of each of the teacher's labels."""

    centres: Tensor  # [old labels, H]
    seen: Tensor  # [old labels], false for a label that the teacher gave to no token

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, count: int, *, nearest: int = NEAREST) -> "Prototypes":
        """Compute `count` prototypes, each the mean of the label's `nearest` features to its overall mean."""
        member = (labels[None] == torch.arange(count, device=labels.device)[:, None]).float()
        means = member @ features / member.sum(1, keepdim=True).clamp(min=1)
        distances = torch.cdist(means, features).masked_fill(member == 0, torch.inf)
        closest = distances.topk(min(nearest, len(features)), largest=False).indices
        chosen = torch.zeros_like(member).scatter(1, closest, 1.0) * member
        return cls(chosen @ features / chosen.sum(1, keepdim=True).clamp(min=1), member.sum(1) > 0)

    @classmethod
    def from_teacher(cls, teacher: Teacher, examples: Sequence[Example]) -> "Prototypes":
        """Compute prototypes from the teacher's own features and labels, on a sample of `examples`."""
        features = teacher.features(even_sample(examples))
        return cls.of(features, teacher.logits(features).argmax(1), len(teacher.labels))

    def pseudo_labels(self, features: Tensor, teacher_logits: Tensor) -> Tensor:
        """Return PAP's label for each token: the teacher's, corrected by distance to the prototypes.

        It is argmax(w * q), where w is the softmax of minus the distances and q the teacher's probabilities.
        """
        # Less than NEVER in size, so that a label which the caller ruled out loses even to an unseen one.
        closeness = (-torch.cdist(features, self.centres)).masked_fill(~self.seen, NEVER / 2)
        return (closeness + teacher_logits[:, : len(self.centres)]).argmax(1)


def prototype_distillation(targets: Tensor, log_probs: Tensor, labels: Tensor) -> Tensor:
    """Return PRD's loss: KL(mean target || mean p) by entity label, averaged over the labels present."""
    rows = torch.arange(OUTSIDE + 1, log_probs.shape[1], device=labels.device)
    member = (labels[None] == rows[:, None]).float()
    counts = member.sum(1, keepdim=True)
    shares = member / counts.clamp(min=1)
    means = (shares @ log_probs.exp()).clamp(min=1e-12)
    return mean_over(divergence(shares @ targets, means.log()), counts[:, 0] > 0)
