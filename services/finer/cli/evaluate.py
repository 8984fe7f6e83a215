"""finer evaluate"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from finer.runtime.failures import printable
from finer_core.errors import FinerError
from finer_core.inference.options import EngineOptions
from finer_core.records import explain
from finer_core.text.decode import Entity
from finer_core.text.scoring import Counts, Scores, missed, score
from finer_core.text.spans import Document

app = typer.Typer()

_BLOCK = 23  # the width of one model's three columns


@dataclass(frozen=True)
class _Evaluation:
    version: str
    types: frozenset[str]
    tagged: Sequence[tuple[Document, Sequence[Entity]]]
    scores: Scores


@app.command()
def evaluate(
    path: Annotated[Path, typer.Argument(help="An annotated corpus: a file, a folder or an archive.")],
    models: Annotated[
        list[str],
        typer.Option(
            "--model", help="A release, a release store or a Hugging Face token classifier. One or two."
        ),
    ],
    types: Annotated[
        list[str] | None, typer.Option("--type", help="Only this type; may be repeated.")
    ] = None,
    show_missed: Annotated[
        bool, typer.Option("--missed", help="List the spans that each model missed, with their text.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    device: Annotated[str, typer.Option(help="auto, cuda or cpu.")] = "auto",
    precision: Annotated[str, typer.Option(help="auto, fp32, fp16 or int8, as for finer serve.")] = "auto",
) -> None:
    """Score one or two models on a corpus: precision, recall and F1 by type, on exact spans."""
    if len(models) > 2:
        raise FinerError("--model: give it once, or twice to compare.")
    try:
        options = EngineOptions.model_validate({"device": device, "precision": precision})
    except ValidationError as error:
        raise FinerError(f"{explain(error)}. See finer evaluate --help.") from None

    from finer_core.corpus.reading import read_corpus

    corpus = read_corpus(path)
    if unknown := set(types or ()) - corpus.types:
        raise FinerError(f"--type: {path} has no type {min(unknown)!r}. It has {_listed(corpus.types)}.")
    wanted = frozenset(types or corpus.types)
    documents = [document.annotated_for(wanted) for document in corpus.documents]
    evaluations = [_evaluate(model, documents, wanted, options) for model in models]
    if as_json:
        print(json.dumps({"models": [_record(e, show_missed=show_missed) for e in evaluations]}, indent=1))
        return
    lines = _table(evaluations)
    for evaluation in evaluations if show_missed else ():
        lines += ["", f"Missed by {evaluation.version} (position in the corpus, id, offsets, type, text):"]
        lines += [
            f"{m['position']}  {m['id']}  {m['start']}-{m['end']}  {m['type']}  {m['text']}"
            for m in _missed(evaluation)
        ]
    print("\n".join(printable(line).replace("\n", "\\n") for line in lines))


def _evaluate(
    model: str, documents: Sequence[Document], wanted: frozenset[str], options: EngineOptions
) -> _Evaluation:
    from finer_core.export.resolve import resolve_release
    from finer_core.inference.loading import load_engine

    release = resolve_release(model)
    known = frozenset(release.types)
    if known.isdisjoint(wanted):
        raise FinerError(
            f"{model}: tags {_listed(known)}, and none of {_listed(wanted)}. Names must match exactly: "
            "choose another model, or rename the corpus's types."
        )
    found = load_engine(release, options).tag([document.text for document in documents])
    tagged = list(zip(documents, found, strict=True))
    return _Evaluation(release.version, known, tagged, score(tagged))


def _table(evaluations: Sequence[_Evaluation]) -> list[str]:
    """A type that a model lacks shows as a dash, and its spans count as missed in the overall totals."""
    per_type = evaluations[0].scores.per_type
    shared = frozenset(per_type).intersection(*(e.types for e in evaluations))
    rows: list[tuple[str, object, list[tuple[float | None, ...]]]] = []
    for name, counts in per_type.items():
        cells = [_figures(e.scores.per_type[name]) if name in e.types else (None,) * 3 for e in evaluations]
        rows.append((name, counts.support, cells))
    totals = {"": frozenset(per_type)} | (
        {", shared types": shared} if 0 < len(shared) < len(per_type) else {}
    )
    for suffix, names in totals.items():
        scores = [e.scores.only(names) for e in evaluations]
        rows.append((f"micro{suffix}", scores[0].micro.support, [_figures(s.micro) for s in scores]))
        rows.append((f"macro{suffix}", "", [(None, None, s.macro_f1) for s in scores]))

    width, two = max(len(name) for name, _, _ in rows) + 1, len(evaluations) == 2
    lines = [f"{letter}: {e.version}" for letter, e in zip("AB", evaluations, strict=False)]
    lines += ["", " " * (width + 7) + "".join(f"{x:>{_BLOCK - 7}}{'':7}" for x in "AB" * two).rstrip()][
        : 1 + two
    ]
    lines.append(
        f"{'type':{width}}{'spans':>7}" + "    prec. recall     F1" * len(evaluations) + "   B - A" * two
    )
    for number, (name, support, cells) in enumerate(rows):
        line = f"{name:{width}}{support:>7}"
        line += "".join(
            "  " + "".join(f"{'-':>7}" if f is None else f"{f:7.1f}" for f in cell) for cell in cells
        )
        before, after = cells[0][2], cells[-1][2]
        if two and before is not None and after is not None:
            line += f"{after - before:+8.1f}"
        lines += [""] * (number == len(per_type)) + [line]
    return lines


def _figures(counts: Counts) -> tuple[float | None, ...]:
    return counts.precision, counts.recall, counts.f1


def _record(evaluation: _Evaluation, *, show_missed: bool) -> dict[str, object]:
    def described(counts: Counts) -> dict[str, float]:
        ratios = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
        return asdict(counts) | {name: round(ratio, 2) for name, ratio in ratios.items()}

    scores = evaluation.scores
    record: dict[str, object] = {
        "model_version": evaluation.version,
        "micro": described(scores.micro),
        "macro_f1": round(scores.macro_f1, 2),
        "per_type": {name: described(counts) for name, counts in scores.per_type.items()},
        "types_lacking": sorted(set(scores.per_type) - evaluation.types),
    }
    return record | {"missed": _missed(evaluation)} if show_missed else record


def _missed(evaluation: _Evaluation) -> list[dict[str, Any]]:
    return [
        {
            "position": position,
            "id": document.id,
            **asdict(span),
            "text": document.text[span.start : span.end],
        }
        for position, (document, entities) in enumerate(evaluation.tagged, 1)
        for span in missed(document, entities)
        if span.type in evaluation.types
    ]


def _listed(types: frozenset[str]) -> str:
    return ", ".join(sorted(types)) or "no type"
