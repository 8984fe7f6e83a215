"""The runs of docs/benchmarks-learning.md. A run's name is its protocol, its method and any changes."""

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
_COMMONEST = ("Gene_or_gene_product", "Cell", "Cancer", "Simple_chemical")
_CENTRAL = {"first": 1, "step": 1, "sites": 1, "rounds": 1, "slicing": "mentions", "review_sentences": 500}
_PROTOCOLS: dict[str, dict[str, object]] = {
    "pg2": {"first": 8, "step": 2},
    "pg1": {"first": 8, "step": 1},
    "meddocan": {"first": 8, "step": 2},
    "commonest-first": _CENTRAL | {"order": _COMMONEST},
    "commonest-last": _CENTRAL | {"order": _COMMONEST[::-1]},
}
REVIEW_ORDERS = ("commonest-first", "commonest-last")
_FULL_RATE = "later_rate_scale=1"
REVIEW_METHODS = (
    f"extendner {_FULL_RATE}",
    f"learn-review {_FULL_RATE}",
    f"learn-review {_FULL_RATE} strength=8",
    # With one generated sentence, a review is a second pass over the real ones: its control.
    f"learn-review {_FULL_RATE} strength=8 review_sentences=1",
    "fsl",
    "fsl-review",
    "fsl-review review_sentences=1",
)
_BEST_BASELINES = ("extendner", f"dld {_FULL_RATE}", f"lucir {_FULL_RATE}")
_AT_BOTH_RATES = (
    "fsl",
    "fsl-paper",
    "learn-review",
    "finetune",
    "self-training",
    "extendner",
    "dld",
    "lucir",
    "podnet",
    "cfner",
    "cpfd",
)

NAMES = (
    *(f"pg2 {method}" for method in METHODS if method != "joint"),
    *(f"pg2 {method} {_FULL_RATE}" for method in _AT_BOTH_RATES),
    "pg2 fsl later_rate_scale=0.4",
    *(f"pg2 {method} strength=4" for method in (f"extendner {_FULL_RATE}", *_BEST_BASELINES)),
    # `joint` starts afresh at each step, so one task of all types is its last step. On BioNLP13CG, twice the
    # epochs show it a sentence about as often as the sampled sites see one together.
    "pg2 joint first=16 epochs=2",
    "meddocan joint first=21",
    "pg2 fsl partial_first=true",
    *(f"pg2 {method} seed={seed}" for method in ("fsl", *_BEST_BASELINES) for seed in (1, 2)),
    "pg1 fsl",
    "pg1 fsl-paper",
    "meddocan fsl",
    "meddocan fsl slicing=random",
    "meddocan fsl-paper",
    *(f"meddocan {method} {_FULL_RATE}" for method in ("fsl", "fsl-paper")),
    *(f"{order} {method}" for order in REVIEW_ORDERS for method in REVIEW_METHODS),
)


@dataclass(frozen=True)
class Run:
    corpus: str
    experiment: Experiment

    @classmethod
    def named(cls, name: str, settings: Mapping[str, object]) -> "Run":
        """`settings` change the recipe, unless the name has its own."""
        protocol, method, *changes = name.split()
        fields = {"review_sentences": 100, **settings, **_PROTOCOLS[protocol]}
        fields |= dict(change.split("=", 1) for change in changes)
        scenario = {field: fields.pop(field) for field in Scenario.model_fields if field in fields}
        experiment = {
            "method": method,
            "strength": fields.pop("strength", 1),
            "scenario": Scenario.model_validate(scenario),
            "recipe": Recipe.model_validate(fields),
        }
        return cls(
            "meddocan" if protocol == "meddocan" else "bionlp13cg", Experiment.model_validate(experiment)
        )
