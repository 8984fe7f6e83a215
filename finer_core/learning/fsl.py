"""FSL with coverage: an unmarked token is only known to be none of the types that were looked for."""

import torch
from torch import Tensor
from torch.nn import functional

from finer_core.learning.batches import Batch
from finer_core.learning.head import train_only, warm_up
from finer_core.learning.network import NEVER, merge_into_outside
from finer_core.learning.objective import Objective, TrainingContext, cross_entropy, divergence, mean_over
from finer_core.learning.prototypes import Prototypes, prototype_distillation
from finer_core.text.labels import OUTSIDE


class Fsl(Objective):
    """FSL's objective: cross-entropy on marked tokens, and the teacher's PAP, PRD and KD on the rest."""

    def __init__(self, context: TrainingContext) -> None:
        self._student, self._teacher, self._recipe = context.student, context.teacher, context.recipe
        student, teacher, recipe = self._student, self._teacher, self._recipe
        taught = teacher.types if teacher else frozenset()
        self._untaught = student.rows(student.labels, frozenset(student.labels.types) - taught)
        covered = student.rows(
            student.labels, frozenset[str]().union(*(e.coverage for e in context.examples))
        )
        if teacher and recipe.head_warm_up_steps and (fresh := covered & student.folded).any():
            warm_up(student, teacher, context.examples, fresh, steps=recipe.head_warm_up_steps)
        if recipe.freeze_uncovered:
            covered[OUTSIDE] = teacher is None
            train_only(student, covered)
        self._prototypes = None
        if teacher and (recipe.pseudo_label_weight or recipe.prd_weight):
            self._prototypes = Prototypes.from_teacher(teacher, context.examples)

    def loss(self, batch: Batch) -> Tensor:
        """Return the weighted sum of the recipe's terms, or only cross-entropy if there is no teacher."""
        recipe, marked = self._recipe, batch.annotated
        logits = self._student.forward(batch).logits
        log_probs = merge_into_outside(logits.log_softmax(1), self._untaught & ~batch.covered)
        annotation = cross_entropy(log_probs, batch.labels)
        if self._teacher is None:
            return annotation.mean()

        features = self._teacher.features(batch.examples)
        teacher_logits = self._teacher.padded_logits(batch, features).masked_fill(batch.covered, NEVER)
        beliefs = teacher_logits.softmax(1)
        loss = (annotation * marked).mean()
        loss = loss + recipe.kd_weight * mean_over(divergence(beliefs, log_probs), ~marked)
        if self._prototypes is not None:
            labels = torch.where(
                marked, batch.labels, self._prototypes.pseudo_labels(features, teacher_logits)
            )
            targets = torch.where(marked[:, None], functional.one_hot(labels, logits.shape[1]), beliefs)
            loss = loss + recipe.pseudo_label_weight * (cross_entropy(log_probs, labels) * ~marked).mean()
            loss = loss + recipe.prd_weight * prototype_distillation(targets, log_probs, labels)
        return loss
