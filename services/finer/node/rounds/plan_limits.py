"""What a site makes of a plan's recipe and models, which an aggregator could craft to expose an update."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from finer.node.errors import Declined
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer_core.errors import FinerError
from finer_core.federation.plan import TrainPlan
from finer_core.federation.recipe_limits import with_steps
from finer_core.records import canonical, sha256_hex
from finer_core.text.spans import Document
from finer_core.text.windows import Windower
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint
from finer_core.weights.families import layer_of
from finer_core.weights.model import Model, initial_model, lora_rank
from finer_core.weights.recipe import Recipe


def held_plan(
    home: NodeDirectory, plan: TrainPlan, documents: Sequence[Document], windower: Windower
) -> TrainPlan:
    """Return the plan with its recipe held within `policy.recipe`, and to `policy.min_steps`."""
    policy = home.settings.policy
    recipe = policy.recipe.hold(plan.recipe)
    windows = (window for document in documents for window in windower.split(document.text))
    enough = policy.min_steps * recipe.batch_size
    recipe = with_steps(recipe, least=policy.min_steps, windows=sum(1 for _ in islice(windows, enough)))
    if used := {name: value for name, value in recipe if value != getattr(plan.recipe, name)}:
        logs.warning("plan held within this site's policy", round=plan.round, used=used)
        home.audit().append("plan_limited", round=plan.round, used=used)
    return plan.model_copy(update={"recipe": recipe})


def checked_layout(home: NodeDirectory, base: BaseCheckpoint, start: Model, teacher: Model | None) -> str:
    """Return the digest of the encoder tensors that `start` trains, by name and shape.

    Raises Declined unless that is the layout of this site's last update or, for its first, one that a recipe
    gives. A teacher must have the same layout, and `start`'s first types.
    """
    layout, last = _layout(start), home.journal.updates.last_layout()
    if layout != last:
        if last and home.settings.policy.fixed_layout:
            raise Declined(
                "bad_model",
                "the plan's model trains other tensors than this site's last update did. Tell the steward. "
                "If the federation has really started again, set policy.fixed_layout = false for one round.",
            )
        if layout != _nearest_layout(base, start):
            raise Declined(
                "bad_model", "the plan's model trains tensors that no recipe gives. Tell the steward."
            )
    taught = teacher.labels.types if teacher else ()
    if teacher and (_layout(teacher), taught) != (layout, start.labels.types[: len(taught)]):
        raise Declined("bad_model", "the plan's teacher is no earlier form of its model. Tell the steward.")
    return layout


def _layout(model: Model) -> str:
    shapes = {name: t.shape for name, t in model.tensors.items() if name not in (HEAD_WEIGHT, HEAD_BIAS)}
    return sha256_hex(canonical(shapes))


def _nearest_layout(base: BaseCheckpoint, model: Model) -> str | None:
    """Return the layout of the recipe with this model's lowest layer and rank, if there is such a recipe."""
    layers = [layer for name in model.tensors if (layer := layer_of(name)) is not None]
    with suppress(FinerError):
        recipe = Recipe(frozen_layers=min(layers, default=0), lora_rank=lora_rank(model))
        return _layout(initial_model(base, recipe))
    return None
