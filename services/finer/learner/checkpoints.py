"""Checkpoints left with the aggregator, whose echo shows a site that was restored from an older backup."""

from finer.learner.declined import Declined
from finer.learner.home import NodeHome
from finer.v1 import federation_pb2 as pb
from finer_core.privacy.checkpoint import CHECKPOINT_DOMAIN, SiteCheckpoint, lost_charges
from finer_core.trust.signatures import verify

BEHIND = (
    "this node is behind the checkpoint that it left with the aggregator, as after a restore from an older "
    "backup. Add again the notes that were added since the backup, then run `finer node reconcile`."
)


def sign_checkpoint(home: NodeHome) -> pb.Checkpoint:
    charter, head = home.identity.held_charter().charter, home.audit().head()
    content = SiteCheckpoint(
        federation=charter.federation,
        site=home.identity.name,
        charter_version=charter.version,
        audit_entries=head.entries,
        audit_digest=head.digest,
        charges=tuple(home.ledger().charges()),
    ).encode()
    return pb.Checkpoint(content=content, signature=home.identity.sign(CHECKPOINT_DOMAIN, content))


def check_echo(home: NodeHome, echoed: pb.Checkpoint) -> None:
    """An echo that this site's present key did not sign counts too: the site may have lost its folder."""
    echo = SiteCheckpoint.decode(echoed.content, place="the checkpoint that the aggregator echoed")
    ledger, audit = home.ledger(), home.audit()
    lost = lost_charges(ledger.charges(), echo.charges)
    if (lost or echo.audit_entries > audit.head().entries) and ledger.note_ahead(echo):
        audit.append(
            "checkpoint_ahead",
            lost_rounds=len(lost),
            audit_entries=echo.audit_entries,
            audit_digest=echo.audit_digest,
            charter_version=echo.charter_version,
            signed_here=verify(home.identity.public_key, CHECKPOINT_DOMAIN, echoed.content, echoed.signature),
        )


def check_not_behind(home: NodeHome) -> None:
    if home.ledger().is_behind():
        raise Declined("behind_checkpoint", BEHIND)


def reconcile(home: NodeHome) -> int | None:
    """Charge the rounds that the ledger lost, and count them. None if the site was not behind."""
    ledger = home.ledger()
    if not ledger.is_behind():
        return None
    notes = home.examples().training_keys()
    rounds = ledger.reconcile(
        patients=[keys.patient for keys in notes if keys.patient], documents=[keys.content for keys in notes]
    )
    home.audit().append("ledger_reconciled", rounds=rounds)
    return rounds
