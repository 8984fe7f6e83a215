"""The corpora's splits, and rules files made from MeSH."""

import csv
import gzip
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from finer_core.corpus.reading import read_corpus
from finer_core.text.spans import Document, Span

_TREES = {"Disease": ("C", "F03"), "Chemical": ("D",)}


def maccrobat(corpora: Path, *, tune: bool) -> list[Document]:
    """The first 100 reports by name to tune on, or the other 100, with their signs and diseases."""
    notes = sorted(read_corpus(corpora / "maccrobat/maccrobat.tar.gz").documents, key=lambda note: note.id)
    wanted = frozenset({"Sign_symptom", "Disease_disorder"})
    return [note.annotated_for(wanted) for note in (notes[:100] if tune else notes[100:])]


def bc5cdr(corpora: Path, *splits: str) -> list[Document]:
    paths = (corpora / f"bc5cdr/pubtator/CDR_{split}Set.PubTator.txt" for split in splits)
    return [note for path in paths for note in read_corpus(path).documents]


def asq_phi(corpora: Path, *, tune: bool) -> list[Document]:
    """The first half of the queries to tune on, or the second. A label marks every place of its string."""
    records = (corpora / "asq-phi/synthetic_clinical_queries.txt").read_text().split("===QUERY===")[1:]
    notes = []
    for record in records[: len(records) // 2] if tune else records[len(records) // 2 :]:
        text, _, tags = (part.strip() for part in record.partition("===PHI_TAGS==="))
        spans = set()
        for tag in map(json.loads, tags.splitlines()):
            plain, value, start = text.replace("’", "'"), tag["value"].replace("’", "'"), -1
            while (start := plain.find(value, start + 1)) >= 0:
                spans.add(Span(start, start + len(value), tag["identifier_type"]))
        notes.append(Document("", text, tuple(sorted(spans)), frozenset(span.type for span in spans)))
    return notes


def mesh_rows(corpora: Path) -> Iterator[list[str]]:
    """Descriptors, then supplementary concepts: id, name, synonyms, and tree numbers or descriptors."""
    with (
        (corpora / "mesh-2024/mesh_id_label_mappings.tsv").open() as main,
        gzip.open(corpora / "mesh-2024/mesh_supp_id_label_mappings.tsv.gz", "rt") as more,
    ):
        yield from (line.rstrip("\n").split("\t") for file in (main, more) for line in file)


def write_table(path: Path, rows: Sequence[Sequence[str]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("code", "name", "synonyms"), *(row[:3] for row in rows)])


def mesh_rules(corpora: Path, folder: Path, annotated: Sequence[Document]) -> Path:
    """Write a vocabulary for each of BC5CDR's types, with the names in `annotated` as the site's own."""
    rows, text = list(mesh_rows(corpora)), ""
    for type, trees in _TREES.items():
        codes = {r[0] for r in rows if r[0][0] == "D" and any(n.startswith(trees) for n in r[3].split("|"))}
        chosen = [
            r for r in rows if r[0] in codes or (r[0][0] == "C" and not codes.isdisjoint(r[3].split(",")))
        ]
        own = [
            (details.codes[0], note.text[span.start : span.end], "")
            for note in annotated
            for span, details in note.details.items()
            if span.type == type and len(details.codes) == 1
        ]
        write_table(folder / f"{type}.csv", chosen)
        write_table(folder / f"{type}-own.csv", own)
        text += f'[[vocabularies]]\ntypes = ["{type}"]\nsystem = "http://id.nlm.nih.gov/mesh"\n'
        text += f'files = ["{type}.csv"]\nown_names = ["{type}-own.csv"]\n'
    (folder / "rules.toml").write_text(text)
    return folder / "rules.toml"
