"""Where a backfill's tagging happens: the protocol, and the runner for this process."""

from collections.abc import Iterator, Set
from contextlib import closing
from typing import Protocol

from finer.backfill.archive import Archive
from finer.backfill.notes import Batch
from finer.backfill.shard_tagger import ShardTagger
from finer.backfill.tagging import Shard
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import TagOptions
from finer_core.release.manifest import Precision, Release


class Runner(Protocol):
    """Holds a release, ready to run in one precision."""

    precision: Precision
    packed: bool
    place: str  # in words

    def tag(self, archive: Archive, numbers: Set[int], wanted: TagOptions) -> Iterator[Shard]:
        """Yield the shards with these numbers, in any order."""


class LocalRunner:
    """Tags in this process, on the host's CPU or GPU."""

    def __init__(
        self, release: Release, options: EngineOptions, packed: bool, *, text_workers: int = 0
    ) -> None:
        self._engine, self._text_workers = load_engine(release, options, packed=packed), text_workers
        self.precision, self.packed = self._engine.session.precision, self._engine.session.packed
        self.place = f"this host's {'GPU' if self._engine.session.device == 'cuda' else 'CPU'}"

    def tag(self, archive: Archive, numbers: Set[int], wanted: TagOptions) -> Iterator[Shard]:
        """Yield the shards with these numbers, in order."""
        with closing(ShardTagger(self._engine, self._text_workers)) as tagger:
            for batch in chosen(archive, numbers):
                yield tagger.tag(batch, wanted)


def chosen(archive: Archive, numbers: Set[int]) -> Iterator[Batch]:
    """Read the archive, and yield the batches with these numbers."""
    return (batch for batch in archive.batches() if batch.number in numbers)
