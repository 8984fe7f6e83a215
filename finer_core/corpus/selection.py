"""What an import would keep of a corpus under --map and --covers, worked out without a catalogue."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from finer_core.corpus.catalogue import extended, own_type, read_label_map, resolve_labels
from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import DEFAULTS, Corpus, Entry, stream_corpus
from finer_core.corpus.report import Finding, Report
from finer_core.errors import FinerError
from finer_core.text.spans import Document


class Selection:
    """Reads one corpus under a map and a coverage. With neither, every label is a type as it is spelt."""

    def __init__(self, label_map: Path | None, covers: Sequence[str], options: ReadOptions) -> None:
        self._map = read_label_map(label_map, options.encoding) if label_map else {}
        self._covered = extended((), covers, {})
        self._selecting, self._options = bool(label_map or covers), options
        self._types = list(self._covered)
        self._renamed: dict[str, str | None] = {}

    @property
    def types(self) -> frozenset[str]:
        """The coverage of the documents that declare none, once the corpus has been read."""
        return frozenset(self._types)

    def survey(self, path: Path) -> Report:
        """Check all of `path`, keeping no document."""
        report = Report()
        for _ in self._entries(path, report):
            pass
        return report

    def read(self, path: Path) -> Corpus:
        """Read `path` into memory."""
        report = Report()
        entries, types = list(self._entries(path, report)), self.types
        return Corpus(tuple(entry.covering(types) for entry in entries), types, report)

    def checked(self, path: Path) -> tuple[Report, Iterable[Document]]:
        """Check all of `path`, and then give its documents. Only those of a pipe are held in memory."""
        if not (path.is_file() or path.is_dir()):
            corpus = self.read(path)
            return corpus.report, corpus.documents
        report, types = self.survey(path), self.types
        return report, (entry.covering(types) for entry in self._entries(path, Report()))

    def _entries(self, path: Path, report: Report) -> Iterator[Entry]:
        for entry in stream_corpus(path, report, options=self._options, relabel=self._relabel):
            if self._selecting and entry.declared and not entry.document.types:
                report.note(Finding.UNCOVERED, entry.place)
                report.documents -= 1
                report.with_patient -= entry.document.patient is not None
                report.declared.pop(entry.document.types)
            else:
                yield entry
        if self._selecting:
            resolve_labels(report.labels, self._map, self._types, self._covered)
            if not (self._types and report.documents):
                raise FinerError(f"{path}: --map and --covers leave nothing of it. Check them.")

    def _relabel(self, label: str) -> str | None:
        if label not in self._renamed:
            name: str | None = label
            if self._selecting:
                name = own_type(label, self._map, self._types, only_known=bool(self._covered))
            self._renamed[label] = name
            if name and name not in self._types:
                self._types.append(name)
        return self._renamed[label]


def load_selected(
    path: Path, *, label_map: Path | None = None, covers: Sequence[str] = (), options: ReadOptions = DEFAULTS
) -> Corpus:
    """Read `path` into memory as an import would keep it, and log any guessed encoding."""
    corpus = Selection(label_map, covers, options).read(path)
    corpus.report.guesses.warn()
    return corpus
