"""Methods that learn from labels and from the teacher's logits."""

import math

from torch import Tensor

from finer_core.learning.batches import Batch
from finer_core.learning.network import Network, Output
from finer_core.learning.objective import Objective, TrainingContext, cross_entropy, divergence, mean_over
from finer_core.weights.checkpoint import HEAD_WEIGHT


class Finetune(Objective):
    """Plain cross-entropy, which takes every unmarked token for O."""

    def __init__(self, context: TrainingContext) -> None:
        self.student = context.student

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean cross-entropy over all tokens."""
        return cross_entropy(self.student.forward(batch).logits.log_softmax(1), batch.labels).mean()


class TeacherObjective(Objective):
    """A method with a teacher. `strength` scales the published weights of the terms that hold back change."""

    def __init__(self, context: TrainingContext, strength: float = 1.0) -> None:
        if context.teacher is None:
            raise ValueError("this method needs a teacher")
        self.student, self.teacher, self.strength = context.student, context.teacher, strength
        self.old = len(self.teacher.labels)
        self.new = max(len(self.student.labels) - self.old, 1)
        self.prepare(context)

    def prepare(self, context: TrainingContext) -> None:
        """Look over the site's examples before the first step."""

    @property
    def old_to_new(self) -> float:
        """The papers' adaptive weight, which grows with the number of old types."""
        return math.sqrt((self.old - 1) / self.new)

    def teach(self, batch: Batch) -> Output:
        """Return the teacher's features and logits for the batch's tokens."""
        features = self.teacher.features(batch.examples)
        return Output(features, self.teacher.logits(features))


def new_type_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return the mean cross-entropy on marked tokens."""
    return mean_over(cross_entropy(logits.log_softmax(1), batch.labels), batch.annotated)


def distillation(logits: Tensor, teacher: Tensor, batch: Batch, temperature: float = 1.0) -> Tensor:
    """Return the mean KL divergence of the student from the teacher, on unmarked tokens."""
    by_token = divergence((teacher / temperature).softmax(1), (logits / temperature).log_softmax(1))
    return mean_over(by_token, ~batch.annotated)


class SelfTraining(TeacherObjective):
    """Rosenberg et al. 2005: the teacher's best label replaces O."""

    def loss(self, batch: Batch) -> Tensor:
        """Return cross-entropy on marked tokens, and against the teacher's best label on the others."""
        logits = self.student.forward(batch).logits
        guessed = cross_entropy(logits.log_softmax(1), self.teach(batch).logits.argmax(1))
        return new_type_loss(logits, batch) + self.strength * mean_over(guessed, ~batch.annotated)


class ExtendNer(TeacherObjective):
    """Monaikul et al. 2021, "Continual Learning for Named Entity Recognition"."""

    weight, temperature = 2.0, 1.0

    def loss(self, batch: Batch) -> Tensor:
        """Return cross-entropy on marked tokens, plus distillation on the others."""
        logits = self.student.forward(batch).logits
        kept = distillation(logits, self.teach(batch).logits, batch, self.temperature)
        return new_type_loss(logits, batch) + self.strength * self.weight * kept


class LearnStage(ExtendNer):
    """The first stage of Xia et al. 2022, "Learn and Review"."""

    weight, temperature = 1.0, 2.0


class Dld(TeacherObjective):
    """Zhang et al. 2023, "Decomposing Logits Distillation", reconstructed from the paper's stated idea."""

    def loss(self, batch: Batch) -> Tensor:
        """Return ExtendNER's loss, plus distillation of the logits' positive and negative parts."""
        student, teacher = self.student.forward(batch), self.teach(batch)
        kept = distillation(student.logits, teacher.logits, batch)
        for ours, theirs in zip(
            self._evidence(self.student, student), self._evidence(self.teacher.network, teacher), strict=True
        ):
            kept = kept + distillation(ours, theirs.detach(), batch)
        return new_type_loss(student.logits, batch) + self.strength * 2 * kept

    def _evidence(self, network: Network, output: Output) -> tuple[Tensor, Tensor]:
        """Return the sums of the positive and of the negative products in each old label's logit."""
        rows = network.head[HEAD_WEIGHT][: self.old]
        total, size = output.features @ rows.T, output.features.abs() @ rows.abs().T
        return (total + size) / 2, (total - size) / 2
