"""A site's states. Each checks the aggregator's next message, and makes the next state with its reply."""

import secrets
from dataclasses import dataclass, field, replace

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from finer_core.secagg import shamir
from finer_core.secagg.derivation import CHANNEL_NONCE, agree, channel, own_mask, pair_mask
from finer_core.secagg.errors import ProtocolViolation, Reason
from finer_core.secagg.masks import WORD, MaskedInput, Vector, add_masks
from finer_core.secagg.messages import (
    Advertisement,
    Confirmation,
    DealtShares,
    KeyList,
    RevealedShare,
    RevealedShares,
    SealedShare,
    ShareDelivery,
    SurvivorSet,
    UnmaskRequest,
)
from finer_core.secagg.parameters import ADVERTISEMENT, SURVIVORS, Roster, SumParameters
from finer_core.trust.signatures import Signer


@dataclass(frozen=True, repr=False)
class HeldShares:
    """This site's shares of one dealer's two secrets."""

    seed: bytes
    mask_key: bytes


@dataclass(frozen=True)
class Revealed:
    """The last state, after step 5, which keeps only the reply."""

    reply: RevealedShares


@dataclass(frozen=True)
class Confirmed:
    """The state after step 4, with the survivor set that this site signed."""

    roster: Roster
    survivors: tuple[str, ...]
    held: dict[str, HeldShares]
    reply: Confirmation

    def unmask(self, request: UnmaskRequest) -> Revealed:
        """Check that enough survivors signed the same set, and reveal the shares that it calls for."""
        signers = [confirmation.site for confirmation in request.confirmations]
        self.roster.parameters.check_group(signers, within=self.survivors, what="the list of confirmations")
        confirmed = self.roster.confirmed(self.survivors)
        for confirmation in request.confirmations:
            self.roster.check_confirmation(confirmation, confirmed)
        # The set that this site signed decides which one of a dealer's two shares leaves; the request cannot.
        gone = [site for site in self.held if site not in self.survivors]
        return Revealed(
            RevealedShares(
                seeds=tuple(RevealedShare(site, self.held[site].seed) for site in self.survivors),
                mask_keys=tuple(RevealedShare(site, self.held[site].mask_key) for site in gone),
            )
        )


@dataclass(frozen=True)
class Masked:
    """The state after step 3, with the shares that this site holds for each dealer."""

    roster: Roster
    name: str
    held: dict[str, HeldShares]
    reply: MaskedInput

    def confirm(self, survivors: SurvivorSet, signer: Signer) -> Confirmed:
        """Sign a survivor set of enough dealers, this site among them."""
        self.roster.parameters.check_group(survivors.sites, within=self.held, what="the survivor set")
        if self.name not in survivors.sites:
            raise ProtocolViolation(Reason.LEFT_OUT, "the survivor set leaves this site out")
        self.roster.check_annotators(survivors.sites, what="the survivor set")
        signature = signer.sign(SURVIVORS, self.roster.confirmed(survivors.sites))
        return Confirmed(self.roster, survivors.sites, self.held, Confirmation(self.name, signature))


