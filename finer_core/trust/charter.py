"""The charter: who is in the federation and on what terms, signed by the steward."""

import itertools
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from finer_core.errors import FinerError
from finer_core.privacy.config import Budget
from finer_core.records import Record, added_field, sha256_hex
from finer_core.text.type_names import TypeName, TypeNames, printable_label
from finer_core.trust import certificates
from finer_core.trust.armor import armour, read_with_annex
from finer_core.trust.keys import fingerprint
from finer_core.trust.members import SIGNATURE_BYTES, Profile
from finer_core.trust.signatures import PublicKey, Signer, verify

SUCCESSOR = "steward's successor"

_CHARTER, _ANNEX = "charter", "charter annex"

Refused = Literal["bad_signature", "foreign", "older", "forked", "expired", "not_a_member"]


class CharterError(FinerError):
    """A charter or a caller was refused. `reason` is a stable code for audit entries and metric labels."""

    def __init__(self, reason: Refused, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[1])


class Member(Profile):
    """A site or the aggregator as the charter lists it, with the PEM certificate that the steward issued."""

    certificate: str


class StewardKey(Record):
    """One key in the steward's line of succession, with its PEM root certificate."""

    signing_key: PublicKey
    certificate: str
    endorsement: bytes  # the previous key's signature over `signing_key`; empty for the first


class PrivacyFloor(Record):
    """What the charter requires of every site. With no `dp`, differential privacy is each site's choice."""

    max_colluders: int = Field(default=1, ge=0)
    min_sites_per_type: int = Field(default=2, ge=1)
    dp: Budget | None = None
    enforce_type_floor: bool = added_field(False)  # sites hold every sum to `min_sites_per_type`

    @model_validator(mode="after")
    def _enforces_enough(self) -> Self:
        if self.enforce_type_floor and self.min_sites_per_type < self.fewest_to_hide:
            raise ValueError(f"--enforce-type-floor needs --min-sites-per-type {self.fewest_to_hide} or more")
        return self

    @property
    def fewest_to_hide(self) -> int:
        """The fewest sites among which the colluders cannot single one out."""
        return self.max_colluders + 2


class BaseModelRef(Record):
    """The base model's name, and the hash by which the charter pins its files."""

    name: str
    digest: str  # BaseCheckpoint.digest()


class Charter(Record):
    """One version of the federation's members, types, base model and privacy floor."""

    format: Literal[1] = 1
    name: Annotated[str, AfterValidator(printable_label)]
    version: int
    history: tuple[str, ...]  # the digest of every earlier version, so a member that missed some sees a fork
    expires: AwareDatetime
    steward_keys: tuple[StewardKey, ...] = Field(min_length=2)  # retired ones, the signer, its successor
    members: tuple[Member, ...]
    types: tuple[TypeName, ...] = Field(min_length=1)
    encoder: BaseModelRef
    privacy: PrivacyFloor

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if self.version != len(self.history) + 1:
            raise ValueError("the version does not match the history")
        if len(set(self.types)) < len(self.types):
            raise ValueError("a type is listed twice")
        marks = [mark for m in self.members for mark in (m.name.lower(), m.signing_key, m.tls_key)]
        if len(set(marks)) < len(marks):
            raise ValueError("two members have the same name or key")
        if sum(member.role == "aggregator" for member in self.members) > 1:
            raise ValueError("a federation has one aggregator")
        return self

    @property
    def federation(self) -> str:
        """The federation's permanent id, which only the holder of its first steward key can claim."""
        return sha256_hex(self.steward_keys[0].signing_key)[:32]

    @property
    def generation(self) -> int:
        """Which of the steward's keys signs, counting from 1."""
        return len(self.steward_keys) - 1

    @property
    def fingerprint(self) -> str:
        """A short hash of the steward's present key and its successor, which a joining member confirms."""
        return fingerprint(b"".join(key.signing_key for key in self.steward_keys[-2:]))

    @property
    def sites(self) -> dict[str, bytes]:
        """Each site's name and signing key."""
        return {member.name: member.signing_key for member in self.members if member.role == "site"}

    @property
    def aggregator(self) -> Member | None:
        """The aggregator's entry, or None if the charter lists none."""
        return next((member for member in self.members if member.role == "aggregator"), None)

    def member(self, name: str) -> Member | None:
        """Return the member with exactly this name, or None."""
        return next((member for member in self.members if member.name == name), None)

    def identify(self, certificate: bytes) -> Member:
        """Return the member whose TLS key is in a PEM certificate, or raise CharterError.

        Ask on every call, since connections outlive charters.
        """
        key = certificates.key_of(certificate)
        for member in self.members:
            if member.tls_key == key:
                return member
        raise CharterError(
            "not_a_member",
            f"this certificate is not in version {self.version} of the charter: it was revoked or "
            "replaced, or the aggregator has yet to install the charter that admits it. Ask the steward.",
        )

    def check_unexpired(self) -> None:
        """Raise CharterError if the charter has expired, by this host's clock."""
        if datetime.now(UTC) >= self.expires:
            raise CharterError(
                "expired",
                f"version {self.version} of the charter expired on {self.expires:%Y-%m-%d}. The steward "
                "runs `finer steward renew`, and the aggregator's operator installs the result.",
            )


