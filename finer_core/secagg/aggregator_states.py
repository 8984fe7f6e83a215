"""The aggregator's states. Each checks one kind of message from the sites, and closes into the next state."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from finer_core.secagg import shamir
from finer_core.secagg.derivation import agree, own_mask, pair_mask
from finer_core.secagg.errors import ProtocolViolation, Reason, SumFailed
from finer_core.secagg.masks import WORD, Mask, Vector, add_chunks, add_masks
from finer_core.secagg.messages import (
    Advertisement,
    Confirmation,
    DealtShares,
    KeyList,
    RevealedShares,
    ShareDelivery,
    SurvivorSet,
    UnmaskRequest,
)
from finer_core.secagg.parameters import Roster, SumParameters

_Message = TypeVar("_Message")
_DIGEST_BYTES = 32
_CIPHERTEXT_BYTES = 2 * shamir.SHARE_BYTES + 16


class Collecting(Generic[_Message]):
    """The base of the states: the sites that are invited to a step, and the messages received from them."""

    step: ClassVar[str]

    def __init__(self, invited: Iterable[str]) -> None:
        self.invited = tuple(sorted(invited))
        self.received: dict[str, _Message] = {}

    def in_order(self) -> dict[str, _Message]:
        """Return the messages received so far, sorted by site."""
        return {site: self.received[site] for site in self.invited if site in self.received}


class CollectingKeys(Collecting[Advertisement]):
    """Step 1: collects the cohort's signed public keys."""

    step = "advertise"

    def __init__(self, parameters: SumParameters) -> None:
        super().__init__(parameters.cohort)
        self._parameters = parameters
        self._probe = X25519PrivateKey.generate()

    def check(self, site: str, message: Advertisement) -> None:
        """Refuse a malformed or badly signed advertisement, or a repeated or unusable key.

        Every site would refuse a key list with a bad entry.
        """
        if message.site != site or len(message.seed_commitment) != _DIGEST_BYTES:
            raise ProtocolViolation(Reason.MALFORMED, f"{site} sent a malformed advertisement", site)
        self._parameters.check_advertisement(message)
        taken = {key for other in self.received.values() for key in (other.channel_key, other.mask_key)}
        if len({message.channel_key, message.mask_key} - taken) != 2:
            raise ProtocolViolation(Reason.BAD_KEY, f"{site} advertised a key that is already in use", site)
        for key in (message.channel_key, message.mask_key):
            agree(self._probe, key, owner=site)

    def close(self) -> "CollectingShares":
        """Fix the key list, and go on to collect shares from the sites in it."""
        return CollectingShares(Roster(self._parameters, KeyList(tuple(self.in_order().values()))))


class CollectingShares(Collecting[DealtShares]):
    """Step 2: collects each listed site's encrypted shares."""

    step = "deal"

    def __init__(self, roster: Roster) -> None:
        super().__init__(roster.keys)
        self.roster = roster

    def check(self, site: str, message: DealtShares) -> None:
        """Refuse a deal unless it has one share of the right size for each listed site, in order."""
        found = [
            (
                share.sender,
                share.recipient,
                len(share.ciphertext),
                len(share.seed_digest),
                len(share.key_digest),
            )
            for share in message.shares
        ]
        if found != [(site, peer, _CIPHERTEXT_BYTES, _DIGEST_BYTES, _DIGEST_BYTES) for peer in self.invited]:
            raise ProtocolViolation(
                Reason.MALFORMED, f"{site} did not deal one share to each listed site", site
            )

    def close(self) -> "CollectingInputs":
        """Sort the shares by recipient, and go on to collect inputs from the sites that dealt."""
        _check_annotators(self.roster, self.received, what="the list of dealers")
        dealt = self.in_order().values()
        deliveries = {
            site: ShareDelivery(tuple(dealer.shares[self.roster.places[site] - 1] for dealer in dealt))
            for site in self.in_order()
        }
        return CollectingInputs(self.roster, deliveries)


class Upload:
    """A masked input that has been read once, to learn its size and to recognise it if it comes again."""

    def __init__(self, read: Callable[[], Iterable[bytes]]) -> None:
        self.read = read
        self.size = 0
        state = hashlib.sha256()
        for chunk in read():
            state.update(chunk)
            self.size += len(chunk)
        self.digest = state.digest()


class CollectingInputs(Collecting[bytes]):
    """Step 3: collects masked inputs. It keeps the running total, and of each upload only its digest."""

    step = "mask"

    def __init__(self, roster: Roster, deliveries: dict[str, ShareDelivery]) -> None:
        super().__init__(deliveries)
        self.roster = roster
        self.deliveries = deliveries
        self._total = np.zeros(roster.parameters.length, WORD)

    def add(self, site: str, upload: Upload) -> None:
        """Add an upload of the right size to the total. Raises SumFailed if it cannot be read again."""
        if upload.size != self._total.nbytes:
            raise ProtocolViolation(
                Reason.BAD_INPUT, f"{site} sent {upload.size} of {self._total.nbytes} bytes", site
            )
        try:
            whole = add_chunks(self._total, upload.read()) == upload.size
        except Exception:  # whatever the reader raised, part of a vector may be in the total
            whole = False
        if not whole:
            raise SumFailed(Reason.ABORTED, f"the stored upload of {site} could not be read a second time")

    def close(self) -> "CollectingConfirmations":
        """Fix the survivor set as the sites whose inputs were added, and go on to collect confirmations."""
        survivors = SurvivorSet(tuple(self.in_order()))
        _check_annotators(self.roster, survivors.sites, what="the survivor set")
        return CollectingConfirmations(self.roster, self.deliveries, survivors, self._total)


