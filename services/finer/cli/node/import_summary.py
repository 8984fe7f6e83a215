"""What `finer node add` prints about an import, as text or JSON."""

from dataclasses import asdict
from typing import Any

from finer.cli.data import findings_lines, mention_lines
from finer.node.annotations.importer import ImportSummary
from finer.node.storage.example_tally import SPAN_CHANGES, AddResult
from finer.node.storage.examples import ExampleStore
from finer.runtime.terminal import table
from finer_core.text.type_names import TypeNames

_OUTCOMES = {
    "corrected": "notes have stored spans changed or removed. --add-only keeps those.",
    "amended": "stored notes have their text replaced.",
    "beside": "documents have the id and most words of a stored note, and go BESIDE it. To replace that "
    "note, add them with --amended.",
    "not_amended": "documents are passed over, though they amend a stored note. A gold note takes --holdout, "
    "a training note takes none, an annotated one takes annotations, and an id that several patients have "
    "takes --patients.",
    "superseded": "documents are passed over: they have the text that a stored note had before it was "
    "amended. --amended brings that text back.",
    "repeated": "documents repeat another's text and were merged with it.",
    "overlaps": "spans overlap others in the notes they were merged with: dropped.",
    "in_training": "notes are NOT held out: they are stored for training, and were left as they are. If no "
    "model has learned from them, forget them with `finer node forget`, and add them again.",
    "gold_set_aside": "gold notes are set aside, neither scored nor trained on: their text or patient has "
    "been in training.",
    "kept_out": "notes will not train, since a gold set has their text or patient. Gold spans are kept.",
    "look_alikes_judged": "sets of patient ids look alike. The store remembers what --look-alikes said.",
    "respelled": "notes were stored under another spelling of their patient's id.",
    "shared_text_judged": "patients have another's text. The ledger remembers what --shared-text said.",
    "charged_lost_rounds": "notes have paid for the private rounds that they may have been in.",
    "left_without_patient": "of those are stored as annotated notes that name no patient, and still name "
    "none, so `finer node forget --patient` will miss them. Add their annotations again with --patients.",
}


def import_record(
    imported: ImportSummary, added: AddResult, store: ExampleStore, *, dry_run: bool
) -> dict[str, Any]:
    """Return an import's result for `--json`. It holds no note text."""
    findings = imported.report.findings
    return {
        "dry_run": dry_run,
        **added.counts(),
        "places": added.places,
        "types": imported.types,
        "without_patient": imported.without_patient,
        "findings": {
            finding.name.lower(): {
                "action": finding.action,
                "count": n,
                "first": imported.report.first_place[finding],
            }
            for finding, n in findings.items()
        },
        "store": asdict(store.counts()),
    }


def import_lines(
    imported: ImportSummary,
    added: AddResult,
    store: ExampleStore,
    names: TypeNames,
    *,
    unannotated: bool,
    dry_run: bool,
) -> list[str]:
    """Lay out an import's result, with what the operator should know of it."""
    counts = store.counts()
    verb = "Would add" if dry_run else "Added"
    lines = [f"{verb} {added.new:,} new notes; {added.merged:,} merged, {added.unchanged:,} already stored."]
    for name, text in _OUTCOMES.items():
        if count := getattr(added, name):
            lines += [f"{count:,} {text}", *(f"  {place}" for place in added.places.get(name, ()))]
    for (coverage, origin), count in imported.coverage.most_common():
        lines.append(f"Coverage of {count:,} documents: {', '.join(sorted(coverage))} ({origin}).")
    lines += [f"{key} is now called {name}." for key in imported.types if (name := names.name(key)) != key]
    if imported.without_id:
        lines.append(
            f"{imported.without_id:,} notes have no id, so `finer node forget --document` will miss them. "
            "Add them again with --id-field."
        )
    if imported.without_patient and unannotated:
        lines.append(
            f"{imported.without_patient:,} notes name no patient, so `finer node forget --patient` will miss "
            "them, and a held-out patient's may train. Add them again with --patient-field or --patients."
        )
    elif imported.without_patient:
        lines.append(
            f"{imported.without_patient:,} documents name no patient, so one patient's notes may fall in "
            "both training and the hold-out. Pass --patients to prevent that."
        )
    if split := store.split_patients():
        lines.append(
            f"{split:,} patients may be stored twice, under ids that look alike. Each id has its own side "
            "and privacy budget."
        )
    if not unannotated:
        lines += mention_lines(imported.report, imported.types, flag_rare=False)
        lines += findings_lines(imported.report)
    if added.spans and (dry_run or added.merged):
        rows = [(name, *(f"{n:,}" for n in changes.values())) for name, changes in added.spans.items()]
        lines += ["", *table([("Spans", *map(str.capitalize, SPAN_CHANGES)), *rows], "<>>>")]
    aside = f", {counts.set_aside:,} set aside" if counts.set_aside else ""
    aside += f", {counts.unannotated:,} unannotated" if counts.unannotated else ""
    gold = f" ({counts.gold:,} of them gold)" if counts.gold else ""
    total = f"The store has {counts.training:,} notes for training, {counts.holdout:,} held out{gold}{aside}."
    return [*lines, "", "This was a dry run: nothing was changed. " * dry_run + total]
