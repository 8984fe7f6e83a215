"""Scores of assertion, codes and de-identification on an annotated corpus, as tables and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from finer.evaluation.spans import counts_record
from finer.runtime.terminal import table
from finer_core.clinical.annotation import About
from finer_core.clinical.findings import Attributes
from finer_core.clinical.rules import Site
from finer_core.clinical.scoring import (
    Answered,
    Hiding,
    Share,
    score_assertions,
    score_concepts,
    score_hiding,
)
from finer_core.errors import FinerError
from finer_core.inference.pipeline import TagOptions, finish_whole
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document, Entity, Span

Tagged = Sequence[tuple[Document, Sequence[Entity]]]


@dataclass(frozen=True)
class ClinicalScores:
    """The scores that were asked for. None stands for one that was not."""

    notes: Sequence[Document]
    assertions: Mapping[str, Counts] | None
    concepts: Mapping[str, Share] | None
    hiding: Hiding | None

    def left(self) -> list[dict[str, Any]]:
        """List the identifiers, with their text, that redaction did not hide in full."""
        return [
            {"position": n, "id": note.id, **asdict(span), "text": note.text[span.start : span.end]}
            for n, span in (self.hiding.left if self.hiding else ())
            for note in [self.notes[n - 1]]
        ]


def check_scorable(notes: Sequence[Document], asked: TagOptions, site: Site) -> None:
    """Refuse, before any model runs, a score that the corpus or the rules cannot give."""
    details = [(note, {span: Attributes() for span in note.spans}) for note in notes]
    if asked.assertions and not score_assertions(details):
        raise FinerError(
            "--assertions: no span has an attribute that says it is absent, possible, historical, "
            "hypothetical or another person's. docs/clinical.md lists the attributes that are read."
        )
    if asked.concepts and not score_concepts(details):
        raise FinerError("--concepts: no span has a code. Give PubTator's ids, brat's N lines or `codes`.")
    if asked.concepts and not site.rules.vocabularies:
        raise FinerError("--concepts: there is no vocabulary. Name one in the file of --rules.")


def score_clinical(tagged: Tagged, asked: TagOptions, site: Site) -> ClinicalScores:
    """Run the pipeline's clinical work on each note's entities, and score what is `asked` for."""
    reading = TagOptions(assertions=asked.assertions, concepts=asked.concepts)
    answered = [_answered(note, found, reading, site) for note, found in tagged if reading.clinical]
    masking = TagOptions(identifiers=True, redaction="mask")
    masked = (
        (note, finish_whole(note.text, found, masking, site, About(note.patient, note.known)).redacted_text)
        for note, found in tagged
    )
    return ClinicalScores(
        [note for note, _ in tagged],
        score_assertions(answered) if asked.assertions else None,
        score_concepts(answered) if asked.concepts else None,
        score_hiding((note, shown or "") for note, shown in masked) if asked.identifiers else None,
    )


def _answered(note: Document, found: Sequence[Entity], options: TagOptions, site: Site) -> Answered:
    """Pair found spans with attributes. One that the rules take out, as in a heading, has none."""
    answer = finish_whole(note.text, found, options, site, About())
    spans = {Span(e.start, e.end, e.type): Attributes() for e in found}
    spans |= {
        Span(e.start, e.end, e.type): a for e, a in zip(answer.entities, answer.attributes, strict=True)
    }
    return note, {span: spans[span] for span in note.spans if span in spans}


def clinical_lines(scores: ClinicalScores) -> list[str]:
    """Lay out the scores, each table after a blank line."""
    lines = []
    if scores.assertions is not None:
        rows = [
            (value, c.support, *(f"{figure:.1f}" for figure in (c.precision, c.recall, c.f1)))
            for value, c in scores.assertions.items()
        ]
        lines += ["", *table([("assertion", "spans", "prec.", "recall", "F1"), *rows], "<>>>>")]
    if scores.concepts is not None:
        lines += ["", *_share_table(scores.concepts, ("codes of", "spans", "right", "%"))]
    if hiding := scores.hiding:
        shares = {**hiding.per_type, "all": hiding.overall}
        lines += ["", *_share_table(shares, ("identifiers", "spans", "fully hidden", "%")), ""]
        lines.append(f"Notes with any identifier left: {hiding.notes_with_any_left:,} of {hiding.notes:,}.")
        if hiding.clean_notes:
            lines.append(
                f"Notes without one that had text hidden: {hiding.clean_flagged:,} of {hiding.clean_notes:,}."
            )
    return lines


def _share_table(shares: Mapping[str, Share], heads: Sequence[str]) -> list[str]:
    rows = [(name, share.spans, share.right, f"{share.percent:.1f}") for name, share in shares.items()]
    return table([heads, *rows], "<>>>")


def clinical_record(scores: ClinicalScores, *, show_missed: bool) -> dict[str, object]:
    """Return the keys that the scores add to a model's in `finer evaluate --json`."""

    def described(share: Share) -> dict[str, float]:
        return share._asdict() | {"percent": round(share.percent, 2)}

    record: dict[str, object] = {}
    if scores.assertions is not None:
        record["assertions"] = {value: counts_record(counts) for value, counts in scores.assertions.items()}
    if scores.concepts is not None:
        record["concepts"] = {type: described(share) for type, share in scores.concepts.items()}
    if hiding := scores.hiding:
        record["identifiers"] = {
            "all": described(hiding.overall),
            "per_type": {type: described(share) for type, share in hiding.per_type.items()},
            "notes": hiding.notes,
            "notes_with_any_left": hiding.notes_with_any_left,
            "clean_notes": hiding.clean_notes,
            "clean_notes_flagged": hiding.clean_flagged,
        } | ({"left": scores.left()} if show_missed else {})
    return record
