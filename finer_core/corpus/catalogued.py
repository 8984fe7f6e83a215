"""A small corpus in memory, under the catalogue's names."""

from collections.abc import Sequence
from pathlib import Path

from finer_core.corpus.catalogue import extended, read_label_map, resolve_labels
from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import stream_corpus, survey_corpus
from finer_core.corpus.report import Report
from finer_core.errors import FinerError
from finer_core.text.spans import Document


def own_catalogue(
    paths: Sequence[Path],
    known: Sequence[str],
    label_map: Path | None,
    options: ReadOptions,
    *,
    covered: Sequence[str] = (),
    max_characters: int,
) -> list[str]:
    """Return the `known` types, and those `covered` or else those of `paths`. Refuse too much text early."""
    mapping = read_label_map(label_map, options.encoding) if label_map else {}
    report, room = Report(), max_characters
    for path in paths:
        if path.exists() and not (path.is_file() or path.is_dir()):
            continue  # reading a pipe would use it up, and the import refuses it
        for entry in stream_corpus(path, report, options=options):
            if (room := room - len(entry.document.text)) < 0:
                raise FinerError(
                    f"{path}: brings the text to over {max_characters:,} characters. Choose a part."
                )
    catalogue = extended((), [*known, *covered], {})
    return catalogue if covered else extended(catalogue, report.labels, mapping)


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
