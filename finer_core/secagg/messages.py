"""The messages of one secure sum, in order. Tuples of sites, or of their messages, are sorted by name."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Advertisement:
    """Step 1, from a site: its fresh X25519 public keys and a commitment to its seed, signed.

    Under a type floor it also declares the `types` that the site's vector speaks of, sorted.
    """

    site: str
    channel_key: bytes
    mask_key: bytes
    seed_commitment: bytes
    signature: bytes
    types: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class KeyList:
    """All the accepted advertisements, sent to every site that advertised."""

    advertisements: tuple[Advertisement, ...]


@dataclass(frozen=True, slots=True)
class SealedShare:
    """One site's shares of its seed and mask key, encrypted for one holder.

    The digests let the aggregator tell which holder revealed a wrong share.
    """

    sender: str
    recipient: str
    ciphertext: bytes
    seed_digest: bytes
    key_digest: bytes


@dataclass(frozen=True, slots=True)
class DealtShares:
    """Step 2, from a site: a share for every site in the key list, itself included."""

    shares: tuple[SealedShare, ...]


@dataclass(frozen=True, slots=True)
class ShareDelivery:
    """One site's share from every site that dealt. The site answers with its masked input (step 3)."""

    shares: tuple[SealedShare, ...]


@dataclass(frozen=True, slots=True)
class SurvivorSet:
    """The sites whose masked input is in the sum, sent to each of them to sign."""

    sites: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Confirmation:
    """Step 4, from a site: its signature over the survivor set and the key list."""

    site: str
    signature: bytes


@dataclass(frozen=True, slots=True)
class UnmaskRequest:
    """The survivors' confirmations, sent to the sites that confirmed to ask for their shares."""

    confirmations: tuple[Confirmation, ...]


@dataclass(frozen=True, slots=True)
class RevealedShare:
    """One holder's share, in the clear, of the seed or the mask key of the site `owner`."""

    owner: str
    value: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class RevealedShares:
    """Step 5, from a site: a share of each survivor's seed, and of each other dealer's mask key."""

    seeds: tuple[RevealedShare, ...]
    mask_keys: tuple[RevealedShare, ...]


SiteMessage = Advertisement | DealtShares | Confirmation | RevealedShares
