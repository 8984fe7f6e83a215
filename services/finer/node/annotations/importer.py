"""From a site's exported files to its example store, in two passes so that memory does not grow with them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from finer.node.storage.example_payers import PayerCheck
from finer.node.storage.example_tally import AddResult
from finer.node.storage.examples import AS_USUAL, Corrections, ExampleStore
from finer_core.corpus.catalogue import catalogue_type, read_label_map, resolve_labels
from finer_core.corpus.ids import Verdict
from finer_core.corpus.patients import PatientList
from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import DEFAULTS, stream_corpus, survey_corpus
from finer_core.corpus.report import Finding, Report
from finer_core.errors import FinerError
from finer_core.privacy.config import Budget
from finer_core.text.spans import Document

Progress = Callable[[str, int | None], None]
"""Told of each document done: the stage's name, and how many it has to do if that is known."""


@dataclass(slots=True)
class ImportSummary:
    """The report of an import's reading, and its documents' coverage."""

    report: Report = field(default_factory=Report)
    coverage: Counter[tuple[frozenset[str], str]] = field(default_factory=Counter)
    """Documents by their coverage, and where that came from."""
    without_patient: int = 0
    without_id: int = 0
    last_place: str = ""
    """Where the document that was read last is."""

    @property
    def types(self) -> list[str]:
        """The types that any imported document covers."""
        return sorted({name for coverage, _ in self.coverage for name in coverage})


@dataclass(frozen=True, slots=True)
class _Plan:
    path: Path
    documents: int
    rename: dict[str, str | None]
    coverage: frozenset[str]


def import_annotations(
    paths: Sequence[Path],
    store: ExampleStore,
    *,
    catalogue: Sequence[str],
    keys: Mapping[str, str | None] | None = None,
    covers: Sequence[str] = (),
    label_map: Path | None = None,
    patients: Path | None = None,
    options: ReadOptions = DEFAULTS,
    budget: Budget | None = None,
    gold: bool = False,
    spent: Collection[bytes] = (),
    look_alikes: Verdict | None = None,
    payers: PayerCheck | None = None,
    corrections: Corrections = AS_USUAL,
    progress: Progress = lambda stage, total: None,
    audit: Callable[..., object] = lambda event, **fields: None,
) -> tuple[ImportSummary, AddResult]:
    """Import everything in `paths`, or nothing.

    Each path is a corpus of its own: without `covers`, a document that declares no coverage covers the types
    found under its path, never those of another export.

    `keys` gives the type under which each of the catalogue's names is stored, or None to leave it out.
    `audit` is called before the import commits, so none goes unrecorded, and again once it has.
    `gold`, `spent`, `look_alikes`, `payers` and `corrections` are as for `ExampleStore.add`.
    """
    budget = None if gold else budget  # its demands concern only notes that train
    keys = keys or {name: name for name in catalogue}
    covered = frozenset(filter(None, (keys[catalogue_type(n, catalogue, place="--covers")] for n in covers)))
    if covers and not covered:
        raise FinerError("--covers: names only retired types. `finer node types` lists those in use.")
    covered_names = [name for name in catalogue if keys[name] in covered]
    if budget and not covered:
        raise FinerError(
            "under differential privacy, the annotated types may not be worked out from the notes. "
            "Name them with --covers TYPE."
        )
    mapping = read_label_map(label_map, options.encoding) if label_map else {}
    patient_list = PatientList(patients, options.encoding) if patients else None
    plans = []
    for path in paths:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise FinerError(f"{path}: a pipe cannot be checked first and then read. Save it to a file.")
        survey = survey_corpus(path, options=options, on_document=lambda: progress("Checking", None))
        rename = resolve_labels(survey.labels, mapping, catalogue, covered_names)
        rename = {label: name and keys[name] for label, name in rename.items()}
        coverage = covered or frozenset(filter(None, rename.values()))
        if not coverage:
            raise FinerError(
                f"{path}: no mention shows which types were annotated. Name them with --covers TYPE."
            )
        plans.append(_Plan(path, survey.documents, rename, coverage))

    imported = ImportSummary()
    total = sum(plan.documents for plan in plans)

    def documents() -> Iterator[Document]:
        for plan in plans:
            for document in _read(plan, options, patient_list, bool(covered), imported):
                if budget and budget.unit == "patient" and not document.patient:
                    raise FinerError(
                        f"{plan.path}: a document names no patient, and differential privacy here is per "
                        "patient. Nothing was added. Give each document one, in the file or by --patients."
                    )
                progress("Sealing", total)
                yield document

    def record(event: str, added: AddResult) -> None:
        if not corrections.dry_run:
            audit(event, types=imported.types, gold=gold, **_answers(look_alikes, payers), **added.counts())

    added = store.add(
        documents(),
        declared=covered,
        gold=gold,
        spent=spent,
        look_alikes=look_alikes,
        payers=None if gold else payers,
        corrections=corrections,
        place=lambda: imported.last_place,
        on_stored=lambda: progress("Storing", total),
        before_commit=lambda added: record("examples_adding", added),
    )
    record("examples_added", added)
    return imported, added


