"""What every party to one sum must agree on, and the checks that both sides make against it."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from finer_core.secagg.errors import ProtocolViolation, Reason
from finer_core.secagg.messages import Advertisement, Confirmation, KeyList
from finer_core.trust.signatures import verify

ADVERTISEMENT = "secagg advertisement"
SURVIVORS = "secagg survivors"


def threshold(sites: int, *, max_colluders: int) -> int:
    """Return how many of `sites` must stay to the end. A sum is possible only if that is at most `sites`.

    The second term makes any two such groups share an honest site; the third leaves two honest in a total.
    """
    return max(2 * sites // 3 + 1, (sites + max_colluders) // 2 + 1, max_colluders + 2)


def digest(*parts: bytes | str | int) -> bytes:
    """Return the SHA-256 of length-prefixed parts, the first of which names the purpose."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else str(part).encode()
        state.update(len(data).to_bytes(8, "big") + data)
    return state.digest()


@dataclass(frozen=True, kw_only=True)
class SumParameters:
    """The values that all parties to a sum must share.

    Each party fills these in from its own charter and from what it really loaded.
    """

    attempt: str
    cohort: Mapping[str, bytes]  # site name to Ed25519 public key
    max_colluders: int
    length: int  # of the uint32 vector
    binding: bytes  # a hash of whatever else the parties must share: round, plan, model...
    type_floor: int = 0  # the fewest sites that a total may hold a type from; 0 for no such rule
    types: tuple[str, ...] = ()  # that a site may declare under that rule

    def __post_init__(self) -> None:
        object.__setattr__(self, "cohort", dict(sorted(self.cohort.items())))
        if not self.attempt or not self.binding or self.length < 1 or self.max_colluders < 0:
            raise ProtocolViolation(
                Reason.BAD_TERMS, "the attempt, binding, length or collusion bound is not set"
            )
        if len(set(self.cohort.values())) < len(self.cohort):
            raise ProtocolViolation(Reason.BAD_TERMS, "two sites of the cohort have the same key")
        if self.threshold > len(self.cohort):
            raise ProtocolViolation(
                Reason.COHORT_TOO_SMALL,
                f"a cohort of {len(self.cohort)} cannot hide a site from {self.max_colluders} colluding with "
                f"the aggregator; it takes {self.max_colluders + 2} sites",
            )

    @property
    def threshold(self) -> int:
        """How many of the cohort must stay to the end, and how many shares rebuild a secret."""
        return threshold(len(self.cohort), max_colluders=self.max_colluders)

    @cached_property
    def context(self) -> bytes:
        """A hash of all the parameters, covered by every signature and key derivation of the sum."""
        members = (part for member in self.cohort.items() for part in member)
        numbers = (self.max_colluders, self.threshold, self.length)
        plain = digest("finer secagg 1", self.binding, self.attempt, *numbers, *members)
        return digest("type floor", plain, self.type_floor, *self.types) if self.type_floor else plain

    def seed_commitment(self, site: str, seed: bytes) -> bytes:
        """Return the hash that commits `site` to its seed for this sum."""
        return digest("seed commitment", self.context, site, seed)

    def advertised(self, message: Advertisement) -> bytes:
        """Return the hash that an advertisement's signature covers."""
        keys = (message.channel_key, message.mask_key)
        return digest(
            "advertisement", self.context, message.site, *keys, message.seed_commitment, *message.types
        )

    def check_advertisement(self, message: Advertisement) -> None:
        """Raise ProtocolViolation unless the site, which must be in the cohort, signed it for this sum."""
        site = message.site
        if not verify(self.cohort[site], ADVERTISEMENT, self.advertised(message), message.signature):
            raise ProtocolViolation(
                Reason.BAD_SIGNATURE,
                f"{site} did not sign these keys for this sum: they were replaced, or that site has another "
                "charter, attempt, cohort, plan or model",
                site,
            )
        if list(message.types) != sorted(set(message.types) & set(self.types)):
            raise ProtocolViolation(
                Reason.MALFORMED, f"{site} declared a type twice, or an unknown one", site
            )

    def check_group(self, sites: Sequence[str], *, within: Collection[str], what: str) -> None:
        """Check that a list from the aggregator names enough known sites, each once and in order."""
        if not set(sites) <= set(within):
            raise ProtocolViolation(
                Reason.UNLISTED_SITE, f"{what} names a site that has no part in this step"
            )
        if list(sites) != sorted(set(sites)):
            raise ProtocolViolation(Reason.MALFORMED, f"{what} repeats a site or is out of order")
        if len(sites) < self.threshold:
            raise ProtocolViolation(
                Reason.TOO_FEW_SITES, f"{what} has {len(sites)} sites, and needs {self.threshold}"
            )


@dataclass(frozen=True)
class Roster:
    """A sum's parameters with its key list, which all that follows step 1 is bound to."""

    parameters: SumParameters
    key_list: KeyList

    @cached_property
    def keys(self) -> dict[str, Advertisement]:
        """Each listed site's advertisement, by name, in the key list's order."""
        return {message.site: message for message in self.key_list.advertisements}

    @cached_property
    def places(self) -> dict[str, int]:
        """The point at which each site's shares are evaluated."""
        return {site: place for place, site in enumerate(self.keys, start=1)}

    @cached_property
    def context(self) -> bytes:
        """A hash of the parameters and the key list."""
        advertised = map(self.parameters.advertised, self.keys.values())
        return digest("key list", self.parameters.context, *advertised)

    @cached_property
    def summed_types(self) -> frozenset[str]:
        """The types that enough listed sites declared. Under a type floor, sites send zeros for the rest."""
        counts = self._annotators(self.keys)
        return frozenset(name for name, sites in counts.items() if sites >= self.parameters.type_floor)

    def check_annotators(self, sites: Iterable[str], *, what: str) -> None:
        """Raise ProtocolViolation if a total of `sites` would hold some type from too few of them.

        Every site checks every type, since the others' signatures can unmask a total without an annotator's.
        """
        floor = self.parameters.type_floor
        if bare := sorted(
            t for t, n in self._annotators(sites).items() if t in self.summed_types and n < floor
        ):
            raise ProtocolViolation(
                Reason.TOO_FEW_ANNOTATORS,
                f"{what} has fewer than {floor} sites that annotate {', '.join(bare)}",
            )

    def _annotators(self, sites: Iterable[str]) -> Counter[str]:
        return Counter(name for site in sites for name in self.keys[site].types)

    def share_digest(self, owner: str, holder: str, share: bytes) -> bytes:
        """Return the hash that commits `owner` to the share that it dealt to `holder`."""
        return digest("share", self.context, owner, holder, share)

    def confirmed(self, survivors: Sequence[str]) -> bytes:
        """Return the hash that a confirmation's signature covers."""
        return digest("survivors", self.context, *survivors)

    def check_confirmation(self, message: Confirmation, confirmed: bytes) -> None:
        """Raise ProtocolViolation unless the message's site signed the hash `confirmed`."""
        site = message.site
        if not verify(self.parameters.cohort[site], SURVIVORS, confirmed, message.signature):
            raise ProtocolViolation(
                Reason.BAD_SIGNATURE, f"{site} did not sign this survivor set and key list", site
            )
