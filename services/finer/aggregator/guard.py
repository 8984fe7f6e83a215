"""Keeps the federation on good models: acts on the sites' verdicts, and checks a model before it goes out."""

from finer.aggregator import metrics
from finer.aggregator.check_set import try_on_check_set
from finer.aggregator.rollback import good_models, is_usable
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime import logs
from finer_core.federation.coordinator import rollback_card
from finer_core.federation.poll import Tally
from finer_core.federation.published import ModelCard
from finer_core.federation.standing import GOOD, Standing, weigh
from finer_core.text.scoring import Scores
from finer_core.weights.model import Model

_FATES = {
    "outvoted": "stands, since one site cannot hold the others back for ever",
    "suspect": "is trained on, but will not be a teacher",
    "on_trial": "is on trial",
}


class ModelGuard:
    """The coordinator's Guard for one round. `remark` says in words what became of a refused model."""

    def __init__(self, home: AggregatorDirectory) -> None:
        self._home = home
        self._registry, self._polls = home.registry, home.polls
        self.remark = ""

    def review(self, latest: ModelCard, tally: Tally) -> Standing:
        """Record a poll's verdicts, and withdraw the model if it is refused."""
        metrics.show_tally(tally)
        standing, good = self._standing(latest, tally), None
        usable = (card for card in good_models(self._registry, latest) if is_usable(self._registry, card))
        if standing == "refused" and not (good := next(usable, None) or self._start(latest)):
            standing = "suspect"  # there is nothing to go back to
        self._polls.record(latest, tally, standing)
        if standing in GOOD:
            self._registry.accept(latest.ref)
        else:
            self._registry.unaccept(latest.ref)
        if standing in ("accepted", "unverified"):
            return standing
        f1 = f", hold-out F1 {Scores(tally.holdout).micro_f1:.1f}" if tally.holdout else ""
        votes = f"model {latest.ref.version} was refused ({tally.rejected} against, {tally.accepted} for{f1})"
        if good:
            self._registry.publish(card := rollback_card(good, latest), self._registry.load(good.ref))
            self._home.audit().append(
                "rolled_back", model=card.ref.version, restores=good.ref.version, by="verdicts"
            )
            metrics.REFUSALS.labels("sites").inc()
            self.remark = f"{votes}, so model {card.ref.version} restores model {good.ref.version}"
        else:
            self.remark = f"{votes}, and {_FATES[standing]}"
        logs.warning("model refused", model=latest.ref.version, standing=standing)
        return standing

    def check(self, card: ModelCard, model: Model) -> None:
        """Raise NotPublished if the model fails the steward's check set."""
        try_on_check_set(self._home, card, model)

    def _standing(self, latest: ModelCard, tally: Tally) -> Standing:
        # An acceptance is final, or a night on which only the objectors answer would undo it.
        if self._polls.is_verified(latest):
            return "accepted"
        good = next(iter(good_models(self._registry, latest)), None)
        poll = good and self._polls.about(good.ref.version)
        standing = weigh(
            tally,
            latest,
            self._home.settings.tasks,
            good=poll.holdout if poll else {} if good else None,
            refusals=self._polls.refusals_in_a_row(),
        )
        chosen_by_operator = latest.restores and "tasks_paused" in self._home.flags
        return "unverified" if chosen_by_operator and standing not in GOOD else standing

    def _start(self, latest: ModelCard) -> ModelCard | None:
        """Return model 0's card, with its weights made again if they were pruned. Only a first task may."""
        first = self._registry.card(0)
        if first is None or latest.task.teacher or first.ref.digest == latest.ref.digest:
            return None
        if not is_usable(self._registry, first) and (model := self._home.first_model_again(first.ref)):
            self._registry.restore_weights(first, model)
        return first if is_usable(self._registry, first) else None
