"""Sites and published models in memory, behind the protocols that the coordinator drives."""

import hashlib
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from finer.simulate.units import by_unit
from finer_core.federation.coordinator import Registry, Total
from finer_core.federation.features import FEATURES
from finer_core.federation.narrow import Steps
from finer_core.federation.plan import Plan, PollPlan, TrainPlan
from finer_core.federation.private_site import NoisyTrainer, private_update_vector
from finer_core.federation.published import ModelCard, ModelRef
from finer_core.federation.quantiser import Vector
from finer_core.federation.sampling import round_notes
from finer_core.federation.site import Trainer, measure_drift, poll_vector, update_vector
from finer_core.privacy.accounting import Mechanism, allowance
from finer_core.privacy.config import DpConfig
from finer_core.text.spans import Document
from finer_core.weights.model import Model


@dataclass(frozen=True)
class Site:
    """A simulated site's trainer and notes.

    `earlier` and `unseen` are what its entropy vote compares; without them it votes no.
    """

    trainer: Trainer
    documents: Sequence[Document]
    earlier: Sequence[Document] = ()
    unseen: Sequence[Document] = ()
    generators: Callable[[], Sequence[bytes]] = tuple
    noise: "Noise | None" = None
    unannotated: Sequence[Document] = ()
    max_round_words: int = 0


@dataclass(frozen=True)
class Noise:
    """How a simulated site trains under a privacy budget, which each of its units spends in one task."""

    trainer: NoisyTrainer
    dp: DpConfig

    @property
    def mechanism(self) -> Mechanism:
        """Each round's noise, sampling rate and steps, as a node with an empty ledger chooses them."""
        return allowance((), budget=self.dp.budget, recipe=self.dp.recipe).mechanism


class MemoryRegistry:
    """The coordinator's Registry in memory. It keeps only the models that a later round can ask for."""

    def __init__(self, card: ModelCard, model: Model) -> None:
        self._latest = self._accepted = card
        self._models = {card.ref: model}
        self._too_light = False

    def latest(self) -> ModelCard:
        """Return the newest model's card."""
        return self._latest

    def accepted(self) -> ModelCard:
        """Return the newest accepted model's card, or else the one that the registry started with."""
        return self._accepted

    def accept(self, ref: ModelRef) -> None:
        """Mark the newest model as accepted. Any other `ref` is ignored."""
        if ref == self._latest.ref:
            self._accepted = self._latest

    def load(self, ref: ModelRef) -> Model:
        """Return a model's weights. Raises KeyError if they are no longer kept."""
        return self._models[ref]

    def publish(self, card: ModelCard, model: Model, *, steps: Mapping[str, Steps] | None = None) -> None:
        """Add a model, and drop all others but its parent, its teacher and the accepted one."""
        needed = (self._accepted.ref, card.parent, card.task.teacher)
        self._models = {ref: kept for ref, kept in self._models.items() if ref in needed} | {card.ref: model}
        self._latest = card

    def too_light(self) -> bool:
        """Return whether the last update's sites weighed too little for a 16-bit sum."""
        return self._too_light

    def record_too_light(self, too_light: bool) -> None:
        """Record what `too_light` returns from now on."""
        self._too_light = too_light


def dither_key(plan: TrainPlan, site: str) -> bytes:
    """Return the key for a simulated site's 16-bit rounding, from the seed. A node's key is fresh."""
    return hashlib.sha256(f"dither {plan.seed} {plan.round} {site}".encode()).digest()


@dataclass
class InProcessConsortium:
    """Adds the vectors that the secure sum would, without masks. No site has a gate.

    All sites answer the poll; `choose` may pick those that train in a given round.
    """

    registry: Registry
    sites: Mapping[str, Site]
    choose: Callable[[int, tuple[str, ...]], Sequence[str]] | None = None

    def check_in(self, round: int) -> Mapping[str, frozenset[str]]:
        """Return the sites that have notes, each with every feature of this release."""
        return {name: FEATURES for name, site in self.sites.items() if site.documents}

    def sum(self, plan: Plan, sites: tuple[str, ...], *, length: int) -> Total:
        """Carry out `plan` at each site in turn, and add their vectors modulo 2**32."""
        if self.choose and not isinstance(plan, PollPlan):
            sites = tuple(self.choose(plan.round, sites))
        total = np.zeros(length, np.uint32)
        for name in sites:
            total += self._vector(plan, name)
        return Total(total, sites)

    def _vector(self, plan: Plan, name: str) -> Vector:
        site, model = self.sites[name], self.registry.load(plan.model)
        covers = frozenset[str]().union(*(document.types for document in site.documents))
        if isinstance(plan, PollPlan):
            return poll_vector(
                plan,
                covers=covers,
                has_new_examples=bool(site.unseen),
                drift=measure_drift(site.trainer, model, earlier=site.earlier, unseen=site.unseen),
                verdict=None,
            )
        teacher = self.registry.load(plan.task.teacher) if plan.task.teacher else None
        if site.noise:
            return private_update_vector(
                plan,
                site.noise.trainer,
                by_unit(site.documents, site.noise.dp.budget.unit),
                private=site.noise.dp.recipe,
                mechanism=site.noise.mechanism,
                declared=covers,
                parent=model,
                teacher=teacher,
            )
        rng = random.Random(f"{plan.seed} {plan.round} {name}")
        documents = round_notes(
            site.documents,
            rng.sample(site.unannotated, len(site.unannotated)),
            taught=frozenset(teacher.labels.types) - teacher.folded if teacher else (),
            max_words=site.max_round_words,
            seed=rng.getrandbits(64),
        )
        return update_vector(
            plan,
            site.trainer,
            documents,
            site=name,
            parent=model,
            teacher=teacher,
            generators=site.generators(),
            dither_key=dither_key(plan, name),
        )