def import_unannotated(
    notes: Iterable[tuple[Document, str]],
    store: ExampleStore,
    *,
    patients: PatientList | None = None,
    spent: Collection[bytes] = (),
    look_alikes: Verdict | None = None,
    payers: PayerCheck | None = None,
    corrections: Corrections = AS_USUAL,
    progress: Progress = lambda stage, total: None,
    audit: Callable[..., object] = lambda event, **fields: None,
) -> tuple[ImportSummary, AddResult]:
    """Import all of `notes`, each given with its place, or none. One stored with annotations is kept."""
    imported = ImportSummary()

    def documents() -> Iterator[Document]:
        for note, imported.last_place in notes:
            document = patients.assign(note, place=imported.last_place) if patients else note
            imported.without_patient += document.patient is None
            imported.without_id += not document.id
            progress("Sealing", None)
            yield document

    def record(event: str, added: AddResult) -> None:
        if not corrections.dry_run:
            audit(event, types=[], unannotated=True, **_answers(look_alikes, payers), **added.counts())

    added = store.add(
        documents(),
        spent=spent,
        look_alikes=look_alikes,
        payers=payers,
        corrections=corrections,
        place=lambda: imported.last_place,
        on_stored=lambda: progress("Storing", None),
        before_commit=lambda added: record("examples_adding", added),
    )
    record("examples_added", added)
    return imported, added


def _answers(look_alikes: Verdict | None, payers: PayerCheck | None) -> dict[str, object]:
    paying = {"shared_text": payers.shared_text, "lost_rounds": payers.lost_rounds} if payers else {}
    return {"look_alikes": look_alikes, **paying}


def _read(
    plan: _Plan, options: ReadOptions, patients: PatientList | None, stated: bool, imported: ImportSummary
) -> Iterator[Document]:
    def relabel(label: str) -> str | None:
        if label not in plan.rename:
            raise _changed(plan.path)
        return plan.rename[label]

    origin = "from --covers" if stated else "the types found; pass --covers if that is not right"
    expected = imported.report.documents + plan.documents
    for entry in stream_corpus(plan.path, imported.report, options=options, relabel=relabel):
        document = entry.covering(plan.coverage)
        if not document.types:
            imported.report.note(Finding.UNCOVERED, entry.place)
            continue
        if patients:
            document = patients.assign(document, place=entry.place)
        imported.coverage[document.types, "declared by the documents" if entry.declared else origin] += 1
        imported.without_patient += document.patient is None
        imported.last_place = entry.place
        yield document
    if imported.report.documents != expected:
        raise _changed(plan.path)


def _changed(path: Path) -> FinerError:
    return FinerError(f"{path}: changed while it was being read. Add it again once it is complete.")
