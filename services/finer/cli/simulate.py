"""`finer simulate`: run a federation in one process."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finer.cli.options import DEFAULT_ENCODER, Encoding, RecipeSettings, recipe_values
from finer.cli.output import say
from finer.simulate.scenario import HOSPITALS, Scenario
from finer_core.errors import FinerError
from finer_core.limits import MAX_SITES
from finer_core.privacy.config import DEFAULT_DELTA, DEFAULT_RECIPE, Budget, PrivateRecipe, Unit
from finer_core.records import refusing
from finer_core.weights.recipe import NEW_FEDERATION, Recipe, for_a_budget, for_an_encoder

if TYPE_CHECKING:
    from finer.simulate.results import Experiment, Result

app = typer.Typer()


def _scenario(name: str, flags: str = "") -> Any:
    field = Scenario.model_fields[name]
    return typer.Option(
        flags or f"--{name.replace('_', '-')}",
        help=field.description,
        show_default=not field.is_required() and field.default not in (False, ()) and str(field.default),
        rich_help_panel="Scenario",
    )


@app.command()
def simulate(
    context: typer.Context,
    train: Annotated[Path, typer.Option(help="The corpus to deal among the sites.")],
    test: Annotated[Path, typer.Option(help="The corpus to score on after each task.")],
    out: Annotated[Path, typer.Option(help="The folder for results. Use it again to resume or to compare.")],
    first: Annotated[int, _scenario("first")],
    step: Annotated[int, _scenario("step")],
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="NAME", help="A method, or 'all'; repeatable.", show_default="fsl"),
    ] = None,
    encoder: Annotated[str, typer.Option(help="The base model's name or folder.")] = DEFAULT_ENCODER,
    settings: RecipeSettings = None,
    strength: Annotated[float, typer.Option(min=0, help="Scales a baseline's distillation weights.")] = 1.0,
    device: Annotated[str, typer.Option(help="Where to run: auto, cuda or cpu.")] = "auto",
    order: Annotated[str | None, _scenario("order")] = None,
    rounds: Annotated[int | None, _scenario("rounds")] = None,
    sites: Annotated[int | None, _scenario("sites")] = None,
    joining: Annotated[int | None, _scenario("joining")] = None,
    sampled: Annotated[int | None, _scenario("sampled")] = None,
    coverage: Annotated[float | None, _scenario("coverage")] = None,
    partial_first: Annotated[bool, _scenario("partial_first")] = False,
    slicing: Annotated[str | None, _scenario("slicing")] = None,
    holding: Annotated[str | None, _scenario("holding")] = None,
    unequal: Annotated[bool | None, _scenario("unequal", flags="--unequal/--equal")] = None,
    keep_examples: Annotated[
        bool | None, _scenario("keep_examples", flags="--keep-examples/--delete-examples")
    ] = None,
    seed: Annotated[int | None, _scenario("seed")] = None,
    hospitals: Annotated[
        bool,
        typer.Option(
            "--hospitals",
            help="Default to five unequal sites with whole documents, uneven coverage, kept examples and "
            "a new aggregator's recipe.",
            rich_help_panel="Scenario",
        ),
    ] = False,
    unannotated: Annotated[
        Path | None, typer.Option(help="A corpus whose text the sites also hold, without its labels.")
    ] = None,
    epsilons: Annotated[
        list[float] | None,
        typer.Option(
            "--epsilon",
            help="Run again under this budget; repeatable. --set dp.NAME=VALUE sets the private recipe.",
            rich_help_panel="Privacy",
        ),
    ] = None,
    delta: Annotated[
        float, typer.Option(help="The budget's delta.", rich_help_panel="Privacy")
    ] = DEFAULT_DELTA,
    unit: Annotated[
        Unit, typer.Option(help="What the budget protects.", rich_help_panel="Privacy")
    ] = "patient",
    encoding: Encoding = None,
) -> None:
    """Simulate a federation in one process, and write result.json and report.html."""
    given = {name: value for name in Scenario.model_fields if (value := context.params[name]) is not None}
    given["order"] = [name.strip() for name in (order or "").split(",") if name.strip()]
    if not math.isfinite(strength):
        raise FinerError("--strength: give a finite number, such as 0.5 or 2.")
    private_names = [f"dp.{name}" for name in PrivateRecipe.model_fields if name != "rounds"]
    values = recipe_values(settings or [], also=private_names)
    private = {name.removeprefix("dp."): values.pop(name) for name in private_names if name in values}
    if not epsilons and (private or (delta, unit) != (DEFAULT_DELTA, "patient")):
        raise FinerError("--delta, --unit and --set dp.NAME describe a budget. Give its --epsilon.")
    if epsilons and set(methods or ()) - {"fsl"}:
        raise FinerError("--method: sites train only with fsl under a budget. Leave the option out.")
    with refusing("", ". See finer simulate --help."):
        given = _under_a_budget(given, unit) if epsilons else given
        if hospitals:
            given, values = HOSPITALS | given | {"partial_first": True}, NEW_FEDERATION | values
        scenario = Scenario(**given)
        recipe, _ = Recipe(**values), PrivateRecipe(**private)
        budgets = [Budget(epsilon=epsilon, delta=delta, unit=unit) for epsilon in epsilons or ()]

    from finer_core.corpus.reading import load_corpus

    training, testing = load_corpus(train, encoding), load_corpus(test, encoding)
    if training.types.isdisjoint(testing.types):
        raise FinerError(
            f"{test}: annotates none of the training corpus's types, so every score would be 0. "
            "Check both corpora with finer data check."
        )

    from finer.simulate.methods import METHODS, method_named
    from finer.simulate.progress import Progress
    from finer.simulate.report import write_report
    from finer.simulate.results import Experiment
    from finer.simulate.runs import Workspace, write_result
    from finer.simulate.units import by_unit
    from finer_core.weights.checkpoint import open_checkpoint

    names = list(METHODS if "all" in (methods or ()) else dict.fromkeys(methods or ["fsl"]))
    for name in names:
        method_named(name)
    base = open_checkpoint(encoder)
    recipe = for_an_encoder(recipe, width=base.hidden_size) if hospitals else recipe
    experiments = [Experiment(method=n, strength=strength, scenario=scenario, recipe=recipe) for n in names]
    if budgets:
        units = len(by_unit(training.documents, unit))
        words = sum(len(document.text.split()) for document in training.documents) // units
        say(f"{units:,} {unit}s, of {words:,} words on average, are dealt among {scenario.sites} sites.")
        experiments += [_private(experiments[0], budget, private) for budget in budgets]
    plain = (
        [note.annotated_for(frozenset()) for note in load_corpus(unannotated, encoding).documents]
        if unannotated
        else []
    )
    workspace = Workspace(out, base, training.documents, testing.documents, device, plain)
    results = []
    for experiment in experiments:
        with Progress() as progress:
            results.append(result := workspace.run(experiment, progress))
        write_result(out, results[0])
        write_report(out / "report.html", results[0], workspace.results())
        say(_summary(result, results[0]))
    say(f"Wrote {out / 'result.json'} and {out / 'report.html'}")


def _under_a_budget(given: dict[str, Any], unit: Unit) -> dict[str, Any]:
    """Return the scenario's settings as real sites have them: whole units, and every site in a round."""
    holding = f"{unit}s"
    if given.get("holding", holding) != holding:
        raise FinerError(f"--holding: a budget per {unit} needs whole {holding}. Leave the option out.")
    usual = {"rounds": DEFAULT_RECIPE.rounds, "joining": 0, "sampled": MAX_SITES, "holding": holding}
    return usual | given


def _private(plain: "Experiment", budget: Budget, settings: dict[str, Any]) -> "Experiment":
    """Return the same experiment under `budget`, with a new node's private recipe and adapters."""
    from finer.simulate.results import Privacy

    values = DEFAULT_RECIPE.model_dump() | {"rounds": plain.scenario.rounds} | settings
    recipe = for_a_budget(plain.recipe)
    return plain.model_copy(
        update={"recipe": recipe, "privacy": Privacy(budget=budget, recipe=PrivateRecipe(**values))}
    )


def _summary(result: "Result", plain: "Result") -> str:
    means = f"mean micro-F1 {result.mean_micro_f1:.1f}, mean macro-F1 {result.mean_macro_f1:.1f}"
    if not (privacy := result.experiment.privacy):
        return f"{result.experiment.method}: {means}"
    share = (
        f"; {result.mean_micro_f1 / plain.mean_micro_f1:.0%} of the micro-F1 without it"
        if plain.mean_micro_f1
        else ""
    )
    return f"{privacy.budget}: {means}{share}"
