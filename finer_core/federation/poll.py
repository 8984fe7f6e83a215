"""The poll: small counts that the coordinator sees only as a total."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from finer_core.federation.quantiser import Vector
from finer_core.limits import MAX_COUNT
from finer_core.text.scoring import Counts

_HEADER = 5
_PER_TYPE = 4


@dataclass(frozen=True)
class Tally:
    """One site's answers, or several sites' summed. Verdicts and hold-out counts are of the polled model."""

    sites: int
    with_new_examples: int = 0
    entropy_votes: int = 0
    accepted: int = 0
    rejected: int = 0
    type_votes: Mapping[str, int] = field(default_factory=dict)
    holdout: Mapping[str, Counts] = field(default_factory=dict)


def poll_length(catalogue: Sequence[str]) -> int:
    """Return the number of uint32 values in a poll's vector for `catalogue`."""
    return _HEADER + _PER_TYPE * len(catalogue)


def holdout_cells(catalogue: Sequence[str]) -> dict[str, slice]:
    """Return where a poll's vector holds each type's hold-out counts."""
    votes = range(_HEADER, poll_length(catalogue), _PER_TYPE)
    return {name: slice(at + 1, at + _PER_TYPE) for name, at in zip(catalogue, votes, strict=True)}


def encode_tally(tally: Tally, catalogue: Sequence[str]) -> Vector:
    """Encode one site's answers as a vector. Counts are capped at MAX_COUNT, so that no sum wraps."""
    counts = [tally.sites, tally.with_new_examples, tally.entropy_votes, tally.accepted, tally.rejected]
    for name in catalogue:
        counts += [tally.type_votes.get(name, 0), *astuple(tally.holdout.get(name, Counts()))]
    return np.minimum(counts, MAX_COUNT).astype(np.uint32)


def decode_tally(total: Vector, catalogue: Sequence[str]) -> Tally:
    """Decode a poll's total. Each of its mappings leaves out the types whose counts are all zero."""
    sites, with_new_examples, entropy_votes, accepted, rejected = total[:_HEADER].tolist()
    rows = dict(zip(catalogue, total[_HEADER:].reshape(-1, _PER_TYPE).tolist(), strict=True))
    votes = {name: row[0] for name, row in rows.items() if row[0]}
    holdout = {name: Counts(*row[1:]) for name, row in rows.items() if any(row[1:])}
    return Tally(sites, with_new_examples, entropy_votes, accepted, rejected, votes, holdout)
