"""The coordinator's half of a round: poll, decide, have the sites train, publish."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from finer_core.errors import FinerError
from finer_core.federation.averaging import apply_update, update_length
from finer_core.federation.bound import NO_BOUND, UpdateBound
from finer_core.federation.detector import Decision, TaskRules, decide
from finer_core.federation.features import FEATURES, limited_to
from finer_core.federation.narrow import PLANNED_NOISE, Steps, narrowed, relative_noise
from finer_core.federation.plan import Plan, PollPlan, TrainPlan
from finer_core.federation.poll import Tally, decode_tally, poll_length
from finer_core.federation.published import ModelCard, ModelRef, Task, model_digest
from finer_core.federation.quantiser import Quantiser, Vector
from finer_core.federation.standing import Standing
from finer_core.weights.model import Model, grow
from finer_core.weights.recipe import Recipe

DEFAULT_MAX_WEIGHT = 200_000

SumBits = Literal[16, 32]


@dataclass(frozen=True)
class Total:
    """The result of a sum: the vector, modulo 2^32, and the sites whose inputs are in it."""

    vector: Vector
    sites: tuple[str, ...]


class Consortium(Protocol):
    """The coordinator's interface to the sites: check-in and sums."""

    def check_in(self, round: int) -> Mapping[str, frozenset[str]]:
        """Return the sites that have examples and take part, with the features of each."""

    def sum(self, plan: Plan, sites: tuple[str, ...], *, length: int) -> Total:
        """Have `sites` carry out `plan`, and sum the vectors of those that finish."""


class Registry(Protocol):
    """The store of published models and their cards."""

    def latest(self) -> ModelCard:
        """Return the card of the newest published model, accepted or not."""

    def accepted(self) -> ModelCard:
        """Return the card of the newest model that `accept` was called for, or else the first."""

    def accept(self, ref: ModelRef) -> None:
        """Record that a model is good, so that it may become a teacher."""

    def load(self, ref: ModelRef) -> Model:
        """Return the labels and tensors of a published model."""

    def publish(self, card: ModelCard, model: Model, *, steps: Mapping[str, Steps] | None = None) -> None:
        """Store a model with its card, and make it the latest. `steps` lead to it from its parent."""

    def too_light(self) -> bool:
        """Return whether the last update's sites weighed too little for a 16-bit sum. False before any."""

    def record_too_light(self, too_light: bool) -> None:
        """Record what `too_light` returns from now on."""


class Guard(Protocol):
    """What keeps a federation on good models. Without one, every model is good."""

    def review(self, latest: ModelCard, tally: Tally) -> Standing:
        """Accept the polled model, put it on trial, or refuse and withdraw it."""

    def check(self, card: ModelCard, model: Model) -> None:
        """Raise NotPublished unless this model may be published."""


@dataclass(frozen=True)
class Rules:
    """The settings for a round, from the charter and the coordinator. With `tasks_paused`, no task opens."""

    catalogue: tuple[str, ...]
    min_sites_per_type: int
    tasks: TaskRules
    recipe: Recipe
    max_weight: int = DEFAULT_MAX_WEIGHT
    seed: int = 0
    tasks_paused: bool = False
    bound: UpdateBound = NO_BOUND
    sum_bits: SumBits = 32


@dataclass(frozen=True)
class Outcome:
    """A round's poll totals, decision and new card. `published` is None if the round was idle."""

    tally: Tally
    decision: Decision
    published: ModelCard | None
    held_back_by: tuple[str, ...] = ()  # sites for whose sake the plan went without a feature
    withdrawn: bool = False  # the polled model, which a rollback has replaced


def first_card(model: Model, *, federation: str, base: str) -> ModelCard:
    """Return the card of model 0, from which the first task starts."""
    return ModelCard(
        federation=federation,
        base=base,
        ref=ModelRef(version=0, digest=model_digest(model)),
        parent=None,
        round=0,
        task=Task(number=0, cause="start"),
        task_rounds=0,
        types=model.labels.types,
        folded=tuple(sorted(model.folded)),
        contributors=0,
        windows=model.windows,
    )


