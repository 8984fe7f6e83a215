"""FSL as Liu et al. published it, without coverage, and the ablations of its Table 3."""

import torch
from torch import Tensor
from torch.nn import functional

from finer.simulate.baselines.logits import TeacherObjective, distillation
from finer_core.learning.batches import Batch
from finer_core.learning.network import Output
from finer_core.learning.objective import TrainingContext, cross_entropy
from finer_core.learning.prototypes import Prototypes, prototype_distillation


class FslPaper(TeacherObjective):
    """FSL as published: prototype-guided pseudo labels, relation distillation and knowledge distillation."""

    prd_weight, kd_weight = 0.5, 2.0

    def prepare(self, context: TrainingContext) -> None:
        """Compute the teacher's prototypes from the site's examples."""
        self._prototypes = Prototypes.from_teacher(self.teacher, context.examples)

    def pseudo_labels(self, teacher: Output) -> Tensor:
        """Return the teacher's label for each token, corrected by its distance to each prototype."""
        return self._prototypes.pseudo_labels(teacher.features, teacher.logits)

    def loss(self, batch: Batch) -> Tensor:
        """Return cross-entropy on marks and pseudo labels, plus the weighted PRD and KD terms."""
        logits, teacher = self.student.forward(batch).logits, self.teach(batch)
        log_probs = logits.log_softmax(1)
        labels = torch.where(batch.annotated, batch.labels, self.pseudo_labels(teacher))
        new_slots = functional.one_hot(labels, logits.shape[1])[:, self.old :]
        targets = torch.cat([teacher.logits.softmax(1), new_slots], 1)
        prd = prototype_distillation(targets / targets.sum(1, keepdim=True), log_probs, labels)
        kept = self.prd_weight * prd + self.kd_weight * distillation(logits, teacher.logits, batch)
        return cross_entropy(log_probs, labels).mean() + self.strength * kept


class FslNoPrd(FslPaper):
    """The ablation without prototypical relation distillation."""

    prd_weight = 0.0


class FslNoPap(FslPaper):
    """The ablation whose pseudo labels are not corrected by prototypes."""

    def pseudo_labels(self, teacher: Output) -> Tensor:
        """Return the teacher's best label for each token."""
        return teacher.logits.argmax(1)


class FslNoPl(FslPaper):
    """The ablation without pseudo labels."""

    def pseudo_labels(self, teacher: Output) -> Tensor:
        """Return O for every token."""
        return torch.zeros_like(teacher.logits[:, 0], dtype=torch.long)
