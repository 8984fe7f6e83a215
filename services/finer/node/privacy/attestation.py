"""Privacy attestations left with the aggregator, whose echo reveals a restore from an older backup."""

from collections.abc import Sequence
from contextlib import suppress

from finer.node.errors import DeclineCode, Declined
from finer.node.privacy.budget import dp_config, dp_lapsed
from finer.node.storage.directory import NodeDirectory
from finer.v1 import federation_pb2 as pb
from finer_core.privacy.attestation import ATTESTATION_DOMAIN, Charge, PrivacyAttestation, lost_charges
from finer_core.trust.audit import AuditLog, Head
from finer_core.trust.identity import Identity
from finer_core.trust.sealing import SealingError
from finer_core.trust.signatures import verify

_HEAD = b"audit head"
_BEHIND = (
    "this node is behind the privacy attestation that it left with the aggregator, as after a restore from "
    "an older backup. Add again the notes that were added since the backup, then run `finer node reconcile`."
)
UNSIGNED = (
    "the aggregator echoed a privacy attestation that this site's key did NOT sign. If the site lost its "
    "folder and was given a new key, run `finer node reconcile --accept-unsigned`. Otherwise it is forged: "
    "run `finer node reconcile --dismiss-unsigned`, and tell the steward."
)
_LAPSED = (
    "this site has trained under differential privacy, and has no budget now, as after a restore of older "
    "settings. Set policy.dp.epsilon again, or set policy.dp.abandon = true to give up that protection."
)


def attest(identity: Identity, charges: Sequence[Charge], sealed_head: bytes = b"") -> PrivacyAttestation:
    """Build a site's unsigned attestation of its charges, its charter's version and its audit log's head."""
    charter = identity.held_charter().charter
    return PrivacyAttestation(
        federation=charter.federation,
        site=identity.name,
        charter_version=charter.version,
        audit_entries=0,
        audit_digest="",
        sealed_head=sealed_head,
        charges=tuple(charges),
    )


def sign_attestation(home: NodeDirectory) -> pb.Checkpoint:
    """Sign an attestation of the node's present state, for the aggregator to keep."""
    head = home.audit().head()
    sealed = home.sealer.seal(f"{head.entries:020} {head.digest:64}".encode(), context=_HEAD)
    content = attest(home.identity, home.ledger.charges(), sealed).encode()
    return pb.Checkpoint(content=content, signature=home.identity.sign(ATTESTATION_DOMAIN, content))


def attestation_if_private(home: NodeDirectory) -> pb.Checkpoint | None:
    """Sign an attestation if the site has a budget or has spent of one. No request changes that."""
    return sign_attestation(home) if dp_config(home) or home.ledger.charges() else None


def check_echo(home: NodeDirectory, echoed: pb.Checkpoint) -> None:
    """Hold the site back if the attestation that the aggregator echoed is ahead of its records.

    One that this site's present key did not sign holds it back too: it may have lost its folder. Raises
    Declined if the site has signed for a newer charter than it holds.
    """
    echo = PrivacyAttestation.decode(echoed.content, place="the aggregator's echoed privacy attestation")
    ledger, audit, charter = home.ledger, home.audit(), home.charter
    if (echo.federation, echo.site) != (charter.federation, home.identity.name):
        return
    signed = verify(home.identity.public_key, ATTESTATION_DOMAIN, echoed.content, echoed.signature)
    lost, head = lost_charges(ledger.charges(), echo.charges), _head(home, echo, signed=signed)
    if (lost or not _has_had(audit, head)) and ledger.note_ahead(echo, signed=signed):
        audit.append(
            "checkpoint_ahead",
            lost_rounds=len(lost),
            audit_entries=head.entries,
            audit_digest=head.digest,
            signed_here=signed,
        )
    if signed and echo.charter_version > charter.version:
        raise Declined(
            "older_charter",
            f"this node once held version {echo.charter_version} of the charter, and holds version "
            f"{charter.version} now. Give the steward's newest to `finer node join`.",
        )


def _head(home: NodeDirectory, echo: PrivacyAttestation, *, signed: bool) -> Head:
    """Return the audit head that an attestation names if this site wrote it, or else an empty log's."""
    with suppress(SealingError):  # release 0.1.0 sealed none, and a key may be retired or lost
        entries, _, digest = home.sealer.open(echo.sealed_head, context=_HEAD).decode().partition(" ")
        return Head(int(entries), digest.strip())
    return Head(echo.audit_entries, echo.audit_digest) if signed and echo.audit_entries else Head()


def _has_had(audit: AuditLog, head: Head) -> bool:
    """Return whether `head` was once this log's. Comparing lengths would let an echo measure the log."""
    if head in (Head(), now := audit.head()):
        return True
    if not now.entries:
        return False
    link = f'"previous":"{head.digest}"'.encode()
    with audit.path.open("rb") as lines:
        return any(link in line for line in lines)


def held_back(home: NodeDirectory) -> tuple[DeclineCode, str] | None:
    """Return why nothing may leave this site until its operator acts, as a code and in words, or None."""
    if (ledger := home.ledger).is_behind():
        return "behind_checkpoint", UNSIGNED if ledger.has_unsigned_echo() else _BEHIND
    return ("dp_lapsed", _LAPSED) if dp_lapsed(home) else None


def check_not_held_back(home: NodeDirectory) -> None:
    """Raise Declined if the site is behind its attestation, or its privacy budget has lapsed."""
    if why := held_back(home):
        raise Declined(*why)
