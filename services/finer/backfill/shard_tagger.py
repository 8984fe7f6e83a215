"""Tags a batch with worker processes that split and decode, while this process runs the model for all."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from finer.backfill.lines import Work
from finer.backfill.notes import Batch, Note
from finer.backfill.tagging import Lines, Shard, Share, shard_of
from finer.runtime.workers import WorkerError, Workers
from finer_core.clinical.rules import Site
from finer_core.errors import FinerError
from finer_core.inference.batches import JoinedLogits
from finer_core.inference.engine import Engine
from finer_core.text.windows import ModelInput

_SHARE_CHARACTERS = 100_000  # ten of a GPU's batches, and a twentieth of a full shard
_PATIENCE = 1800  # seconds: a share holds whole notes, however long


class ShardTagger:
    """Tags batches into shards, with `text_workers` processes that start at the first and end at `close`."""

    def __init__(self, engine: Engine, site: Site, text_workers: int) -> None:
        self._engine, self._site, self._count = engine, site, text_workers
        self._runner, self._model_thread = asyncio.Runner(), ThreadPoolExecutor(1, "model")
        self._workers: Workers | None = None

    def tag(self, batch: Batch, work: Work) -> Shard:
        """Tag a batch. A failure that a retry could mend, such as a lack of memory, is raised."""
        if not self._count:
            share = Share(self._engine.processor, self._site, batch.notes, work)
            return shard_of(batch, [share.finish(self._logits(share.cut()))])
        try:
            return shard_of(batch, self._runner.run(self._in_workers(batch.notes, work)))
        except WorkerError as error:
            raise FinerError(f"a text worker failed: {error} The same command resumes the run.") from None

    def close(self) -> None:
        """End the workers."""
        if self._workers is not None:
            self._workers.close()
        self._runner.close()
        self._model_thread.shutdown(cancel_futures=True)

    async def _in_workers(self, notes: Sequence[Note], work: Work) -> list[Lines]:
        if self._workers is None:
            self._workers = Workers(self._count, patience=_PATIENCE)
            await self._workers.start()
        return await asyncio.gather(*(self._in_one(self._workers, some, work) for some in _shares(notes)))

    async def _in_one(self, workers: Workers, notes: Sequence[Note], work: Work) -> Lines:
        load = sum(len(note.text) for note in notes)
        with closing(workers.host(load, Share, (self._engine.processor, self._site), notes, work)) as share:
            tokens = await share.call(Share.cut)
            logits = await asyncio.wrap_future(self._model_thread.submit(self._logits, tokens))
            return await share.call(Share.finish, logits)

    def _logits(self, tokens: list[bytes]) -> JoinedLogits:
        return JoinedLogits(self._engine.logits(list(map(ModelInput, tokens))))


def _shares(notes: Sequence[Note]) -> Iterator[Sequence[Note]]:
    start = characters = 0
    for stop, note in enumerate(notes, 1):
        if (characters := characters + len(note.text)) >= _SHARE_CHARACTERS or stop == len(notes):
            yield notes[start:stop]
            start, characters = stop, 0
