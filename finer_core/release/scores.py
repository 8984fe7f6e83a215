"""What a site measured of a release. It lies in the release's folder, but outside the manifest."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt

from finer_core.errors import FinerError
from finer_core.files import remove_partials, write_atomic
from finer_core.records import Record
from finer_core.text.scoring import Counts

SCORES = "scores.json"


class _TypeCounts(Record):
    correct: NonNegativeInt
    predicted: NonNegativeInt
    support: NonNegativeInt


class SiteScores(Record):
    """A release's scores.json: the counts of each type that was measured."""

    format: Literal[1] = 1
    types: dict[str, _TypeCounts]


def read_scores(folder: Path) -> Mapping[str, Counts]:
    """Return the counts by type of the release in `folder`: none if they are missing or unreadable."""
    with suppress(OSError, FinerError):
        types = SiteScores.read(folder / SCORES).types
        return {name: Counts(c.correct, c.predicted, c.support) for name, c in types.items()}
    return {}


def write_scores(folder: Path, scores: Mapping[str, Counts]) -> None:
    """Replace the counts of the release in `folder`, if they differ. The caller must be its only writer."""
    types = {
        name: _TypeCounts(correct=c.correct, predicted=c.predicted, support=c.support)
        for name, c in scores.items()
    }
    if read_scores(folder) != dict(scores):
        remove_partials(folder)
        write_atomic(folder / SCORES, SiteScores(types=types).encode())
