"""`finer data`: look at annotations, and convert them, without a node."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from finer.cli.annotating import (
    IdField,
    Match,
    OutFolder,
    PatientField,
    PlainNotes,
    SuggestingModel,
    TextField,
    To,
    check_destination,
    pre_annotated,
    write_out,
)
from finer.cli.options import AsJson, Covers, Encoding, LabelMap, OnlyTypes, Patients
from finer.cli.output import show
from finer.cli.reading import Reviewed, TagColumn, TagNames, TextColumn, listed, read_options
from finer.runtime.terminal import table
from finer_core.corpus.report import Finding, Report

app = typer.Typer(no_args_is_help=True, help="Check and convert annotated notes.")

CorpusPath = Annotated[Path, typer.Argument(metavar="PATH", help="A file, a folder, a .zip or a .tar.gz.")]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="bioc, brat, conll, doccano, huggingface, i2b2, jsonl, label-studio, medcattrainer, prodigy, "
        "pubtator, spacy, webanno or xmi. Detected if not given.",
    ),
]
Annotators = Annotated[
    list[str] | None,
    typer.Option(
        "--annotator",
        metavar="NAME",
        help="Whose version of a note to take where annotators differ; repeat in order of preference.",
    ),
]
Layers = Annotated[
    list[str] | None,
    typer.Option(
        "--layer", metavar="LAYER[.FEATURE]", help="An INCEpTION layer that holds mentions; repeat for each."
    ),
]
KeepEmpty = Annotated[
    bool,
    typer.Option("--keep-empty", help="Keep notes without a mention too. Use it if every note was read."),
]
# With a tenth held out, fewer leave about five to score a type on.
_RARE_BELOW = 50
_LABELS_SHOWN = 10


@app.command()
def check(
    path: CorpusPath,
    covers: Covers = None,
    label_map: LabelMap = None,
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
    """Show what a corpus holds, and what importing it would repair or drop. Prints no note text."""
    from finer_core.corpus.selection import Selection

    options = read_options(
        format, annotators, layers, keep_empty, encoding, text_column, tag_column, tag_names, reviewed
    )
    selection = Selection(label_map, listed(covers), options)
    report = selection.survey(path)
    if as_json:
        print(json.dumps(_as_json(report, sorted(selection.types))))
        return
    files = ", ".join(f"{count:,} {name}" for name, count in report.formats.items())
    lines = [f"Files: {files}", f"Documents: {report.documents:,}, {report.with_patient:,} with a patient"]
    for coverage, count in report.declared.most_common():
        lines.append(f"Coverage: {count:,} declare {', '.join(sorted(coverage)) or 'no type'}")
    if undeclared := report.documents - report.declared.total():
        lines.append(f"Coverage: {undeclared:,} declare none, and are taken to cover every type below")
    show(lines + mention_lines(report, selection.types, flag_rare=True) + findings_lines(report))


@app.command()
def convert(
    path: CorpusPath,
    covers: Covers = None,
    label_map: LabelMap = None,
    format: FormatOption = None,
    annotators: Annotators = None,
    layers: Layers = None,
    keep_empty: KeepEmpty = False,
    encoding: Encoding = None,
    text_column: TextColumn = None,
    tag_column: TagColumn = None,
    tag_names: TagNames = None,
    reviewed: Reviewed = False,
    to: To = "jsonl",
    out: OutFolder = None,
    model: SuggestingModel = None,
    types: OnlyTypes = None,
    text_field: TextField = None,
    id_field: IdField = None,
    patient_field: PatientField = None,
    match: Match = None,
    patients: Patients = None,
) -> None:
    """Write a corpus as JSONL, Label Studio tasks or brat. Repairs and drops go to standard error."""
    from finer_core.corpus.selection import Selection
    from finer_core.corpus.writers.outgoing import Outgoing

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
    if model and any(labelled):
        raise typer.BadParameter("--model reads notes without labels: leave out the options for those.")
    if not model and any((types, text_field, id_field, patient_field, match, patients)):
        raise typer.BadParameter(
            "--type, --text-field, --id-field, --patient-field, --match and --patients go with --model."
        )
    check_destination(to, out)
    if model:
        notes = PlainNotes(path, format, text_field, id_field, patient_field, match, patients, encoding)
        write_out(pre_annotated(notes, model, types), to, out)
        return
    options = read_options(
        format, annotators, layers, keep_empty, encoding, text_column, tag_column, tag_names, reviewed
    )
    report, documents = Selection(label_map, listed(covers), options).checked(path)
    write_out(map(Outgoing, documents), to, out)
    show(findings_lines(report)[1:], err=True)


def mention_lines(report: Report, types: Iterable[str], *, flag_rare: bool) -> list[str]:
    """Lay out a table of mentions by type, commonest first. `flag_rare` marks those too rare to learn."""
    names = sorted(types, key=lambda name: (-report.mentions[name], name))
    counts, total, marked = report.mentions, report.mentions.total(), report.marked.total()
    rare = f"too rare to learn well (under {_RARE_BELOW})" * flag_rare
    rows = [(name, f"{counts[name]:,}", rare * (counts[name] < _RARE_BELOW)) for name in names]
    last = ("all", f"{total:,}", f"of {marked:,} marked" * (marked != total))
    return ["", *table([("Type", "Mentions"), *rows, last], "<><")]


def findings_lines(report: Report) -> list[str]:
    """Lay out what was repaired or dropped, after a blank line. It is empty if nothing was."""
    lines = [
        f"{finding.action.capitalize()}: {report.findings[finding]:,} {finding.description}. "
        f"First: {report.first_place[finding]}"
        for finding in Finding
        if finding in report.findings and finding is not Finding.WINDOWS_1252
    ]
    if commonest := report.left_out.most_common(_LABELS_SHOWN):
        more = len(report.left_out) - len(commonest)
        counts = ", ".join(f"{label} {count:,}" for label, count in commonest)
        lines.append(f"Left out: {counts}" + f", and {more:,} more labels" * bool(more) + ".")
    lines += report.guesses.lines()
    return ["", *lines] if lines else []


def _as_json(report: Report, types: list[str]) -> dict[str, object]:
    return {
        "files": report.formats,
        "documents": report.documents,
        "with_patient": report.with_patient,
        "marked": {label: report.marked[label] for label in sorted(report.labels)},
        "mentions": {name: report.mentions[name] for name in types},
        "left_out": dict(sorted(report.left_out.items())),
        "rare": [name for name in types if report.mentions[name] < _RARE_BELOW],
        "guessed_encodings": {
            name: {"count": n, "first": report.guesses.first[name]}
            for name, n in report.guesses.counts.items()
        },
        "findings": {
            finding.name.lower(): {"action": finding.action, "count": n, "first": report.first_place[finding]}
            for finding, n in report.findings.items()
        },
    }
