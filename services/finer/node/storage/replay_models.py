"""The sealed language models from which `fsl-review` replays earlier tasks."""

from collections.abc import Collection
from itertools import pairwise

from finer.runtime.database import TableStore
from finer_core.trust.sealing import Sealer

GENERATOR_CONTEXT = b"review generator"


class ReplayModels(TableStore):
    """Stores one review generator for each stretch of the examples' revisions."""

    def generators(self) -> dict[int, bytes]:
        """Return the sealed generators, by the last revision of the examples that each was made from."""
        return dict(self._database.rows("SELECT revision, sealed FROM generators ORDER BY revision"))

    def record_generator(self, revision: int, sealed: bytes) -> None:
        """Store the sealed generator of the notes since the previous one, up to `revision`."""
        self._database.execute("INSERT INTO generators VALUES (?, ?)", revision, sealed)

    def drop_generators(self, revisions: Collection[tuple[int, int]]) -> int:
        """Delete and count those made from any revision within one of these ranges."""
        with self._database.write() as rows:
            ends = [row[0] for row in rows.execute("SELECT revision FROM generators ORDER BY revision")]
            affected = [
                (end,)
                for start, end in pairwise([0, *ends])
                if any(first <= end and start < last for first, last in revisions)
            ]
            rows.executemany("DELETE FROM generators WHERE revision = ?", affected)
        return len(affected)

    def reseal_generators(self, sealer: Sealer) -> int:
        """Seal every generator under the newest key, scrub the old copies, and count them."""
        with self._database.write() as rows:
            found = rows.execute("SELECT sealed, revision FROM generators").fetchall()
            for old, revision in found:
                sealed = sealer.seal(sealer.open(old, context=GENERATOR_CONTEXT), context=GENERATOR_CONTEXT)
                rows.execute("UPDATE generators SET sealed = ? WHERE revision = ?", (sealed, revision))
        self._database.scrub()
        return len(found)
