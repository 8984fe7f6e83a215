"""Each method's loss on one sentence of three tokens, worked out by hand.

The labels are O, B-OLD, I-OLD, B-NEW, I-NEW. Token 0 is annotated B-NEW; tokens 1 and 2 are unmarked. The
teacher calls both B-OLD, but token 1 lies beside O's prototype, so PAP makes it O.
"""

from math import exp, log, sqrt

import numpy as np
import pytest
import torch

from finer.simulate.baselines.cfner import nearest
from finer.simulate.baselines.cosine import LOG_SCALE, ROWS
from finer.simulate.methods import METHODS
from finer_core.learning.batches import Example
from finer_core.learning.hardware import Hardware
from finer_core.learning.network import Network, Output
from finer_core.learning.objective import TrainingContext
from finer_core.learning.prototypes import Prototypes
from finer_core.learning.review import Review
from finer_core.learning.teacher import Teacher
from finer_core.text.labels import Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import Model
from finer_core.weights.recipe import Recipe

FEATURES = [[1, 0, 0], [1, 1, 0], [1, 0, 8]]
P = [[0.2, 0.1, 0.1, 0.5, 0.1], [0.6, 0.1, 0.1, 0.1, 0.1], [0.3, 0.4, 0.1, 0.1, 0.1]]
Q = [[0.8, 0.1, 0.1], [0.4, 0.5, 0.1], [0.2, 0.7, 0.1]]
WEIGHTS = {"pseudo_label_weight": 0.3, "prd_weight": 0.5, "kd_weight": 2}


def kl(targets, probabilities):
    return sum(t * log(t / p) for t, p in zip(targets, probabilities, strict=False) if t)


def normalised(values):
    return [value / sum(values) for value in values]


CE_NEW = -log(0.5)
KD = (kl(Q[1], P[1]) + kl(Q[2], P[2])) / 2


class Fixed(Network):
    """Token n has row n of `features`, and a head that turns those into `probabilities`."""

    def __init__(self, types, features, probabilities=None, *, folded=(), attention=0.0):
        torch.nn.Module.__init__(self)
        self.hardware, self.pad_id, self.labels = Hardware(torch.device("cpu")), 0, Labels(types)
        self.folded, self.attention = self.rows(self.labels, frozenset(folded)), attention
        self.table = torch.tensor(features, dtype=torch.float32)
        logits = torch.tensor(probabilities or [[1.0] * len(self.labels)] * len(features)).log()
        weight = (torch.linalg.pinv(self.table.double()) @ (logits.double() + 1)).T.float()
        bias = torch.zeros(len(self.labels), requires_grad=True)
        self.head = {HEAD_WEIGHT: weight.requires_grad_(), HEAD_BIAS: bias}
        self.model = Model(self.labels, {}, frozenset(folded))

    def forward(self, batch, **_):
        features = self.table[batch.input_ids.flatten()[batch.positions]]
        attention = torch.zeros(1, 2, 3, 3)
        attention[0, 0, 0, 0] = self.attention
        return Output(features, self.classify(features), [features], [attention])


def context(student=None, teacher=None, *, labels=(3, 0, 0), covers=("NEW",), first=False, **recipe):
    student = student or Fixed(("OLD", "NEW"), FEATURES, P)
    teacher = teacher or Fixed(("OLD",), FEATURES, Q)
    tokens = np.arange(len(labels))
    example = Example(tokens, tokens, np.array(labels), frozenset(covers))
    taught = None if first else Teacher(teacher, teacher.model, cache_bytes=0)
    return TrainingContext(student, taught, [example], Recipe(**WEIGHTS | recipe))


def loss(method, given=None, strength=1.0):
    given = given or context()
    value = METHODS[method].objective(given, strength).loss(given.student.collate(given.examples))
    return pytest.approx(value.item(), abs=1e-4)


def test_finetune_takes_unmarked_tokens_for_o():
    assert loss("finetune") == -(log(0.5) + log(0.6) + log(0.3)) / 3


@pytest.mark.parametrize("method", METHODS)
def test_with_full_coverage_every_first_task_is_cross_entropy(method):
    assert loss(method, context(first=True, covers=("OLD", "NEW"))) == -(log(0.5) + log(0.6) + log(0.3)) / 3


def test_self_training():
    assert loss("self-training") == CE_NEW - (log(0.1) + log(0.4)) / 2


