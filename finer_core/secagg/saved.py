"""Save and load a sum that waits only for shares: a line of JSON, then the total as little-endian uint32.

It holds no secret and no readable share.
"""

import hashlib
from pathlib import Path
from typing import Literal

import numpy as np

from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.records import Record
from finer_core.secagg.aggregator_states import CollectingReveals
from finer_core.secagg.errors import Reason
from finer_core.secagg.masks import WORD
from finer_core.secagg.messages import KeyList, ShareDelivery, SurvivorSet, UnmaskRequest
from finer_core.secagg.parameters import Roster, SumParameters


class SavedSum(Record):
    """The header of a saved sum: its public messages, who dropped out, and the masked total's hash."""

    format: Literal[1] = 1
    terms: SumParameters
    key_list: KeyList
    deliveries: dict[str, ShareDelivery]
    survivors: SurvivorSet
    request: UnmaskRequest
    dropped: dict[str, Reason]
    total_sha256: bytes


def save(path: Path, state: CollectingReveals, dropped: dict[str, Reason]) -> None:
    """Write the header and the masked total to `path`, atomically."""
    header = SavedSum(
        terms=state.roster.parameters,
        key_list=state.roster.key_list,
        deliveries=state.deliveries,
        survivors=state.survivors,
        request=state.request,
        dropped=dropped,
        total_sha256=hashlib.sha256(state.masked_total.data).digest(),
    )
    with atomic_path(path) as partial, partial.open("xb") as file:
        file.write(header.encode() + b"\n")
        file.write(state.masked_total.data)


def load(path: Path) -> tuple[CollectingReveals, dict[str, Reason]]:
    """Read a saved sum's state and dropped sites. Raises FinerError if it is unreadable or damaged."""
    try:
        with path.open("rb") as file:
            header = SavedSum.decode(file.readline(), place=path)
            total = np.empty(header.terms.length, WORD)
            size = file.readinto(total.data.cast("B"))
    except OSError as error:
        raise FinerError(
            f"{path}: the saved sum cannot be read ({error.strerror}). Run a new round."
        ) from None
    if size != total.nbytes or hashlib.sha256(total.data).digest() != header.total_sha256:
        raise FinerError(f"{path}: the saved sum is damaged. Run a new round.")
    roster = Roster(header.terms, header.key_list)
    state = CollectingReveals(roster, header.deliveries, header.survivors, header.request, total)
    return state, dict(header.dropped)
