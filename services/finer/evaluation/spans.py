"""Scores of models' spans on an annotated corpus, as a table and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from finer.runtime.terminal import table
from finer_core.errors import FinerError
from finer_core.export.resolve import resolve_release
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.release.names import ReleaseNames
from finer_core.text.scoring import Counts, Scores, missed, score
from finer_core.text.spans import Document, Entity

if TYPE_CHECKING:
    from finer.node.storage.directory import NodeDirectory


@dataclass(frozen=True)
class Evaluation:
    """One model's entities and scores on a corpus. `types` are those that the model can find."""

    version: str
    types: frozenset[str]
    tagged: Sequence[tuple[Document, Sequence[Entity]]]
    scores: Scores


def node_holdout(
    home: "NodeDirectory", models: Sequence[str], *, showing_text: bool
) -> tuple[tuple[Document, ...], list[str]]:
    """Return a node's hold-out, and `models` with the names of its releases turned into their folders.

    No model means the served one. The audit log records the reading.
    """
    if not (notes := tuple(home.examples.holdout())):
        raise FinerError(f"{home.folder}: holds out no note. Add some with `finer node add --holdout`.")
    if not (names := models or [*filter(None, [home.journal.serving.state().current])]):
        raise FinerError(f"{home.folder}: serves no release yet. Name a model with --model.")
    home.audit().append("holdout_evaluated", notes=len(notes), text_shown=showing_text)
    kept = {short for name in home.releases.names() for short in (name, name.partition("-")[0])}
    return notes, [str(home.releases.folder / name) if name in kept else name for name in names]


def evaluate_model(
    model: str,
    documents: Sequence[Document],
    wanted: frozenset[str],
    options: EngineOptions,
    *,
    any_types: bool = False,
) -> Evaluation:
    """Tag `documents` with a model, and score it on the `wanted` types, under any name that they have had.

    A model that has none of them is refused, unless `any_types` will do.
    """
    release = resolve_release(model)
    called = {
        entry.key: next(filter(wanted.__contains__, entry.names), entry.name)
        for entry in ReleaseNames.read(release).types.entries
    }
    known = frozenset(called.values())
    if known.isdisjoint(wanted) and not any_types:
        raise FinerError(
            f"{model}: tags {listed(known)}, and none of {listed(wanted)}. Names must match exactly: "
            "choose another model, or rename the corpus's types with --map."
        )
    found = find_entities(load_engine(release, options), [document.text for document in documents])
    renamed = ([entity._replace(type=called[entity.type]) for entity in each] for each in found)
    tagged = list(zip(documents, renamed, strict=True))
    return Evaluation(release.version, known, tagged, score(tagged))


def score_lines(evaluations: Sequence[Evaluation]) -> list[str]:
    """Lay out the scores of one or two models. A type that one lacks is a dash, and missed in the totals.

    Two models' difference is given only over the types that both have.
    """
    per_type = evaluations[0].scores.per_type
    shared = frozenset(per_type).intersection(*(e.types for e in evaluations))
    rows: list[tuple[str, object, list[tuple[float | None, ...]]]] = []
    for name, counts in per_type.items():
        cells = [_figures(e.scores.per_type[name]) if name in e.types else (None,) * 3 for e in evaluations]
        rows.append((name, counts.support, cells))
    totals = {", shared types": shared} if 0 < len(shared) < len(per_type) else {}
    totals[""] = frozenset(per_type)
    unlike = ("micro", "macro") if len(shared) < len(per_type) else ()
    for suffix, types in totals.items():
        scores = [e.scores.only(types) for e in evaluations]
        rows.append((f"micro{suffix}", scores[0].micro.support, [_figures(s.micro) for s in scores]))
        rows.append((f"macro{suffix}", "", [(None, None, s.macro_f1) for s in scores]))

    two = len(evaluations) == 2
    heads = [
        f"{letter} {name}" if two else name
        for letter in "AB"[: 1 + two]
        for name in ("prec.", "recall", "F1")
    ]
    grid: list[list[object]] = [["type", "spans", *heads, "B - A" * two]]
    for name, support, cells in rows:
        before, after = cells[0][2], cells[-1][2]
        change = ""
        if two and before is not None and after is not None and name not in unlike:
            change = f"{after - before:+.1f}"
        grid.append(
            [name, support, *("-" if f is None else f"{f:.1f}" for cell in cells for f in cell), change]
        )
    grid.insert(1 + len(per_type), [])
    names = [f"{letter}: {e.version}" for letter, e in zip("AB", evaluations, strict=False)]
    return [*names, "", *table(grid, "<" + ">" * (len(heads) + 2))]


def _figures(counts: Counts) -> tuple[float | None, ...]:
    return counts.precision, counts.recall, counts.f1


def counts_record(counts: Counts) -> dict[str, float]:
    """Return counts with their ratios, as `finer evaluate --json` prints them."""
    ratios = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
    return asdict(counts) | {name: round(ratio, 2) for name, ratio in ratios.items()}


def score_record(evaluation: Evaluation, *, show_missed: bool) -> dict[str, object]:
    """Return a model's scores as `finer evaluate --json` prints them."""
    scores = evaluation.scores
    record: dict[str, object] = {
        "model_version": evaluation.version,
        "micro": counts_record(scores.micro),
        "macro_f1": round(scores.macro_f1, 2),
        "per_type": {name: counts_record(counts) for name, counts in scores.per_type.items()},
        "types_lacking": sorted(set(scores.per_type) - evaluation.types),
    }
    return record | {"missed": missed_spans(evaluation)} if show_missed else record


def missed_spans(evaluation: Evaluation) -> list[dict[str, Any]]:
    """List the annotated spans, with their text, that a model did not find."""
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


def listed(types: frozenset[str]) -> str:
    """Name types in a message."""
    return ", ".join(sorted(types)) or "no type"
