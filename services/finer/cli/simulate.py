"""`finer simulate`: run a federation in one process."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from finer.cli.options import Encoding
from finer.cli.output import say
from finer.simulate.scenario import Scenario
from finer_core.errors import FinerError
from finer_core.records import refusing
from finer_core.weights.recipe import Recipe

app = typer.Typer()


def _scenario(name: str) -> Any:
    field = Scenario.model_fields[name]
    return typer.Option(
        f"--{name.replace('_', '-')}",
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
    encoder: Annotated[
        str, typer.Option(help="The base model's name or folder.")
    ] = "google-bert/bert-base-cased",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="A setting of the training recipe, such as epochs=3, lora_rank=8 or keep_head=true.",
        ),
    ] = None,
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
    seed: Annotated[int | None, _scenario("seed")] = None,
    encoding: Encoding = None,
) -> None:
    """Simulate a federation in one process, and write result.json and report.html."""
    given = {name: value for name in Scenario.model_fields if (value := context.params[name]) is not None}
    given["order"] = [name.strip() for name in (order or "").split(",") if name.strip()]
    if not math.isfinite(strength):
        raise FinerError("--strength: give a finite number, such as 0.5 or 2.")
    with refusing("", ". See finer simulate --help."):
        scenario, recipe = Scenario(**given), Recipe(**_pairs(settings or []))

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
    from finer_core.weights.checkpoint import open_checkpoint

    names = list(METHODS if "all" in (methods or ()) else dict.fromkeys(methods or ["fsl"]))
    for name in names:
        method_named(name)
    experiments = [Experiment(method=n, strength=strength, scenario=scenario, recipe=recipe) for n in names]
    workspace = Workspace(out, open_checkpoint(encoder), training.documents, testing.documents, device)
    results = []
    for experiment in experiments:
        with Progress() as progress:
            results.append(result := workspace.run(experiment, progress))
        write_result(out, results[0])
        write_report(out / "report.html", results[0], workspace.results())
        means = f"mean micro-F1 {result.mean_micro_f1:.1f}, mean macro-F1 {result.mean_macro_f1:.1f}"
        say(f"{experiment.method}: {means}")
    say(f"Wrote {out / 'result.json'} and {out / 'report.html'}")


def _pairs(settings: list[str]) -> dict[str, Any]:
    known = [name for name in Recipe.model_fields if name != "method"]
    pairs = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or (name := name.strip().replace("-", "_")) not in known:
            raise FinerError(f"--set {setting}: give NAME=VALUE, where NAME is one of {', '.join(known)}.")
        pairs[name] = value.strip()
    return pairs
