"""Checks a plan against the site's charter and policy, and carries it out."""

from dataclasses import dataclass, field

import numpy as np

from finer.node import metrics
from finer.node.errors import Declined
from finer.node.privacy.budget import PendingCharge, dp_config
from finer.node.releases.gate import release_name
from finer.node.remote.model_cache import ModelCache
from finer.node.rounds.availability import check_may_train, check_repeats
from finer.node.rounds.plan_limits import checked_layout, held_plan
from finer.node.rounds.private_update import PrivateRound
from finer.node.rounds.replay import Replay
from finer.node.rounds.retention import Retention
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer_core.federation.coverage import Coverage
from finer_core.federation.narrow import narrowed
from finer_core.federation.plan import Plan, PollPlan, TrainPlan, decode_plan
from finer_core.federation.published import ModelCard
from finer_core.federation.quantiser import Quantiser, Vector
from finer_core.federation.site import Drift, Verdict, measure_drift, poll_vector, update_vector
from finer_core.learning.trainer import LocalTrainer
from finer_core.privacy.config import DpConfig
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, grow

# An update with fewer non-zero values than this leaves the other sites' updates bare in the total.
_LEAST_NON_ZERO = 0.1


@dataclass(frozen=True)
class Contribution:
    """A site's unmasked vector for one secure sum, and the state that it was made from."""

    plan: Plan
    plan_bytes: bytes
    revision: int  # of the examples that the vector comes from
    withdrawals: int  # of notes, before those examples were read
    dp: DpConfig | None
    vector: Vector = field(repr=False)
    cost: PendingCharge | None = None  # already in the ledger
    types: tuple[str, ...] = ()  # of the model that an update trained
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(eq=False, repr=False)
class PlanExecutor:
    """Turns the aggregator's plan into this site's poll answers or model update."""

    _home: NodeDirectory
    _base: BaseCheckpoint
    _models: ModelCache
    _trainer: LocalTrainer
    _retention: Retention
    _replay: Replay
    _private: PrivateRound

    def prepare(self, plan_bytes: bytes, *, round: int) -> Contribution:
        """Check a plan, then poll or train as it asks. Raises Declined if the site will not follow it."""
        plan = decode_plan(plan_bytes)
        names = plan.catalogue if isinstance(plan, PollPlan) else plan.new_types
        if (
            plan.round != round
            or len(set(names)) < len(names)
            or not set(names) <= set(self._home.charter.types)
        ):
            raise Declined("bad_plan", "the plan is for another round, or names a type outside the charter.")
        card = self._models.card_of(plan.model)
        dp, withdrawals = dp_config(self._home), self._home.examples.withdrawals()
        revision, cost, types = self._home.examples.revision(), None, card.types
        if isinstance(plan, TrainPlan):
            vector, coverage, cost = self._train(plan, card, revision, dp)
            types += plan.new_types
        else:
            vector = self._private.poll(plan) if dp else self._poll(plan, card)
            coverage = Coverage.of_poll(vector, plan.catalogue)
        return Contribution(plan, plan_bytes, revision, withdrawals, dp, vector, cost, types, coverage)

    def _poll(self, plan: PollPlan, card: ModelCard) -> Vector:
        learned = self._home.journal.updates.learned_revision()
        unseen = self._home.examples.training(after=learned)
        drift = Drift(0.0, vote=False)
        if unseen and (earlier := self._home.examples.holdout(upto=learned)):
            drift = measure_drift(self._trainer, self._models.load(card), earlier=earlier, unseen=unseen)
            logs.info("entropy measured", round=plan.round, rise=round(drift.rise, 3), vote=drift.vote)
        metrics.ENTROPY_RISE.set(drift.rise)
        metrics.ENTROPY_VOTE.set(drift.vote)
        verdict = None
        if report := self._home.journal.gate.report(release_name(card.ref)):
            verdict = Verdict(report.vote, {check.type: check.counts for check in report.checks})
        if self._home.settings.policy.withhold_scores:
            drift, verdict = Drift(0.0, vote=False), None
        covers = self._home.type_names.in_use(self._home.examples.covered_types())
        return poll_vector(plan, covers=covers, has_new_examples=bool(unseen), drift=drift, verdict=verdict)

    def _train(
        self, plan: TrainPlan, card: ModelCard, revision: int, dp: DpConfig | None
    ) -> tuple[Vector, Coverage, PendingCharge | None]:
        """Train for a plan. Under a budget, no refusal here depends on the notes."""
        self._check(plan, card, dp)
        teacher_card = self._models.card_of(plan.task.teacher) if plan.task.teacher else None
        taught = frozenset(teacher_card.trained_types if teacher_card else ())
        documents = self._retention.documents(plan.task.number, taught=taught, upto=revision)
        if not dp and not documents:
            raise Declined("no_examples", "this site has no examples for the task, and sits it out.")
        if not dp:
            documents = self._retention.sample(documents, taught=taught, upto=revision)
        parent = self._models.load(card)
        teacher = self._models.load(teacher_card) if teacher_card else None
        start, cost = grow(parent, plan.new_types), None
        layout = checked_layout(self._home, self._base, start, teacher)
        self._home.journal.updates.record_training(plan.round, layout=layout)
        plan = held_plan(self._home, plan, () if dp else documents, self._base.windower(plan.recipe.windows))
        if dp:
            vector, cost = self._private.update(
                plan, dp, documents, revision=revision, parent=parent, teacher=teacher
            )
        else:
            vector = self._plain_update(plan, documents, parent, teacher)
        return vector, Coverage.of_update(vector, start, plan.quantiser), cost

    def _plain_update(
        self, plan: TrainPlan, documents: list[Document], parent: Model, teacher: Model | None
    ) -> Vector:
        logs.info("training", round=plan.round, task=plan.task.number, documents=len(documents))
        reviewing = plan.recipe.method == "fsl-review"
        return update_vector(
            plan,
            self._trainer,
            documents,
            site=self._home.identity.name,
            parent=parent,
            teacher=teacher,
            generators=self._replay.generators(plan.task.number) if reviewing else (),
            max_weight=self._home.settings.policy.max_weight,
            check=_check_not_empty,
        )

    def _check(self, plan: TrainPlan, card: ModelCard, dp: DpConfig | None) -> None:
        goes_on = plan.task == card.task and not plan.new_types
        opens = plan.task.number == card.task.number + 1 and not set(plan.new_types) & set(card.types)
        if not (goes_on or opens):
            raise Declined("bad_plan", "the plan neither continues its model's task nor opens the next.")
        quantiser, listed = plan.quantiser, len(self._home.charter.sites)
        needed = Quantiser(sites=min(quantiser.sites, listed), max_weight=quantiser.max_weight)
        if quantiser.narrow_clip:
            if dp:
                raise Declined("bad_plan", "the plan asks for a 16-bit sum, and this site has a budget.")
            needed = narrowed(needed, plan.recipe, has_teacher=plan.task.teacher is not None)
        if quantiser != needed:
            raise Declined("bad_plan", "the plan's precision is not the one that this federation needs.")
        # Training is seeded by the round, and a parent's digest changes with a single sign of a zero.
        if self._home.journal.updates.has_sent(plan.round):
            raise Declined("replayed_round", f"this site has already sent its update for round {plan.round}.")
        if dp and self._home.journal.updates.has_trained(plan.round):
            raise Declined("replayed_round", f"this site has already trained for round {plan.round}.")
        check_repeats(self._home, plan.model)
        check_may_train(self._home)


def _check_not_empty(vector: Vector) -> None:
    if np.count_nonzero(vector) < _LEAST_NON_ZERO * len(vector):
        raise Declined(
            "empty_update",
            "this site's update is almost all zeros at the plan's precision, and would hide nobody. Add "
            "more notes, raise policy.max_weight, or ask the aggregator's operator to lower max_weight.",
        )