def rollback_card(target: ModelCard, latest: ModelCard) -> ModelCard:
    """Return the card that follows `latest` with the weights, labels, task and teacher of `target`."""
    return target.model_copy(
        update={
            "ref": ModelRef(version=latest.ref.version + 1, digest=target.ref.digest),
            "parent": latest.ref,
            "round": latest.round,
            "restores": target.ref,
            "withdrawn": (*target.withdrawn, (target.ref.version + 1, latest.ref.version)),
        }
    )


def run_round(
    round: int, consortium: Consortium, registry: Registry, rules: Rules, guard: Guard | None = None
) -> Outcome:
    """Poll the sites and, if there is something to learn, have them train and publish the result."""
    features = consortium.check_in(round)

    def shared(cohort: Iterable[str]) -> frozenset[str]:
        return FEATURES.intersection(*(features[site] for site in cohort))

    latest = registry.latest()
    poll = limited_to(PollPlan(round=round, model=latest.ref, catalogue=rules.catalogue), shared(features))
    answers = consortium.sum(poll, tuple(features), length=poll_length(rules.catalogue))
    tally = decode_tally(answers.vector, rules.catalogue)
    if guard is None:
        registry.accept(latest.ref)
    if (standing := guard.review(latest, tally) if guard else "unverified") == "refused":
        return Outcome(tally, Decision(train=False), None, withdrawn=True)
    decision = decide(tally, latest, rules.tasks, min_sites_per_type=rules.min_sites_per_type)
    if decision.cause and rules.tasks_paused:
        decision = Decision(train=latest.task.number > 0 and latest.task_rounds < rules.tasks.max_rounds)
    elif standing == "on_trial" and latest.task.number and decision.cause != "types":
        decision = Decision(train=True)  # a trial is counted in its task's rounds, so the task goes on
    if not decision.train:
        return Outcome(tally, decision, None)

    task = latest.task
    if decision.cause:
        accepted = registry.accepted()
        teacher = accepted.ref if accepted.trained_types else None
        task = Task(number=task.number + 1, cause=decision.cause, teacher=teacher)
    quantiser = Quantiser(sites=len(answers.sites), max_weight=rules.max_weight)
    if rules.sum_bits == 16 and not registry.too_light():
        quantiser = narrowed(quantiser, rules.recipe, has_teacher=task.teacher is not None)
    wanted = TrainPlan(
        round=round,
        model=latest.ref,
        task=task,
        new_types=decision.new_types,
        recipe=rules.recipe,
        quantiser=quantiser,
        seed=rules.seed,
        bound=rules.bound,
    )
    plan = limited_to(wanted, shared(answers.sites))
    length = update_length(grow(registry.load(latest.ref), plan.new_types), plan.quantiser)
    card = publish_sum(plan, consortium.sum(plan, answers.sites, length=length), registry, rules.bound, guard)
    behind = tuple(site for site in answers.sites if limited_to(wanted, features[site]) != wanted)
    return Outcome(tally, decision, card, held_back_by=behind)


def publish_sum(
    plan: TrainPlan, total: Total, registry: Registry, bound: UpdateBound, guard: Guard | None
) -> ModelCard:
    """Publish the model that `total` leads to. It is also the last step of a round resumed after a crash."""
    parent = registry.latest()
    if parent.ref != plan.model:
        raise FinerError(f"the sum was dropped, since model {parent.ref.version} was published meanwhile.")
    start = replace(grow(registry.load(parent.ref), plan.new_types), windows=plan.recipe.windows)
    weight = max(int(total.vector[0]), 1)
    noise = relative_noise(plan.quantiser, weight=weight, contributors=len(total.sites))
    registry.record_too_light(noise > PLANNED_NOISE)
    model, steps = apply_update(
        start,
        total.vector,
        contributors=len(total.sites),
        quantiser=plan.quantiser,
        bound=bound,
        planned=plan.bound,
        head_average=plan.recipe.head_average,
    )
    card = ModelCard(
        federation=parent.federation,
        base=parent.base,
        ref=ModelRef(version=parent.ref.version + 1, digest=model_digest(model)),
        parent=parent.ref,
        round=plan.round,
        task=plan.task,
        task_rounds=parent.task_rounds + 1 if plan.task == parent.task else 1,
        types=model.labels.types,
        folded=tuple(sorted(model.folded)),
        contributors=len(total.sites),
        withdrawn=parent.withdrawn,
        windows=model.windows,
    )
    if guard:
        guard.check(card, model)
    registry.publish(card, model, steps=steps)
    return card
