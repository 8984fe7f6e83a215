"""`finer node add`: import notes, annotated or not."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from finer.cli.data import Annotators, FormatOption, KeepEmpty, Layers
from finer.cli.options import AsJson, Covers, Encoding, LabelMap, LookAlikes, NodeDir, Patients, open_node
from finer.cli.output import progress_bars, show
from finer.cli.reading import Reviewed, TagColumn, TagNames, TextColumn, listed, read_options
from finer_core.corpus.ids import Verdict
from finer_core.errors import FinerError
from finer_core.records import refusing

app = typer.Typer()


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
    add_only: Annotated[
        bool, typer.Option("--add-only", help="Keep every stored span, and add those that overlap none.")
    ] = False,
    amended: Annotated[
        bool,
        typer.Option("--amended", help="Replace the text of a stored note with the same id and most words."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be added, changed and removed. Change nothing.")
    ] = False,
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
    text_column: TextColumn = None,
    tag_column: TagColumn = None,
    tag_names: TagNames = None,
    reviewed: Reviewed = False,
    as_json: AsJson = False,
) -> None:
    """Add notes to the node's sealed store: all of them, or none. The node may be running."""
    labelled = (
        covers,
        label_map,
        annotators,
        layers,
        keep_empty,
        text_column,
        tag_column,
        tag_names,
        reviewed,
    )
    if unannotated and any((*labelled, holdout, add_only)):
        raise typer.BadParameter("--unannotated notes have no labels: leave out the options for those.")
    if not unannotated and any((text_field, id_field, patient_field, match)):
        raise typer.BadParameter(
            "--text-field, --id-field, --patient-field and --match go with --unannotated."
        )

    from finer.backfill.archive import InputOptions
    from finer.backfill.documents import read_documents
    from finer.cli.node.import_summary import import_lines, import_record
    from finer.node.annotations.importer import import_annotations, import_unannotated
    from finer.node.privacy.budget import dp_config
    from finer.node.storage.example_payers import PayerCheck
    from finer.node.storage.examples import Corrections
    from finer_core.corpus.patients import PatientList

    home = open_node(folder)
    store, audit, dp = home.examples, home.audit(), dp_config(home)
    units = {charge.unit for charge in home.ledger.charges()} | {dp.budget.unit if dp else None}
    if unannotated and dp:
        raise FinerError("--unannotated: such notes never train under a privacy budget, so none was added.")
    spent, payers = (
        home.ledger.groups(),
        PayerCheck(home.ledger, "patient" in units, shared_text, lost_rounds),
    )
    corrections = Corrections(add_only, amended, dry_run)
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
                corrections=corrections,
                progress=progress,
                audit=audit.append,
            )
        else:
            imported, added = import_annotations(
                paths,
                store,
                catalogue=list(keys := home.type_names.imported_as()),
                keys=keys,
                covers=listed(covers),
                label_map=label_map,
                patients=patients,
                options=read_options(
                    format,
                    annotators,
                    layers,
                    keep_empty,
                    encoding,
                    text_column,
                    tag_column,
                    tag_names,
                    reviewed,
                ),
                budget=dp.budget if dp else None,
                gold=holdout,
                spent=spent,
                look_alikes=look_alikes,
                payers=payers,
                corrections=corrections,
                progress=progress,
                audit=audit.append,
            )

    if as_json:
        print(json.dumps(import_record(imported, added, store, dry_run=dry_run)))
    else:
        show(import_lines(imported, added, store, home.type_names, unannotated=unannotated, dry_run=dry_run))