class CollectingConfirmations(Collecting[Confirmation]):
    """Step 4: collects the survivors' signatures over the survivor set."""

    step = "confirm"

    def __init__(
        self, roster: Roster, deliveries: dict[str, ShareDelivery], survivors: SurvivorSet, total: Vector
    ) -> None:
        super().__init__(survivors.sites)
        self._roster = roster
        self._deliveries = deliveries
        self.survivors = survivors
        self._total = total

    def check(self, site: str, message: Confirmation) -> None:
        """Refuse a confirmation unless `site` itself signed this survivor set and key list."""
        if message.site != site:
            raise ProtocolViolation(Reason.MALFORMED, f"{site} sent a confirmation in another's name", site)
        self._roster.check_confirmation(message, self._roster.confirmed(self.survivors.sites))

    def close(self) -> "CollectingReveals":
        """Put the confirmations into the unmask request, and go on to collect revealed shares."""
        request = UnmaskRequest(tuple(self.in_order().values()))
        return CollectingReveals(self._roster, self._deliveries, self.survivors, request, self._total)


class CollectingReveals(Collecting[RevealedShares]):
    """Step 5: collects the shares from which the masks are rebuilt."""

    step = "unmask"

    def __init__(
        self,
        roster: Roster,
        deliveries: dict[str, ShareDelivery],
        survivors: SurvivorSet,
        request: UnmaskRequest,
        total: Vector,
    ) -> None:
        super().__init__(confirmation.site for confirmation in request.confirmations)
        self.roster = roster
        self.deliveries = deliveries
        self.survivors = survivors
        self.request = request
        self.masked_total = total
        self._gone = [site for site in sorted(deliveries) if site not in survivors.sites]

    def check(self, site: str, message: RevealedShares) -> None:
        """Refuse a reply unless it has just the shares that are due, each matching its dealer's digest."""
        dealt = {share.sender: share for share in self.deliveries[site].shares}
        wanted = [(owner, dealt[owner].seed_digest) for owner in self.survivors.sites]
        wanted += [(owner, dealt[owner].key_digest) for owner in self._gone]
        found = [
            (share.owner, self.roster.share_digest(share.owner, site, share.value))
            for share in (*message.seeds, *message.mask_keys)
        ]
        if found != wanted or len(message.mask_keys) != len(self._gone):
            raise ProtocolViolation(
                Reason.BAD_SHARE, f"{site} did not reveal the shares that it was dealt", site
            )

    def close(self) -> Vector:
        """Take the masks off the total, in place."""
        holders = list(self.in_order())[: self.roster.parameters.threshold]
        replies = [(self.roster.places[site], self.received[site]) for site in holders]
        masks = []
        for n, site in enumerate(self.survivors.sites):
            seed = shamir.combine((place, reply.seeds[n].value) for place, reply in replies)
            masks.append(-self._own_mask(site, seed))
        for n, site in enumerate(self._gone):
            key = shamir.combine((place, reply.mask_keys[n].value) for place, reply in replies)
            masks += self._pair_masks(site, key)
        add_masks(self.masked_total, masks, out=self.masked_total)
        return self.masked_total

    def _own_mask(self, site: str, seed: bytes) -> Mask:
        if self.roster.parameters.seed_commitment(site, seed) != self.roster.keys[site].seed_commitment:
            raise SumFailed(Reason.BAD_SECRET, f"{site} dealt shares of a seed it did not commit to", site)
        return own_mask(self.roster, site, seed)

    def _pair_masks(self, site: str, secret: bytes) -> Sequence[Mask]:
        """Return the masks that absent `site` would have added, which cancel the survivors' halves."""
        key = X25519PrivateKey.from_private_bytes(secret)
        if key.public_key().public_bytes_raw() != self.roster.keys[site].mask_key:
            raise SumFailed(Reason.BAD_SECRET, f"{site} dealt shares of a key it did not advertise", site)
        return [
            pair_mask(
                self.roster, agree(key, self.roster.keys[peer].mask_key, owner=peer), site=site, peer=peer
            )
            for peer in self.survivors.sites
        ]


def _check_annotators(roster: Roster, sites: Iterable[str], *, what: str) -> None:
    """End the attempt as soon as no site would sign its survivor set."""
    try:
        roster.check_annotators(sites, what=what)
    except ProtocolViolation as violation:
        raise SumFailed(violation.reason, violation.detail) from None
