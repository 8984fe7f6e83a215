"""A backfill's work on either side of the model: notes to windows, and logits to a shard's lines."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from finer.backfill.lines import Work
from finer.backfill.notes import Batch, ErrorCode, Note
from finer_core.clinical.rules import Site
from finer_core.inference.pipeline import Finisher, Part, TaggedNote, slices
from finer_core.inference.processor import Processor
from finer_core.records import Record
from finer_core.text.decode import Logits


class Failure(Record):
    """A line of the failures file."""

    id: str | None
    source: str
    error_code: ErrorCode
    error: str


class Shard(Record):
    """One batch's output: the lines of each tagged note, and the failures. Its repr shows no text."""

    number: int
    notes_digest: str
    lines: tuple[str, ...]
    entities: int
    failures: tuple[Failure, ...]

    def __repr_args__(self) -> list[tuple[str, int]]:
        return [("number", self.number)]


class Lines(NamedTuple):
    """The output for some of a batch's notes."""

    lines: list[str]
    entities: int
    failures: list[Failure]


class Share:
    """Some consecutive notes of a batch. It touches nothing else, so a worker process can hold it."""

    def __init__(self, processor: Processor, site: Site, notes: Sequence[Note], work: Work) -> None:
        self._processor, self._site, self._notes, self._work = processor, site, notes, work
        self._texts, self._parts = [note.text for note in notes], list[Part]()

    def cut(self) -> list[bytes]:
        """Return the tokens of each of its windows."""
        (self._parts,) = slices(self._processor, self._texts, lambda: sys.maxsize)
        return [window.tokens for part in self._parts for window in part.windows]

    def finish(self, logits: Sequence[Logits | None]) -> Lines:
        """Return its output, given the logits of those windows."""
        about = [note.about for note in self._notes]
        finisher = Finisher(self._processor, self._texts, self._work.wanted, self._site, about)
        answers = finisher.feed(self._parts, logits)
        return lines_of(self._notes, answers, self._work, self._processor.release.version, self._site)


def lines_of(
    notes: Sequence[Note], answers: Iterable[TaggedNote], work: Work, version: str, site: Site
) -> Lines:
    """Return the output for some notes, given each one's answer."""
    lines, failures, count = [], [], 0
    for note, tagged in zip(notes, answers, strict=True):
        if tagged.error:
            note = note.failed("model_failed", tagged.error)
        if note.error_code:
            failures.append(
                Failure(id=note.id, source=note.source, error_code=note.error_code, error=note.error)
            )
        else:
            lines.append(work.lines(note, tagged, version, site))
            count += len(tagged.entities)
    return Lines(lines, count, failures)


def shard_of(batch: Batch, shares: Sequence[Lines]) -> Shard:
    """Join the output of a batch's shares, which are in order."""
    return Shard(
        number=batch.number,
        notes_digest=batch.digest(),
        lines=tuple(line for share in shares for line in share.lines),
        entities=sum(share.entities for share in shares),
        failures=tuple(failure for share in shares for failure in share.failures),
    )
