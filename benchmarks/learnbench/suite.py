"""The runs of docs/benchmarks-learning.md."""

from collections.abc import Mapping
from dataclasses import dataclass

from finer.simulate.methods import METHODS
from finer.simulate.results import Experiment
from finer.simulate.scenario import Scenario
from finer_core.weights.recipe import Recipe

# Train, development and test files, under the folder of corpora.
CORPORA = {
    "bionlp13cg": ("bionlp13cg/train.tsv", "bionlp13cg/devel.tsv", "bionlp13cg/test.tsv"),
    "meddocan": ("meddocan/train.tar.gz", "meddocan/dev.tar.gz", "meddocan/test.tar.gz"),
}
COMMONEST = ("Gene_or_gene_product", "Cell", "Cancer", "Simple_chemical")
BEST_BASELINE = "extendner"


@dataclass(frozen=True)
class Run:
    table: str
    corpus: str
    experiment: Experiment
    variant: str = ""

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.table, self.experiment.method, self.variant)))


def runs(settings: Mapping[str, object]) -> list[Run]:
    """`settings` change the recipe of every run."""

    def run(table: str, method: str, variant: str = "", **changes: object) -> Run:
        own = {name: changes.pop(name) for name in Recipe.model_fields if name in changes}
        experiment = Experiment(
            method=method,
            scenario=Scenario.model_validate({"first": 8, "step": 2} | changes),
            recipe=Recipe.model_validate({"review_sentences": 100, **settings, **own}),
        )
        return Run(table, "meddocan" if table == "meddocan" else "bionlp13cg", experiment, variant)

    central = {"first": 1, "step": 1, "sites": 1, "rounds": 1, "slicing": "mentions", "review_sentences": 500}
    return [
        run("meddocan", "fsl"),
        run("meddocan", "fsl-paper"),
        # joint starts afresh at each step, so one task of all types is its last step.
        run("meddocan", "joint", "last step", first=21),
        run("pg2", "joint", "last step", first=16),
        *(run("pg2", method) for method in METHODS),
        run("pg2", "fsl", "uncovered rows frozen", freeze_uncovered=True),
        run("pg2", "fsl", "partial first", partial_first=True),
        *(
            run("pg2", method, f"seed {seed}", seed=seed)
            for seed in (1, 2)
            for method in ("fsl", BEST_BASELINE)
        ),
        *(run("pg1", method, step=1) for method in ("fsl", "fsl-paper", "joint")),
        *(
            run("review", method, variant, order=order, **central)
            for method in ("extendner", "learn-review", "fsl", "fsl-review")
            for variant, order in (("commonest first", COMMONEST), ("commonest last", COMMONEST[::-1]))
        ),
    ]
