"""Rolls back to an earlier model, by publishing it again under the next version."""

from finer.aggregator.storage.directory import AggregatorDirectory
from finer.aggregator.storage.model_registry import ModelRegistry
from finer_core.errors import FinerError
from finer_core.federation.coordinator import rollback_card
from finer_core.federation.published import ModelCard


def roll_back(home: AggregatorDirectory, version: int | None) -> ModelCard:
    """Publish an earlier model again, pause the opening of tasks, and return the new card.

    `version` None means the last good model. Safe while the aggregator runs.
    """
    if "restored" in home.flags:
        raise FinerError(
            "this folder was restored, and the sites have not yet said what was published after its backup. "
            "Start the aggregator, let a round check in, and try again."
        )
    registry = home.registry
    latest = registry.latest()
    target = _last_good(home, latest) if version is None else registry.card(version)
    kept = ", ".join(str(card.ref.version) for card in registry.kept() if card != latest) or "none"
    if target is None:
        wanted = "no earlier model that the sites accepted" if version is None else f"no model {version}"
        raise FinerError(f"there is {wanted}. Choose one with --to. Those kept: {kept}.")
    if target == latest:
        raise FinerError(f"model {version} is the newest already. Those kept: {kept}.")
    if not is_usable(registry, target):
        raise FinerError(
            f"the weights of model {target.ref.version}, or of its teacher, are pruned or damaged. Copy them "
            f"into {registry.weights_path(0).parent} from a backup, or choose another. Those kept: {kept}."
        )
    card = rollback_card(target, latest)
    registry.publish(card, registry.load(target.ref), pausing_tasks=True)
    home.audit().append("rolled_back", model=card.ref.version, restores=target.ref.version)
    return card


def resume_tasks(home: AggregatorDirectory) -> bool:
    """Let tasks open again after a rollback. Return False if they were not paused."""
    if paused := "tasks_paused" in home.flags:
        home.audit().append("tasks_resumed")
        home.flags.discard("tasks_paused")
    return paused


def is_usable(registry: ModelRegistry, card: ModelCard) -> bool:
    """Return whether the weights of a model and of its teacher are on disk and undamaged."""
    return all(registry.is_whole(ref) for ref in (card.ref, card.task.teacher) if ref)


def good_models(registry: ModelRegistry, latest: ModelCard) -> list[ModelCard]:
    """Return the kept models to which `latest` could go back, newest first."""
    return [
        card
        for card in registry.kept()
        if card.ref.digest != latest.ref.digest and not latest.withdraws(card.ref.version)
        if card.types and registry.is_accepted(card.ref.version)
    ]


def _last_good(home: AggregatorDirectory, latest: ModelCard) -> ModelCard | None:
    """Return the newest model that sites vouched for, unless that loses a type that a later good one has."""
    good = [card for card in good_models(home.registry, latest) if is_usable(home.registry, card)]
    vouched = (card for card in good if card.types == good[0].types and home.polls.is_verified(card))
    return next(vouched, good[0] if good else None)