def test_extendner_and_its_strength():
    assert loss("extendner") == CE_NEW + 2 * KD
    assert loss("extendner", strength=0.25) == CE_NEW + 0.5 * KD


def test_learn_review_distils_at_temperature_two():
    soft = [kl(normalised([sqrt(q) for q in Q[n]]), normalised([sqrt(p) for p in P[n]])) for n in (1, 2)]
    assert loss("learn-review") == CE_NEW + sum(soft) / 2


@pytest.mark.parametrize("method", ["learn-review", "fsl-review"])
def test_review_targets_give_the_teacher_what_the_new_labels_leave(method):
    given = context()
    generated = Example(np.array([1]), np.array([0]), np.array([0]), frozenset())
    review = Review(METHODS[method].objective(given, 1), given.student, given.teacher, [generated])
    target = [0.8 * 0.4, 0.8 * 0.5, 0.8 * 0.1, 0.1, 0.1]
    assert METHODS[method].reviews
    assert review.loss(given.student.collate([generated])).item() == pytest.approx(kl(target, P[1]), abs=1e-4)
    assert review.loss(given.student.collate(given.examples)).item() == loss(method)


def test_dld_also_distils_the_evidence_for_and_against():
    # With one-hot features a logit, log p + 1, is all evidence for its label if p > 1/e, else all against.
    one_hot = np.eye(3).tolist()
    given = context(Fixed(("OLD", "NEW"), one_hot, P), Fixed(("OLD",), one_hot, Q))
    parts = [
        kl(
            normalised([side(q, 1 / exp(1)) for q in Q[n]]),
            normalised([side(p, 1 / exp(1)) for p in P[n][:3]]),
        )
        for n in (1, 2)
        for side in (max, min)
    ]
    assert loss("dld", given) == CE_NEW + 2 * KD + 2 * sum(parts) / 2


NEW_TARGET = [0.4, 0.05, 0.05, 0.5]  # token 0's one-hot label with the teacher's slots, over their sum of 2
PAP_CE = -(log(0.5) + log(0.6) + log(0.4)) / 3


def test_fsl_paper():
    assert loss("fsl-paper") == PAP_CE + 0.5 * (kl(NEW_TARGET, P[0]) + kl(Q[2], P[2])) / 2 + 2 * KD


def test_fsl_without_prd():
    assert loss("fsl-no-prd") == PAP_CE + 2 * KD


def test_fsl_without_pap_takes_the_teachers_best_label():
    old = kl([0.3, 0.6, 0.1], [0.45, 0.25, 0.1])  # the means over tokens 1 and 2
    labelled = -(log(0.5) + log(0.1) + log(0.4)) / 3
    assert loss("fsl-no-pap") == labelled + 0.5 * (kl(NEW_TARGET, P[0]) + old) / 2 + 2 * KD


def test_fsl_without_pseudo_labels():
    assert loss("fsl-no-pl") == -(log(0.5) + log(0.6) + log(0.3)) / 3 + 0.5 * kl(NEW_TARGET, P[0]) + 2 * KD


@pytest.mark.parametrize("method", ["fsl", "local"])
def test_fsl(method):
    labelled = -(log(0.5) + 0.3 * log(0.6) + 0.3 * log(0.4)) / 3
    assert loss(method) == labelled + 0.5 * (-log(0.5) + kl(Q[2], P[2])) / 2 + 2 * KD


@pytest.mark.parametrize("method", ["fsl", "joint"])
def test_fsl_adds_an_uncovered_type_to_o_in_the_first_task(method):
    assert loss(method, context(first=True)) == -(log(0.5) + log(0.6 + 0.2) + log(0.3 + 0.5)) / 3


def test_fsl_rules_out_the_teachers_covered_types_and_merges_the_uncovered_new_one():
    # The teacher can then only say O, and the student's O takes in NEW. No token has an entity label.
    unmarked = -(log(0.2 + 0.6) + log(0.6 + 0.2) + log(0.3 + 0.2)) / 3
    assert loss("fsl", context(labels=(0, 0, 0), covers=("OLD",))) == (0.3 + 2) * unmarked


def test_fsl_reads_a_teachers_folded_type_as_o():
    given = context(teacher=Fixed(("OLD",), FEATURES, Q, folded=["OLD"]), prd_weight=0, pseudo_label_weight=0)
    assert loss("fsl", given) == -log(0.5) / 3 - 2 * (log(0.6 + 0.2) + log(0.3 + 0.5)) / 2