@dataclass(frozen=True)
class Dealt:
    """The state after step 2, with this site's seed and the secrets that it shares with each peer."""

    roster: Roster
    name: str
    seed: bytes = field(repr=False)
    channel_secrets: dict[str, bytes] = field(repr=False)
    mask_secrets: dict[str, bytes] = field(repr=False)
    reply: DealtShares

    def mask(self, delivery: ShareDelivery, vector: Vector) -> Masked:
        """Open and check the delivered shares, and add this site's own mask and pair masks to `vector`."""
        parameters = self.roster.parameters
        dealers = [share.sender for share in delivery.shares]
        parameters.check_group(dealers, within=self.roster.keys, what="the delivery of shares")
        if self.name not in dealers:
            raise ProtocolViolation(Reason.LEFT_OUT, "the delivery of shares leaves this site out")
        held = {share.sender: self._open(share) for share in delivery.shares}
        if vector.dtype != np.uint32 or vector.shape != (parameters.length,):
            raise ProtocolViolation(
                Reason.BAD_INPUT, f"the input is not a vector of {parameters.length} uint32 values"
            )
        masks = [own_mask(self.roster, self.name, self.seed)] + [
            pair_mask(self.roster, self.mask_secrets[peer], site=self.name, peer=peer)
            for peer in dealers
            if peer != self.name
        ]
        masked = np.empty(parameters.length, WORD)
        add_masks(vector, masks, out=masked)
        return Masked(self.roster, self.name, held, MaskedInput(masked))

    def _open(self, share: SealedShare) -> HeldShares:
        sender = share.sender
        violation = ProtocolViolation(
            Reason.BAD_SHARE, f"the share from {sender} is not one it made for this site", sender
        )
        cipher = channel(self.roster, self.channel_secrets[sender], sender=sender, recipient=self.name)
        try:
            plain = cipher.decrypt(CHANNEL_NONCE, share.ciphertext, None)
        except InvalidTag:
            raise violation from None
        held = HeldShares(plain[: shamir.SHARE_BYTES], plain[shamir.SHARE_BYTES :])
        if (
            share.recipient != self.name
            or len(plain) != 2 * shamir.SHARE_BYTES
            or share.seed_digest != self.roster.share_digest(sender, self.name, held.seed)
            or share.key_digest != self.roster.share_digest(sender, self.name, held.mask_key)
        ):
            raise violation
        return held


class Advertised:
    """The first state, with secrets that serve this attempt only and are never stored."""

    def __init__(self, parameters: SumParameters, name: str, signer: Signer, types: tuple[str, ...]) -> None:
        if name not in parameters.cohort:
            raise ProtocolViolation(Reason.LEFT_OUT, "the cohort leaves this site out")
        self._parameters = parameters
        self._channel_key = X25519PrivateKey.generate()
        self._mask_key = X25519PrivateKey.generate()
        self._seed = secrets.token_bytes(shamir.SECRET_BYTES)
        unsigned = Advertisement(
            site=name,
            channel_key=self._channel_key.public_key().public_bytes_raw(),
            mask_key=self._mask_key.public_key().public_bytes_raw(),
            seed_commitment=parameters.seed_commitment(name, self._seed),
            signature=b"",
            types=tuple(sorted(set(types) & set(parameters.types))),
        )
        self.reply = replace(unsigned, signature=signer.sign(ADVERTISEMENT, parameters.advertised(unsigned)))

    def deal(self, key_list: KeyList) -> Dealt:
        """Check the key list, split the seed and the mask key, and encrypt a share of each for every site."""
        self._check(key_list)
        roster, name = Roster(self._parameters, key_list), self.reply.site
        peers = roster.keys.items()
        channel_secrets = {site: agree(self._channel_key, ad.channel_key, owner=site) for site, ad in peers}
        mask_secrets = {site: agree(self._mask_key, ad.mask_key, owner=site) for site, ad in peers}
        seeds, keys = (
            shamir.split(secret, holders=len(peers), threshold=self._parameters.threshold)
            for secret in (self._seed, self._mask_key.private_bytes_raw())
        )
        shares = []
        for peer, seed, key in zip(roster.keys, seeds, keys, strict=True):
            cipher = channel(roster, channel_secrets[peer], sender=name, recipient=peer)
            shares.append(
                SealedShare(
                    sender=name,
                    recipient=peer,
                    ciphertext=cipher.encrypt(CHANNEL_NONCE, seed + key, None),
                    seed_digest=roster.share_digest(name, peer, seed),
                    key_digest=roster.share_digest(name, peer, key),
                )
            )
        return Dealt(roster, name, self._seed, channel_secrets, mask_secrets, DealtShares(tuple(shares)))

    def _check(self, key_list: KeyList) -> None:
        parameters, listed = self._parameters, key_list.advertisements
        parameters.check_group([ad.site for ad in listed], within=parameters.cohort, what="the key list")
        for advertisement in listed:
            parameters.check_advertisement(advertisement)
        if self.reply not in listed:
            raise ProtocolViolation(
                Reason.LEFT_OUT, "the key list does not hold the keys that this site advertised"
            )
        if len({key for ad in listed for key in (ad.channel_key, ad.mask_key)}) != 2 * len(listed):
            raise ProtocolViolation(Reason.BAD_KEY, "the key list holds one key twice")
