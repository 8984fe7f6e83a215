"""CFNER: Zheng et al. 2022, "Distilling Causal Effect from Miscellaneous Other-Class". No curriculum."""

from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from finer.simulate.baselines.logits import TeacherObjective
from finer_core.learning.batches import Batch
from finer_core.learning.objective import TrainingContext, cross_entropy, divergence, mean_over
from finer_core.text.labels import OUTSIDE

_NEIGHBOURS = 3
_CANDIDATES = 5000
_NONE = -1


class CfNer(TeacherObjective):
    """Averages a token's prediction with those of its nearest neighbours under the teacher."""

    def prepare(self, context: TrainingContext) -> None:
        """Find each marked or old-entity token's nearest neighbours of its kind, by teacher features."""
        self._examples = context.examples
        sizes = [len(example.positions) for example in context.examples]
        self._starts = np.array([0, *accumulate(sizes)])
        self._number = {example: n for n, example in enumerate(context.examples)}
        features = self.teacher.features(context.examples)
        marked = np.concatenate([example.labels for example in context.examples]) != OUTSIDE
        old_entity = (self.teacher.logits(features).argmax(1) != OUTSIDE).cpu().numpy() & ~marked
        self._neighbours = np.full((len(marked), _NEIGHBOURS), _NONE)
        for pool in (np.flatnonzero(marked), np.flatnonzero(old_entity)):
            found = nearest(features[self.student.hardware.put(pool)])
            self._neighbours[pool] = np.where(found == _NONE, _NONE, pool[found])

    def loss(self, batch: Batch) -> Tensor:
        """Return cross-entropy plus distillation, on the joint prediction where a token has neighbours."""
        around, joined = self._neighbour_logits(batch)
        log_probs, teacher = self.student.forward(batch).logits.log_softmax(1), self.teach(batch).logits

        def joint(labels: Tensor, neighbours: Tensor) -> Tensor:
            mean = (log_probs.exp()[:, : neighbours.shape[2]] + neighbours.softmax(2).mean(1)) / 2
            return cross_entropy((mean + 1e-10).log(), labels)

        new = torch.where(joined, joint(batch.labels, around), cross_entropy(log_probs, batch.labels))
        old = torch.where(
            joined,
            joint(teacher.argmax(1), around[:, :, : self.old]),
            divergence(teacher.softmax(1), log_probs),
        )
        kept = self.strength * 2 * self.old_to_new * mean_over(old, ~batch.annotated)
        return mean_over(new, batch.annotated) + kept

    @torch.no_grad()
    def _neighbour_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the student's logits at each token's neighbours, and which tokens have any."""
        numbers = [self._number[example] for example in batch.examples]
        neighbours = np.concatenate(
            [self._neighbours[self._starts[n] : self._starts[n + 1]] for n in numbers]
        )
        joined = neighbours[:, 0] != _NONE
        neighbours = np.maximum(neighbours, 0)
        needed, slot = np.unique(np.searchsorted(self._starts, neighbours, "right") - 1, return_inverse=True)
        sizes = np.diff(self._starts)[needed]
        moved = (np.cumsum(sizes) - sizes - self._starts[needed])[slot.reshape(neighbours.shape)]
        self.student.eval()
        logits = self.student.forward(self.student.collate([self._examples[n] for n in needed])).logits
        self.student.train()
        return logits[self.student.hardware.put(neighbours + moved)], self.student.hardware.put(joined)


def nearest(points: Tensor) -> NDArray[np.int64]:
    """Return the indices of each point's nearest others by angle, or -1s if there are too few.

    Only the first `_CANDIDATES` points are searched, and those that coincide with the point do not count.
    """
    if len(points) <= _NEIGHBOURS:
        return np.full((len(points), _NEIGHBOURS), _NONE)
    points, found = functional.normalize(points.double()), []
    for chunk in points.split(_CANDIDATES):
        cosines = chunk @ points[:_CANDIDATES].T
        best = cosines.masked_fill(cosines > 1 - 1e-9, -torch.inf).topk(_NEIGHBOURS)
        found.append(best.indices.masked_fill(best.values.isinf().any(1, keepdim=True), _NONE))
    return torch.cat(found).cpu().numpy()
