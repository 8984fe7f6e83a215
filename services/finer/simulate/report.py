"""report.html: one file with no script and nothing to fetch. It holds type names and counts, never text."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from finer.simulate.charts import confusion_matrix, heat_map, line_chart, swatch, wide_table
from finer.simulate.results import Result
from finer_core.files import write_atomic

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 66rem;
  margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: .2rem } h2 { font-size: 1.2rem; margin: 2rem 0 .3rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .2rem }
p { color: #4a525b; margin: .2rem 0 .8rem; overflow-wrap: anywhere }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .25rem .7rem; text-align: right } th { font-weight: 600; vertical-align: bottom }
th:first-child { text-align: left } th[scope=row] { font-weight: 400; white-space: nowrap }
.runs { width: 100% } .runs tr { border-bottom: 1px solid #dfe3e8 }
.heat td { border: 1px solid #eef0f3; text-align: center }
.confusion td, .confusion .turned { padding: .25rem; min-width: 1.9rem; font-size: 13px; text-align: center }
.turned span { writing-mode: vertical-rl; transform: rotate(180deg); white-space: nowrap; font-weight: 400 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 19rem), 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600 }
svg text { font-size: 14px; fill: #4a525b } .grid { stroke: #dfe3e8 }
.swatch { width: 28px; height: 8px; margin-right: .5rem } .key { display: inline-block; margin-right: 1.2rem }
details { border-top: 1px solid #dfe3e8; padding: .5rem 0 } summary { cursor: pointer; font-weight: 600 }
"""
_COLUMNS = (
    "Run",
    "Mean micro&#8209;F1",
    "Mean macro&#8209;F1",
    "Last micro&#8209;F1",
    "Last macro&#8209;F1",
    "First task's loss",
)


def write_report(path: Path, result: Result, others: Sequence[Result]) -> None:
    """Report `result`, beside those of `others` that added the same types in the same steps."""
    plan = [step.types for step in result.steps]
    beside = [other for other in others if other != result and [step.types for step in other.steps] == plan]
    runs = _named([result, *sorted(beside, key=lambda other: -other.mean_macro_f1)])
    counts = [len(types) for types in plan]
    charts = "".join(
        line_chart(
            title, {name: [getattr(s, field) for s in run.steps] for name, run in runs.items()}, counts
        )
        for title, field in (
            ("Micro-F1", "micro_f1"),
            ("Macro-F1", "macro_f1"),
            ("Micro-F1 of the first task's types", "first_task_micro_f1"),
        )
    )
    keys = "".join(f'<span class="key">{swatch(n)}{escape(name)}</span>' for n, name in enumerate(runs))
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>FINER simulation</title><style>{_STYLE}</style></head><body>
<h1>FINER simulation</h1>
<p>{counts[-1]} types, learned in {len(plan)} task{"s" * (len(plan) > 1)}. Scores are exact-span F1 from 0 to
100 on the whole test corpus, over the types seen so far. A mean is taken over the tasks.</p>
<h2>Methods side by side</h2>
<p>The first task's loss is the micro-F1 that its types lost between the first task and the last.</p>
{_comparison(runs)}
<h2>F1 by step</h2><p>{keys}</p><div class="charts">{charts}</div>
<h2>Each run</h2>
{"".join(_details(name, run, opened=run is result) for name, run in runs.items())}
</body></html>
"""
    write_atomic(path, page.encode())


def _settings(result: Result) -> dict[str, object]:
    experiment, privacy = result.experiment, result.experiment.privacy
    private = {f"dp.{key}": value for key, value in privacy.recipe} if privacy else {}
    return {
        "budget": privacy.budget if privacy else "none",
        **{
            key: value
            for key, value in (*experiment.scenario, *experiment.recipe)
            if key not in ("order", "method")
        },
        "unannotated": result.sources.unannotated[:8] or "none",
        "strength": experiment.strength,
        "encoder": result.sources.encoder[:8],
        "train": result.sources.train[:8],
        "release": result.sources.release,
        **private,
    }


def _named(results: Sequence[Result]) -> dict[str, Result]:
    """Name each run by its method and the settings in which it differs from the first."""
    first = _settings(results[0])
    named: dict[str, Result] = {}
    for result in results:
        method = result.experiment.method
        changed = [
            f"{key} {value}" for key, value in _settings(result).items() if value != first.get(key, value)
        ]
        named.setdefault(f"{method} ({', '.join(changed)})" if changed else method, result)
    return named


def _comparison(runs: Mapping[str, Result]) -> str:
    rows = []
    for number, (name, run) in enumerate(runs.items()):
        last = run.steps[-1]
        figures = (run.mean_micro_f1, run.mean_macro_f1, last.micro_f1, last.macro_f1, run.first_task_loss)
        cells = "".join(f"<td>{figure:z.1f}</td>" for figure in figures)
        rows.append(f'<tr><th scope="row">{swatch(number)}{escape(name)}</th>{cells}</tr>')
    return wide_table("".join(f"<th>{column}</th>" for column in _COLUMNS), rows, "runs")


def _details(name: str, run: Result, *, opened: bool) -> str:
    settings = ", ".join(f"{key} {value}" for key, value in _settings(run).items())
    return f"""<details{" open" * opened}><summary>{escape(name)}</summary>
<h3>F1 by type, and forgetting</h3>
<p>Forgetting is a type's best F1 before the last task, less its F1 after it. Below zero, the type gained.</p>
{heat_map(run)}
<h3>Confusion after the last task</h3>
<p>Spans are matched by their exact offsets, so a wrong boundary counts once as missed and once as not
annotated.</p>
{confusion_matrix(run.steps[-1])}
<h3>Settings</h3><p>{escape(settings)}</p></details>"""
