"""One run of `finer evaluate`: each model's scores, or the rules' alone, and how they are printed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from finer.evaluation.clinical import ClinicalScores, clinical_lines, clinical_record, score_clinical
from finer.evaluation.spans import Evaluation, evaluate_model, missed_spans, score_lines, score_record
from finer_core.clinical.rules import Site
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import TagOptions
from finer_core.text.spans import Document, Entity


class Result(NamedTuple):
    """The scores of a model's spans, or None if no model ran, and of what the pipeline made of them."""

    spans: Evaluation | None
    clinical: ClinicalScores


def evaluate_all(
    models: Sequence[str],
    notes: Sequence[Document],
    wanted: frozenset[str],
    options: EngineOptions,
    asked: TagOptions,
    site: Site,
    *,
    given_spans: bool,
) -> list[Result]:
    """Score each model. With none, the entities are the notes' own spans if those are given, or else none."""
    if not models:
        own = [(n, [Entity(s.start, s.end, s.type, 1.0) for s in n.spans if given_spans]) for n in notes]
        return [Result(None, score_clinical(own, asked, site))]
    # Redaction hides a name whatever the model calls its type.
    any_types = asked.identifiers and not (asked.assertions or asked.concepts)
    evaluations = [evaluate_model(model, notes, wanted, options, any_types=any_types) for model in models]
    return [Result(each, score_clinical(each.tagged, asked, site)) for each in evaluations]


def report_record(results: Sequence[Result], *, show_missed: bool) -> dict[str, object]:
    """Return the results as `finer evaluate --json` prints them."""
    return {
        "models": [
            (score_record(spans, show_missed=show_missed) if spans else {"model_version": None})
            | clinical_record(clinical, show_missed=show_missed)
            for spans, clinical in results
        ]
    }


def report_lines(results: Sequence[Result], *, show_missed: bool) -> list[str]:
    """Lay out the results. With `show_missed`, they hold note text."""
    evaluations = [spans for spans, _ in results if spans]
    comparable = any(each.types.intersection(each.scores.per_type) for each in evaluations)
    lines = score_lines(evaluations) if comparable else []
    for spans, clinical in results:
        name = spans.version if spans else "the rules"
        if tables := clinical_lines(clinical):
            lines += ["", f"With {name}:", *tables] if spans else tables
        if show_missed and spans and comparable:
            lines += _span_lines(f"Missed by {name}", missed_spans(spans))
        if show_missed and clinical.hiding:
            lines += _span_lines(f"Not fully hidden by {name}", clinical.left())
    return lines if comparable else lines[1:]


def _span_lines(title: str, spans: Sequence[dict[str, Any]]) -> list[str]:
    rows = (f"{s['position']}  {s['id']}  {s['start']}-{s['end']}  {s['type']}  {s['text']}" for s in spans)
    return ["", f"{title} (position in the corpus, id, offsets, type, text):", *rows]
