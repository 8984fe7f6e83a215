"""Where a backfill's tagging happens: the protocol, and the runners for this process."""

from collections.abc import Iterator, Set
from contextlib import closing
from typing import Protocol

from finer.backfill.archive import Archive
from finer.backfill.lines import Work
from finer.backfill.notes import Batch
from finer.backfill.shard_tagger import ShardTagger
from finer.backfill.tagging import Shard, lines_of, shard_of
from finer_core.clinical.rules import Site
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import finish_whole
from finer_core.release.manifest import Precision, Release
from finer_core.text.spans import Entity

GIVEN = "given"
"""The model version of entities that came with their notes."""


class Runner(Protocol):
    """Holds a release, ready to run in one precision."""

    precision: Precision
    packed: bool
    place: str  # in words

    def tag(self, archive: Archive, numbers: Set[int], work: Work, site: Site) -> Iterator[Shard]:
        """Yield the shards with these numbers, in any order."""


class LocalRunner:
    """Tags in this process, on the host's CPU or GPU."""

    def __init__(
        self, release: Release, options: EngineOptions, packed: bool, *, text_workers: int = 0
    ) -> None:
        self._engine, self._text_workers = load_engine(release, options, packed=packed), text_workers
        self.precision, self.packed = self._engine.session.precision, self._engine.session.packed
        self.place = f"this host's {'GPU' if self._engine.session.device == 'cuda' else 'CPU'}"

    def tag(self, archive: Archive, numbers: Set[int], work: Work, site: Site) -> Iterator[Shard]:
        """Yield the shards with these numbers, in order."""
        with closing(ShardTagger(self._engine, site, self._text_workers)) as tagger:
            for batch in chosen(archive, numbers):
                yield tagger.tag(batch, work)


class GivenSpansRunner:
    """Takes each note's own spans for its entities, and runs no model."""

    precision: Precision = "fp32"
    packed, place = False, "this host's CPU"

    def tag(self, archive: Archive, numbers: Set[int], work: Work, site: Site) -> Iterator[Shard]:
        """Yield the shards with these numbers, in order."""
        for batch in chosen(archive, numbers):
            answers = (
                finish_whole(
                    note.text, [Entity(*span, 1.0) for span in note.spans], work.wanted, site, note.about
                )
                for note in batch.notes
            )
            yield shard_of(batch, [lines_of(batch.notes, answers, work, GIVEN, site)])


def chosen(archive: Archive, numbers: Set[int]) -> Iterator[Batch]:
    """Read the archive, and yield the batches with these numbers."""
    return (batch for batch in archive.batches() if batch.number in numbers)
