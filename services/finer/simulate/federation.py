"""One method's federation, task by task."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from finer.simulate.baselines.cosine import CosineNetwork, with_cosine_head
from finer.simulate.consortium import InProcessConsortium, MemoryRegistry, Noise, Site
from finer.simulate.methods import method_named
from finer.simulate.partitioning import Stage, partition, sentences, site_name, task_types
from finer.simulate.results import Experiment, Step, score_step
from finer.simulate.units import deal
from finer_core.errors import FinerError
from finer_core.federation.bound import DEFAULT_BOUND, NO_BOUND
from finer_core.federation.coordinator import Rules, SumBits, first_card, run_round
from finer_core.federation.detector import TaskRules
from finer_core.federation.published import ModelCard
from finer_core.federation.sampling import DEFAULT_ROUND_WORDS
from finer_core.learning.network import Network
from finer_core.learning.tagging import tag
from finer_core.learning.trainer import LocalTrainer
from finer_core.privacy.config import DpConfig
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, initial_model


@dataclass(frozen=True)
class Published:
    """A model's card together with its weights."""

    card: ModelCard
    model: Model


class Federation:
    """A simulated federation that learns a partitioned corpus with one method.

    All sites share one trainer, and so one copy of the networks.
    """

    def __init__(
        self,
        experiment: Experiment,
        base: BaseCheckpoint,
        documents: Sequence[Document],
        *,
        device: str = "auto",
        unannotated: Sequence[Document] = (),
        sum_bits: SumBits = 32,
    ) -> None:
        self._method, self._scenario = method_named(experiment.method), experiment.scenario
        self._recipe = experiment.recipe.model_copy(
            update={"method": "fsl-review" if self._method.reviews else "fsl"}
        )
        model = initial_model(base, self._recipe)
        if self._method.cosine and model.labels.types:
            raise FinerError(f"--keep-head: {experiment.method} needs a cosine head. Leave the option out.")
        annotated = {span.type for document in documents for span in document.spans}
        # A public start's types are there to be learned better, so each is also a task's.
        relearned = annotated if base.is_public_start else set()
        self._inherited = tuple(name for name in model.labels.types if name not in relearned)
        self.tasks = task_types(self._scenario, annotated - set(self._inherited))
        if self._method.pooled and not self._method.as_dealt:
            self.stages = self._pooled(documents)
        else:
            self.stages = partition(documents, self.tasks, self._scenario)
        self._unannotated, self._sum_bits = unannotated, sum_bits
        if self._method.cosine:
            model = with_cosine_head(model, types=sum(map(len, self.tasks)), seed=self._scenario.seed)
        self.start = Published(first_card(model, federation="simulation", base=base.digest()), model)
        self.trainer = LocalTrainer(
            base,
            device=device,
            objective=partial(self._method.objective, strength=experiment.strength),
            network=self._network(),
        )
        self._generator = cache(self._make_generator)
        self._noise = None
        if privacy := experiment.privacy:
            from finer_core.learning.private import PrivateTrainer  # which loads Opacus

            noisy = PrivateTrainer(base, device=device, network=self._network())
            self._noise = Noise(noisy, DpConfig(privacy.budget, privacy.recipe))

    def learn(
        self, number: int, previous: Published, on_round: Callable[[], None] = lambda: None
    ) -> Published:
        """Run task `number`, counted from 0. The real detector opens it, from the sites' type votes."""
        start, holdings = self.start if self._method.pooled else previous, self._holdings(number)
        registry = MemoryRegistry(start.card, start.model)
        bounded = self._scenario.keep_examples and not self._method.pooled
        shares = deal(self._unannotated, len(holdings), self._scenario)
        sites = {
            name: Site(
                self.trainer,
                held,
                unseen=held,
                generators=partial(self._generators, name, number),
                noise=self._noise,
                unannotated=unannotated,
                max_round_words=DEFAULT_ROUND_WORDS if bounded else 0,
            )
            for (name, held), unannotated in zip(holdings.items(), shares, strict=True)
        }
        consortium = InProcessConsortium(registry, sites, self._choose)
        rounds = self._scenario.rounds
        rules = Rules(
            catalogue=(*self._inherited, *(name for types in self.tasks for name in types)),
            min_sites_per_type=1,
            tasks=TaskRules(min_rounds=rounds, max_rounds=rounds),
            recipe=self._recipe,
            seed=self._scenario.seed,
            bound=DEFAULT_BOUND if self._noise else NO_BOUND,
            sum_bits=32 if self._noise else self._sum_bits,
        )
        for _ in range(rounds):
            run_round(registry.latest().round + 1, consortium, registry, rules)
            on_round()
        return Published(registry.latest(), registry.load(registry.latest().ref))

    def score(self, number: int, model: Model, test: Sequence[Document]) -> Step:
        """Score `model` on `test`, over the types up to task `number`, counted from 0."""
        found = tag(self.trainer.network(model), self.trainer.windower(model.windows), test)
        return score_step(test, found, [(*self._inherited, *self.tasks[0]), *self.tasks[1 : number + 1]])

    def _network(self) -> type[Network]:
        return CosineNetwork if self._method.cosine else Network

    def _holdings(self, number: int) -> dict[str, list[Document]]:
        """Return what each site has during a task. A private site's earlier units have spent their budget."""
        kept = self._scenario.keep_examples and not (self._method.pooled or self._noise)
        holdings: dict[str, list[Document]] = defaultdict(list)
        for stage in self.stages[0 if kept or self._method.as_dealt else number : number + 1]:
            for name, held in stage.holdings.items():
                holdings[site_name(0) if self._method.as_dealt else name] += held
        return holdings

    def _pooled(self, documents: Sequence[Document]) -> list[Stage]:
        whole = self._recipe.windows == "context"
        pool = (
            documents if whole else [sentence for document in documents for sentence in sentences(document)]
        )
        stages, seen = [], frozenset(self._inherited)
        for types in self.tasks:
            seen |= set(types)
            stages.append(Stage(types, {site_name(0): [sentence.annotated_for(seen) for sentence in pool]}))
        return stages

    def _choose(self, round: int, sites: tuple[str, ...]) -> Sequence[str]:
        if self._method.alone:
            return sites[:1]
        rng = random.Random(f"{self._scenario.seed} {round}")
        return rng.sample(sites, min(self._scenario.sampled, len(sites)))

    def _generators(self, site: str, number: int) -> list[bytes]:
        attended = [n for n in range(number) if site in self.stages[n].holdings]
        return [self._generator(site, n) for n in attended] if self._method.reviews else []

    def _make_generator(self, site: str, number: int) -> bytes:
        """Train the generator that the site would have made when the task closed.

        It is made only if the site is sampled later.
        """
        return self.trainer.make_generator(self.stages[number].holdings[site], seed=self._scenario.seed)
