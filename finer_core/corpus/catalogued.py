"""A small corpus in memory, under the catalogue's names."""

from collections.abc import Sequence
from pathlib import Path

from finer_core.corpus.catalogue import read_label_map, resolve_labels
from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import stream_corpus, survey_corpus
from finer_core.corpus.report import Report
from finer_core.errors import FinerError
from finer_core.text.spans import Document


def read_catalogued(
    path: Path, catalogue: Sequence[str], label_map: Path | None, encoding: str | None, *, max_characters: int
) -> list[Document]:
    """Read `path` with its labels turned into the catalogue's types. Refuse it if it is long or unmarked."""
    options, report = ReadOptions(encoding=encoding), Report()
    mapping = read_label_map(label_map, encoding) if label_map else {}
    rename = resolve_labels(survey_corpus(path, options=options).labels, mapping, catalogue)
    documents, room = [], max_characters
    for entry in stream_corpus(path, report, options=options, relabel=rename.get):
        if (room := room - len(entry.document.text)) < 0:
            raise FinerError(f"{path}: has over {max_characters:,} characters. Choose a part of it.")
        documents.append(entry.covering(frozenset(filter(None, rename.values()))))
    report.guesses.warn()
    if not report.mentions:
        raise FinerError(f"{path}: has no mention of a type in the catalogue. Check the file and --map.")
    return documents
