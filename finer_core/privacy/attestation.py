"""A site's statement of the privacy budget that it has spent. None of it depends on the notes."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from finer_core.privacy.accounting import History, Mechanism
from finer_core.privacy.config import Unit
from finer_core.records import Record, added_field

ATTESTATION_DOMAIN = "privacy checkpoint"


class Charge(Record):
    """A site's nth private round, charged to its groups from `oldest` to n."""

    id: bytes = Field(max_length=16)  # random, so that two histories of one length differ
    oldest: int = Field(ge=1)
    unit: Unit
    noise: float = Field(ge=0.1, le=1e9)
    sampling_rate: float = Field(gt=0, le=1)
    steps: int = Field(ge=1, le=1000)

    @property
    def mechanism(self) -> Mechanism:
        """The round's noise, sampling rate and steps, as the accounting takes them."""
        return Mechanism(self.noise, self.sampling_rate, self.steps)


class PrivacyAttestation(Record):
    """A site's charges and audit head, which it signs and leaves with the aggregator.

    The log's length would show the gate's verdicts, so the head is sealed. Only release 0.1.0 gave it in the
    clear, as `audit_entries` and `audit_digest`.
    """

    format: Literal[1] = 1
    federation: str
    site: str
    charter_version: int
    audit_entries: int
    audit_digest: str
    charges: tuple[Charge, ...]
    sealed_head: bytes = added_field(b"")


def histories(charges: Sequence[Charge]) -> list[History]:
    """Return the rounds that each group has been charged for, group 1 first."""
    groups: list[list[Mechanism]] = []
    for charge in charges:
        groups.append([])
        for group in groups[charge.oldest - 1 :]:
            group.append(charge.mechanism)
    return [tuple(group) for group in groups]


def lost_charges(own: Sequence[Charge], echoed: Sequence[Charge]) -> list[Charge]:
    """Return the echoed charges that `own` lacks, widened so that adding them cannot under-count.

    Nobody knows in which lost round a unit first trained, so the first lost round's group pays for them all.
    If `own` has gone another way since, group numbers no longer agree, and every group pays.
    """
    known = {charge.id for charge in own}
    continues = [charge.id for charge in own] == [charge.id for charge in echoed[: len(own)]]
    return [
        charge.model_copy(update={"oldest": min(charge.oldest, len(own) + 1) if continues else 1})
        for charge in echoed
        if charge.id not in known
    ]
