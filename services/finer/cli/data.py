"""`finer data`: look at annotations, and convert them, without a node."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from finer.cli.options import AsJson, Encoding
from finer.cli.output import show
from finer.runtime.terminal import table
from finer_core.corpus.report import Finding, Report
from finer_core.text.spans import Document

app = typer.Typer(no_args_is_help=True, help="Check and convert annotated notes.")

CorpusPath = Annotated[Path, typer.Argument(metavar="PATH", help="A file, a folder, a .zip or a .tar.gz.")]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="brat, conll, doccano, i2b2, jsonl, label-studio, medcattrainer, prodigy, pubtator or webanno. "
        "Detected if not given.",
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
        "--layer", metavar="LAYER[.FEATURE]", help="A WebAnno layer that holds mentions; repeat for each."
    ),
]
KeepEmpty = Annotated[
    bool,
    typer.Option("--keep-empty", help="Keep notes without a mention too. Use it if every note was read."),
]
# With a tenth held out, fewer leave about five to score a type on.
_RARE_BELOW = 50


@app.command()
def check(
    path: CorpusPath,
    format: FormatOption = None,
    annotators: Annotators = None,
    layers: Layers = None,
    keep_empty: KeepEmpty = False,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Show what a corpus holds, and what importing it would repair or drop. Prints no note text."""
    from finer_core.corpus.raw_documents import ReadOptions
    from finer_core.corpus.reading import survey_corpus

    options = ReadOptions(format, tuple(annotators or ()), tuple(layers or ()), keep_empty, encoding)
    report = survey_corpus(path, options=options)
    if as_json:
        print(json.dumps(_as_json(report)))
        return
    files = ", ".join(f"{count:,} {name}" for name, count in report.formats.items())
    lines = [f"Files: {files}", f"Documents: {report.documents:,}, {report.with_patient:,} with a patient"]
    for coverage, count in report.declared.most_common():
        lines.append(f"Coverage: {count:,} declare {', '.join(sorted(coverage)) or 'no type'}")
    if undeclared := report.documents - report.declared.total():
        lines.append(f"Coverage: {undeclared:,} declare none, and are taken to cover every type below")
    show(lines + mention_lines(report, report.labels, flag_rare=True) + findings_lines(report))


@app.command()
def convert(
    path: CorpusPath,
    format: FormatOption = None,
    annotators: Annotators = None,
    layers: Layers = None,
    keep_empty: KeepEmpty = False,
    encoding: Encoding = None,
) -> None:
    """Write a corpus as canonical JSONL on standard output. Repairs and drops go to standard error."""
    from finer_core.corpus.formats.jsonl import encode_line
    from finer_core.corpus.raw_documents import ReadOptions
    from finer_core.corpus.reading import read_corpus, stream_corpus, survey_corpus

    options = ReadOptions(format, tuple(annotators or ()), tuple(layers or ()), keep_empty, encoding)
    if path.is_file() or path.is_dir():
        # The first pass finds the coverage, and any fault before a line is written.
        report = survey_corpus(path, options=options)
        types = frozenset(report.labels)
        documents: Iterable[Document] = (
            e.covering(types) for e in stream_corpus(path, Report(), options=options)
        )
    else:
        corpus = read_corpus(path, options=options)
        report, documents = corpus.report, corpus.documents
    sys.stdout.buffer.writelines(map(encode_line, documents))
    sys.stdout.buffer.flush()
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
    ] + report.guesses.lines()
    return ["", *lines] if lines else []


def _as_json(report: Report) -> dict[str, object]:
    return {
        "files": report.formats,
        "documents": report.documents,
        "with_patient": report.with_patient,
        "marked": {label: report.marked[label] for label in sorted(report.labels)},
        "mentions": {label: report.mentions[label] for label in sorted(report.labels)},
        "rare": [label for label in sorted(report.labels) if report.mentions[label] < _RARE_BELOW],
        "guessed_encodings": {
            name: {"count": n, "first": report.guesses.first[name]}
            for name, n in report.guesses.counts.items()
        },
        "findings": {
            finding.name.lower(): {"action": finding.action, "count": n, "first": report.first_place[finding]}
            for finding, n in report.findings.items()
        },
    }
