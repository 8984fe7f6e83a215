"""CPFD: Zhang et al. 2023, "Continual Named Entity Recognition without Catastrophic Forgetting"."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from finer.simulate.baselines.logits import TeacherObjective, distillation
from finer_core.learning.batches import Batch
from finer_core.learning.objective import TrainingContext, cross_entropy, mean_over
from finer_core.text.labels import OUTSIDE

_LEAST_THRESHOLD = 0.001


class Cpfd(TeacherObjective):
    """Confident pseudo labels, weighted by sentence, and pooled attention distillation."""

    def prepare(self, context: TrainingContext) -> None:
        """Set each old label's threshold to the median entropy of the teacher's guesses of it."""
        logits = self.teacher.logits(self.teacher.features(context.examples)).cpu()
        unmarked = np.concatenate([example.labels for example in context.examples]) == OUTSIDE
        guesses, doubts = logits.argmax(1).numpy()[unmarked], self._doubt(logits).numpy()[unmarked]
        medians = [np.median(doubts[guesses == row]) if row in guesses else 0 for row in range(self.old)]
        self._thresholds = self.student.hardware.put(np.maximum(medians, _LEAST_THRESHOLD).astype(np.float32))

    def loss(self, batch: Batch) -> Tensor:
        """Return weighted cross-entropy on marks and pseudo labels, plus logit and attention distillation."""
        student, teacher = self.student.forward(batch, attentions=True), self.teach(batch).logits
        with torch.no_grad():
            attentions = self.teacher.network.forward(batch, attentions=True).attentions
        kept = distillation(student.logits, teacher, batch)
        kept = kept + pooled_attention_loss(student.attentions, attentions, batch.present)
        return self._balanced(student.logits, teacher, batch) + self.strength * 2 * self.old_to_new * kept

    def _doubt(self, logits: Tensor) -> Tensor:
        return -(logits.softmax(1) * logits.log_softmax(1)).sum(1) / (self.old * math.log(self.old))

    def _balanced(self, logits: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        marked, guesses = batch.annotated, teacher.argmax(1)
        accepted = ~marked & (self._doubt(teacher) < self._thresholds[guesses])
        old_entity = accepted & (guesses != OUTSIDE)

        def in_sentence(mask: Tensor) -> Tensor:
            counts = logits.new_zeros(len(batch.examples)).index_add(0, batch.sentence, mask.float())
            return counts[batch.sentence]

        boost = 0.5 + (in_sentence(old_entity) / in_sentence(marked).clamp(min=1)).sigmoid()
        weights = in_sentence(accepted) / (in_sentence(~marked) + 1e-6) * torch.where(old_entity, boost, 1.0)
        losses = cross_entropy(logits.log_softmax(1), torch.where(marked, batch.labels, guesses))
        return mean_over(weights * losses, marked | accepted)


def pooled_attention_loss(student: Sequence[Tensor], teacher: Sequence[Tensor], present: Tensor) -> Tensor:
    """Return the squared error of attention maps averaged over heads, over queries and over keys."""
    gaps = (torch.stack(list(student)) - torch.stack(list(teacher))) * present[None, :, None, :, None]
    return torch.stack([gaps.mean(axis).square().mean() for axis in (2, 3, 4)]).sum()
