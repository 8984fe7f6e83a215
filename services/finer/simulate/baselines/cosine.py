"""LUCIR and PODNet, as Zheng et al. 2022 adapted them to tagging, and the cosine head that both need."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from finer.simulate.baselines.logits import TeacherObjective, new_type_loss
from finer_core.learning.batches import Batch
from finer_core.learning.network import NEVER, Network, Output
from finer_core.learning.objective import mean_over
from finer_core.text.labels import OUTSIDE
from finer_core.weights.checkpoint import HEAD_WEIGHT
from finer_core.weights.model import Model

ROWS, LOG_SCALE = "classifier.cosine_rows", "classifier.log_scale"
# The papers start from 1, which takes more steps to outgrow than a federation has.
_SCALE = 8.0


def with_cosine_head(model: Model, *, types: int, seed: int) -> Model:
    """Add random rows for every type to come, so that the round code grows the model as it does any other."""
    shape = (1 + 2 * types, model.tensors[HEAD_WEIGHT].shape[1])
    rows = np.random.default_rng(seed).normal(0, 0.05, shape).astype(np.float32)
    return replace(
        model, tensors={**model.tensors, ROWS: rows, LOG_SCALE: np.log([_SCALE], dtype=np.float32)}
    )


class CosineNetwork(Network):
    """A network whose head scores a label by the cosine between a token's features and the label's row."""

    def classify(self, features: Tensor) -> Tensor:
        """Return each token's scaled cosine logits, with every row trainable."""
        return cosine_logits(self, features, frozen=0)


def cosine_logits(network: Network, features: Tensor, *, frozen: int) -> Tensor:
    """Return a learned scale times the cosine with each row. The first `frozen` rows get no gradient."""
    rows = network.head[ROWS][: len(network.labels)]
    rows = torch.cat([rows[:frozen].detach(), rows[frozen:]])
    return network.head[LOG_SCALE].exp() * functional.normalize(features) @ functional.normalize(rows).T


class _KeepsFeatures(TeacherObjective):
    def feature_loss(self, student: Output, teacher: Output, batch: Batch) -> Tensor:
        """Return the cosine distance from the teacher's features on unmarked tokens, adaptively weighted."""
        turned = 1 - functional.cosine_similarity(student.features, teacher.features)
        return math.sqrt(self.old / self.new) * mean_over(turned, ~batch.annotated)


class Lucir(_KeepsFeatures):
    """Hou et al. 2019, "Learning a Unified Classifier Incrementally via Rebalancing"."""

    def loss(self, batch: Batch) -> Tensor:
        """Return the new types' cross-entropy, feature distillation and a margin of O over new labels."""
        student = self.student.forward(batch)
        logits = cosine_logits(self.student, student.features, frozen=self.old)
        rank = (0.5 - logits[:, OUTSIDE] + logits[:, self.old :].amax(1)).relu()
        kept = self.strength * 50 * self.feature_loss(student, self.teach(batch), batch)
        return new_type_loss(logits, batch) + kept + mean_over(rank, ~batch.annotated)


class PodNet(_KeepsFeatures):
    """Douillard et al. 2020, "PODNet: Pooled Outputs Distillation for Small-Tasks Incremental Learning"."""

    def loss(self, batch: Batch) -> Tensor:
        """Return the NCA loss on marked tokens, plus distillation of features and of pooled layer outputs."""
        student = self.student.forward(batch, levels=True)
        with torch.no_grad():
            teacher = self.teacher.network.forward(batch, levels=True)
        logits = cosine_logits(self.student, student.features, frozen=self.old)
        others = logits.scatter(1, batch.labels[:, None], NEVER).logsumexp(1)
        nca = (others - (logits.gather(1, batch.labels[:, None])[:, 0] - 0.6)).relu()
        pod = mean_over((_pooled(student) - _pooled(teacher)).abs().mean(0), ~batch.annotated)
        kept = self.feature_loss(student, teacher, batch) + pod
        return mean_over(nca, batch.annotated) + self.strength * kept


def _pooled(output: Output) -> Tensor:
    return functional.normalize(torch.stack(list(output.levels)), dim=2).sum(2)