class Annex(Record):
    """The types' later names, retirements and definitions, as of one version of the charter.

    It is signed on its own and travels beside the charter, which release 0.1.0 must be able to read.
    """

    format: Literal[1] = 1
    charter: str  # the digest of that version
    types: TypeNames


class SignedCharter(NamedTuple):
    """A charter and any annex, with the exact bytes in which each was signed."""

    charter: Charter
    signed: bytes  # the signature, then the JSON that it covers
    annex: Annex | None = None  # of this version or an earlier one, and signed by the same key
    signed_annex: bytes = b""

    @classmethod
    def sign(cls, charter: Charter, steward: Signer, types: TypeNames | None = None) -> Self:
        """Encode `charter` and sign it with the steward's key, and so too an annex that states `types`."""
        body = charter.encode()
        signed = steward.sign(_CHARTER, body) + body
        if types is None:
            return cls(charter, signed)
        annex = Annex(charter=sha256_hex(signed), types=types)
        return cls(charter, signed, annex, steward.sign(_ANNEX, annex.encode()) + annex.encode())

    @classmethod
    def parse(cls, signed: bytes, signed_annex: bytes = b"", *, place: object) -> Self:
        """Decode a charter and any annex, and verify them under the keys that the charter names.

        `check_follows` ties those to a pin.
        """
        signature, body = signed[:SIGNATURE_BYTES], signed[SIGNATURE_BYTES:]
        charter = Charter.decode(body, place=place)
        endorsed = all(
            verify(earlier.signing_key, SUCCESSOR, later.signing_key, later.endorsement)
            for earlier, later in itertools.pairwise(charter.steward_keys)
        )
        if not endorsed or not verify(charter.steward_keys[-2].signing_key, _CHARTER, body, signature):
            raise CharterError("bad_signature", f"{place}: not signed by its steward. Get a fresh copy.")
        if not signed_annex:
            return cls(charter, signed)
        signature, body = signed_annex[:SIGNATURE_BYTES], signed_annex[SIGNATURE_BYTES:]
        if verify(charter.steward_keys[-2].signing_key, _ANNEX, body, signature):
            annex = Annex.decode(body, place=place)
            if annex.charter in (*charter.history, sha256_hex(signed)):
                return cls(charter, signed, annex, signed_annex)
        raise CharterError(
            "bad_signature", f"{place}: its annex was not signed for this charter. Get a fresh copy."
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a charter or welcome file, and verify it as `parse` does."""
        return cls.parse(*read_with_annex(path, _CHARTER), place=path)

    @property
    def digest(self) -> str:
        """The hex SHA-256 of the signed bytes, by which later charters and sums name this one."""
        return sha256_hex(self.signed)

    @property
    def file_content(self) -> bytes:
        """The signed bytes as armoured text, which `read` takes."""
        return armour(_CHARTER, self.signed) + (armour(_ANNEX, self.signed_annex) if self.annex else b"")

    @property
    def annex_digest(self) -> str:
        """The hex SHA-256 of the signed annex. Empty without one."""
        return sha256_hex(self.signed_annex) if self.annex else ""

    @property
    def annex_version(self) -> int:
        """The version of the charter with which the annex was signed. 0 without one."""
        return (*self.charter.history, self.digest).index(self.annex.charter) + 1 if self.annex else 0

    @property
    def type_names(self) -> TypeNames:
        """An entry for each of the charter's types, with whatever the annex says of it."""
        return (self.annex.types if self.annex else TypeNames()).of(self.charter.types)

    def with_newest_annex(self, held: "SignedCharter") -> "SignedCharter":
        """Return this charter, which follows `held`, with the newer of their annexes.

        An aggregator of release 0.1.0 passes a charter on without one. What a retired key signed is dropped.
        """
        if held.charter.generation == self.charter.generation and held.annex_version > self.annex_version:
            return self._replace(annex=held.annex, signed_annex=held.signed_annex)
        return self

    def check_follows(self, held: "SignedCharter") -> None:
        """Refuse this charter unless it is `held` or a later one from the same steward."""
        new, old = self.charter, held.charter
        if any(a != b for a, b in zip(new.steward_keys, old.steward_keys, strict=False)):
            raise CharterError(
                "foreign",
                f"this charter's steward ({new.fingerprint}) is not the one pinned here ({old.fingerprint}). "
                "Check that it is for this federation.",
            )
        # The successor overrules whatever a lost or stolen key signed, whichever version that claimed.
        if new.generation > old.generation or self.signed == held.signed:
            return
        if (new.generation, new.version) < (old.generation, old.version):
            raise CharterError(
                "older",
                f"this charter (version {new.version}, key {new.generation}) is older than the one in force "
                f"(version {old.version}, key {old.generation}). Use the steward's newest.",
            )
        if held.digest not in new.history:
            raise CharterError(
                "forked",
                f"version {new.version} of the charter does not descend from version {old.version} held "
                "here: the steward's key has signed two histories. Tell the steward, who can settle it with "
                "`finer steward rotate`.",
            )
