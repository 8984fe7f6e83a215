"""What an import does, counted as it goes."""

import json
import sqlite3
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

from finer.node.storage.example_codec import ExampleCodec

SPAN_CHANGES = ("added", "changed", "removed")
_PLACES_KEPT = 5


@dataclass(frozen=True, slots=True)
class AddResult:
    """What an import did, in notes. One given twice in the import counts once, and once as `repeated`."""

    new: int
    merged: int
    unchanged: int
    repeated: int
    overlaps: int
    """Spans lost because they overlap a span from another annotation of the same note."""
    revision: int
    in_training: int
    """Notes of a gold set that are stored for training, and were left as they are."""
    gold_set_aside: int
    """Gold notes that are no fair test, since their text or patient has been in training."""
    kept_out: int
    """Notes of an ordinary import that will not train, since a gold set has their text or patient."""
    look_alikes_judged: int
    """Sets of patient ids that look alike, to which the operator's verdict was applied."""
    respelled: int
    """Notes whose patient was stored under another spelling of the same id."""
    shared_text_judged: int
    """Patients with another's text, to whom the operator's verdict was applied."""
    charged_lost_rounds: int
    """Notes whose units were charged for rounds whose payers the ledger had lost."""
    left_without_patient: int
    """Annotated notes that an unannotated import would have given a patient."""
    corrected: int
    """Notes in which a stored span was changed or removed."""
    amended: int
    """Stored notes whose text was replaced."""
    beside: int
    """Documents that look like an amended version of a stored note, and are stored beside it."""
    not_amended: int
    """Documents passed over, since the note that they amend is unclear, or not this import's to change."""
    superseded: int
    """Documents passed over, since they have the text that a stored note had before it was amended."""
    spans: dict[str, dict[str, int]]
    """For each type, the spans added, changed and removed."""
    places: dict[str, list[str]] = field(repr=False)
    """Where the first notes of the last five counts are in the import. A file's name may be an id."""

    def counts(self) -> dict[str, Any]:
        """Return all but the `places`, which must not reach a log."""
        return {name: getattr(self, name) for name in _COUNTS} | {"spans": self.spans}


_COUNTS = [each.name for each in fields(AddResult) if each.type is int]


class ImportTally:
    """Counts the outcomes of one import. Its methods take the number of a staged note."""

    def __init__(self, connection: sqlite3.Connection, codec: ExampleCodec) -> None:
        self._connection = connection
        self._codec = codec
        self._spans = Counter[tuple[str, str]]()
        self._places: dict[str, list[str]] = {}
        self._corrected: set[int] = set()
        self.counts = Counter[str]()

    def note(self, staged: int, outcome: str) -> None:
        """Count an outcome that the operator may want to look into, and keep its first few places."""
        self.counts[outcome] += 1
        if len(places := self._places.setdefault(outcome, [])) < _PLACES_KEPT:
            query = "SELECT place FROM staged_names WHERE note = ?"
            (sealed,) = self._connection.execute(query, (staged,)).fetchone()
            places.append(json.loads(self._codec.open_staged(sealed)))

    def count_spans(self, staged: int, changes: Counter[tuple[str, str]]) -> None:
        """Add a note's `span_changes`."""
        self._spans.update(changes)
        if any(change != "added" for _, change in changes) and staged not in self._corrected:
            self._corrected.add(staged)
            self.note(staged, "corrected")

    def result(self, revision: int) -> AddResult:
        """Return all that was counted, for an import that leaves the store at `revision`."""
        types = sorted({name for name, _ in self._spans})
        spans = {name: {change: self._spans[name, change] for change in SPAN_CHANGES} for name in types}
        counts = {name: self.counts[name] for name in _COUNTS} | {"revision": revision}
        return AddResult(spans=spans, places=self._places, **counts)
