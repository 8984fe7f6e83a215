"""`finer node add`: import notes, annotated or not."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from finer.cli.data import Annotators, FormatOption, KeepEmpty, Layers, findings_lines, mention_lines
from finer.cli.options import Covers, Encoding, LabelMap, LookAlikes, NodeDir, Patients, open_node
from finer.cli.output import progress_bars, show
from finer_core.corpus.ids import Verdict
from finer_core.errors import FinerError
from finer_core.records import refusing

app = typer.Typer()

_OUTCOMES = {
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


@app.command()
def add(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Annotation files, folders or archives.")
    ],
    folder: NodeDir,
    covers: Covers = None,
    label_map: LabelMap = None,
    patients: Patients = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Take the notes as a gold set: scored on, never trained on.")
    ] = False,
    unannotated: Annotated[
        bool, typer.Option("--unannotated", help="Take notes without labels, as `finer backfill` reads them.")
    ] = False,
    text_field: Annotated[str | None, typer.Option(help="Their field or column with the note.")] = None,
    id_field: Annotated[str | None, typer.Option(help="Their field or column with the note's id.")] = None,
    patient_field: Annotated[str | None, typer.Option(help="Their field or column with the patient.")] = None,
    match: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Their files' names, in a folder.")
    ] = None,
    look_alikes: LookAlikes = None,
    shared_text: Annotated[
        Verdict | None,
        typer.Option(help="Whether a patient with an earlier patient's very text is that one or another."),
    ] = None,
    lost_rounds: Annotated[
        Literal["charge", "spare"] | None,
        typer.Option(help="After `reconcile`: charge patients that this node has had, or spare new ones."),
    ] = None,
    format: FormatOption = None,
    annotators: Annotators = None,
    layers: Layers = None,
    keep_empty: KeepEmpty = False,
    encoding: Encoding = None,
) -> None:
    """Add notes to the node's sealed store: all of them, or none. The node may be running."""
    if unannotated and any((covers, label_map, holdout, annotators, layers, keep_empty)):
        raise typer.BadParameter("--unannotated notes have no labels: leave out the options for those.")
    if not unannotated and any((text_field, id_field, patient_field, match)):
        raise typer.BadParameter(
            "--text-field, --id-field, --patient-field and --match go with --unannotated."
        )

    from finer.backfill.archive import InputOptions
    from finer.backfill.documents import read_documents
    from finer.node.annotations.importer import import_annotations, import_unannotated
    from finer.node.privacy.budget import dp_config
    from finer.node.storage.example_payers import PayerCheck
    from finer_core.corpus.patients import PatientList
    from finer_core.corpus.raw_documents import ReadOptions

    home = open_node(folder)
    store, audit, dp = home.examples, home.audit(), dp_config(home)
    units = {charge.unit for charge in home.ledger.charges()} | {dp.budget.unit if dp else None}
    if unannotated and dp:
        raise FinerError("--unannotated: such notes never train under a privacy budget, so none was added.")
    spent, payers = (
        home.ledger.groups(),
        PayerCheck(home.ledger, "patient" in units, shared_text, lost_rounds),
    )
    with progress_bars("documents", every=10_000) as progress:
        if unannotated:
            given = {"input_format": format, "match": match, "text_field": text_field, "id_field": id_field}
            with refusing("--format, with --unannotated: ", "."):
                reading = InputOptions.model_validate(given | {"encoding": encoding})
            imported, added = import_unannotated(
                (
                    note
                    for path in paths
                    for note in read_documents(path, reading, patient_field=patient_field)
                ),
                store,
                patients=PatientList(patients, encoding) if patients else None,
                spent=spent,
                look_alikes=look_alikes,
                payers=payers,
                progress=progress,
                audit=audit.append,
            )
        else:
            imported, added = import_annotations(
                paths,
                store,
                catalogue=list(keys := home.type_names.imported_as()),
                keys=keys,
                covers=[name for names in covers or () for name in names.split(",") if name.strip()],
                label_map=label_map,
                patients=patients,
                options=ReadOptions(
                    format, tuple(annotators or ()), tuple(layers or ()), keep_empty, encoding
                ),
                budget=dp.budget if dp else None,
                gold=holdout,
                spent=spent,
                look_alikes=look_alikes,
                payers=payers,
                progress=progress,
                audit=audit.append,
            )

    counts, named = store.counts(), home.type_names.name
    lines = [f"Added {added.new:,} new notes; {added.merged:,} merged, {added.unchanged:,} already stored."]
    lines += [f"{count:,} {text}" for name, text in _OUTCOMES.items() if (count := getattr(added, name))]
    for (coverage, origin), count in imported.coverage.most_common():
        lines.append(f"Coverage of {count:,} documents: {', '.join(sorted(coverage))} ({origin}).")
    lines += [f"{key} is now called {name}." for key in imported.types if (name := named(key)) != key]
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
    aside = f", {counts.set_aside:,} set aside" if counts.set_aside else ""
    aside += f", {counts.unannotated:,} unannotated" if counts.unannotated else ""
    gold = f" ({counts.gold:,} of them gold)" if counts.gold else ""
    total = f"The store has {counts.training:,} notes for training, {counts.holdout:,} held out{gold}{aside}."
    show([*lines, "", total])
