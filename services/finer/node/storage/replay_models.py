"""The sealed language models from which `fsl-review` replays earlier tasks."""

from collections.abc import Callable, Collection
from itertools import pairwise

from finer.runtime.database import Database

GENERATOR_CONTEXT = b"review generator"


class ReplayModels:
    """Stores one review generator for each stretch of the examples' revisions."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def generators(self) -> dict[int, bytes]:
        """Sealed review generators, by the last revision of the examples that each was made from."""
        with self._database.read() as rows:
            return {row[0]: row[1] for row in rows.execute("SELECT * FROM generators ORDER BY revision")}

    def record_generator(self, revision: int, sealed: bytes) -> None:
        with self._database.write() as rows:
            rows.execute("INSERT INTO generators VALUES (?, ?)", (revision, sealed))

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

    def reseal_generators(self, reseal: Callable[[bytes], bytes]) -> int:
        with self._database.write() as rows:
            found = rows.execute("SELECT sealed, revision FROM generators").fetchall()
            rows.executemany(
                "UPDATE generators SET sealed = ? WHERE revision = ?", [(reseal(s), at) for s, at in found]
            )
        self._database.scrub()
        return len(found)
