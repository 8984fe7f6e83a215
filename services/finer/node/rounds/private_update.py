"""A site's poll answers and update under differential privacy."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from finer.node import metrics
from finer.node.errors import Declined
from finer.node.privacy.budget import BudgetTracker, PendingCharge
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer_core.federation.plan import PollPlan, TrainPlan
from finer_core.federation.private_site import private_update_vector
from finer_core.federation.quantiser import Vector
from finer_core.federation.site import Drift, poll_vector
from finer_core.privacy.config import DpConfig
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model

if TYPE_CHECKING:
    from finer_core.learning.private import PrivateTrainer


class PrivateRound:
    """Makes a site's vectors for the secure sums when it has a privacy budget."""

    def __init__(self, home: NodeDirectory, base: BaseCheckpoint) -> None:
        self._home = home
        self._base = base

    def poll(self, plan: PollPlan) -> Vector:
        """Answer a poll from what the operator declared when importing.

        The entropy vote, verdict and counts are withheld.
        """
        declared = self._home.examples.declared()
        imported = max(declared.values(), default=0) > self._home.journal.updates.learned_revision()
        covers = self._home.type_names.in_use(declared)
        return poll_vector(
            plan, covers=covers, has_new_examples=imported, drift=Drift(0.0, vote=False), verdict=None
        )

    def update(
        self,
        plan: TrainPlan,
        dp: DpConfig,
        documents: Sequence[Document],
        *,
        revision: int,
        parent: Model,
        teacher: Model | None,
    ) -> tuple[Vector, PendingCharge]:
        """Charge a round, train with noise on the units that have budget left, and return update and charge.

        The answer must not show how the notes fared. So the update is noise alone if no unit is left for the
        task, or if training fails on them. A plan for review trains without review.
        """
        cost, units = BudgetTracker(self._home, dp, upto=revision).cost(documents)
        self._charge(cost, round=plan.round)
        logs.info("training privately", round=plan.round, units=len(units), noise=round(cost.charge.noise, 3))

        def train_on(units: Sequence[Sequence[Document]], trainer: "PrivateTrainer") -> Vector:
            return private_update_vector(
                plan,
                trainer,
                units,
                private=dp.recipe,
                mechanism=cost.charge.mechanism,
                declared=self._home.examples.declared(),
                parent=parent,
                teacher=teacher,
                max_weight=self._home.settings.policy.max_weight,
            )

        try:
            return train_on(units, self._trainer), cost
        except Declined:  # the site's own pause, hours or memory cap
            raise
        except Exception as error:
            metrics.FAILURES.labels("privacy").inc()
            logs.failure("private training failed, so the update is noise alone", error, round=plan.round)
            self._home.audit().append("private_training_failed", round=plan.round)
        vars(self).pop("_trainer", None)  # its networks may be in any state
        return train_on([], self._new_trainer("cpu")), cost  # the GPU may be full, or broken

    def _charge(self, cost: PendingCharge, *, round: int) -> None:
        self._home.ledger.charge(cost.charge, number=cost.number, units=cost.units)
        facts = cost.charge.model_dump(mode="json")
        self._home.audit().append("privacy_charged", round=round, number=cost.number, **facts)

    @cached_property
    def _trainer(self) -> "PrivateTrainer":
        return self._new_trainer(self._home.settings.learner.device)

    def _new_trainer(self, device: str) -> "PrivateTrainer":
        from finer_core.learning.private import PrivateTrainer  # a site without DP never loads Opacus

        return PrivateTrainer(self._base, device=device)