def test_a_prototype_is_the_mean_of_the_features_nearest_to_its_labels_mean():
    features, labels = torch.tensor([[0.0], [4.0], [5.0], [11.0], [7.0]]), torch.tensor([0, 0, 0, 0, 2])
    prototypes = Prototypes.of(features, labels, 3, nearest=2)
    assert prototypes.centres[prototypes.seen].tolist() == [[4.5], [7.0]]
    sure_of_the_unseen_label = torch.tensor([[0.0, 50.0, 0.0]])
    assert prototypes.pseudo_labels(torch.tensor([[6.0]]), sure_of_the_unseen_label).tolist() == [2]


def cosine_lesson():
    """At scale 2 the logits are (0, 0, 0, 2, -2), (2, 0, -2, 0, 0) and (0, 0, 0, 2, -2)."""
    student = Fixed(("OLD", "NEW"), [[0, 1, 0], [3, 0, 0], [0, 2, 0]])
    rows = [[5.0, 0, 0], [0, 0, 1], [-1, 0, 0], [0, 1, 0], [0, -1, 0]]
    student.head |= {ROWS: torch.tensor(rows, requires_grad=True), LOG_SCALE: torch.tensor([log(2)])}
    return context(student, Fixed(("OLD",), [[1, 0, 0], [3, 4, 0], [0, 1, 0]]))


TURNED = sqrt(3 / 2) * (0.4 + 0) / 2  # token 1's features have a cosine of 0.6 with the teacher's


def test_lucir_which_leaves_old_rows_alone():
    new = -log(exp(2) / (3 + exp(2) + exp(-2)))
    given = cosine_lesson()
    assert loss("lucir", given) == new + 50 * TURNED + (0 + 2.5) / 2
    METHODS["lucir"].objective(given, 1).loss(given.student.collate(given.examples)).backward()
    assert given.student.head[ROWS].grad.any(1).tolist()[:3] == [False] * 3


def test_podnet():
    given = cosine_lesson()
    given.student.head[LOG_SCALE] = torch.zeros(1)
    assert loss("podnet", given) == -(1 - 0.6) + log(3 + exp(-1)) + TURNED + (abs(1 - 1.4) + 0) / 2


def test_cfner_without_enough_neighbours_is_extendner():
    assert loss("cfner") == CE_NEW + 2 * sqrt(2 / 2) * KD


def test_cfner_averages_a_token_with_the_three_others_of_its_pool():
    one_hot = np.eye(9).tolist()
    student = Fixed(("OLD", "NEW"), one_hot, [P[0], P[1], P[1], P[1], P[2], P[1], P[1], P[1], P[1]])
    teacher = Fixed(("OLD",), one_hot, [Q[0]] * 4 + [Q[2]] * 4 + [Q[0]])
    new = -(log((0.5 + 0.1) / 2) + 3 * log((0.1 + (0.5 + 0.1 + 0.1) / 3) / 2)) / 4
    # Neighbours are cut to the old labels first: B-OLD then has 0.4 / 0.8 or 0.1 / 0.8.
    old = -(log((0.4 + 0.125) / 2) + 3 * log((0.1 + (0.5 + 0.125 + 0.125) / 3) / 2))
    given = context(student, teacher, labels=(3, 3, 3, 3, 0, 0, 0, 0, 0))
    assert loss("cfner", given) == new + 2 * (old + kl(Q[0], P[1])) / 5


def test_cfner_skips_neighbours_that_coincide_with_the_token():
    points = torch.tensor([[1.0, 0], [2, 0], [4, 1], [1, 1], [0, 1], [-1, 0]])
    assert nearest(points)[0].tolist() == [2, 3, 4]


def test_cpfd():
    # Of the two B-OLD guesses only token 2 has less than their median entropy. One attention weight is off
    # by 0.6, which the three poolings turn into 0.3 in 1 of 9 cells, and twice 0.2 in 1 of 6.
    balanced = (1 / 2) * (-log(0.5) - (0.5 + 1 / (1 + exp(-1))) * log(0.4)) / 2
    pooled = 0.3**2 / 9 + 2 * 0.2**2 / 6
    given = context(Fixed(("OLD", "NEW"), FEATURES, P, attention=0.6))
    assert loss("cpfd", given) == balanced + 2 * sqrt(2 / 2) * (KD + pooled)
