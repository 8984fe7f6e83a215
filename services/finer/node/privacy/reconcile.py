"""`finer node reconcile`: charges the private rounds that a restored ledger has lost."""

from finer.node.privacy.attestation import UNSIGNED
from finer.node.storage.directory import NodeDirectory
from finer_core.errors import FinerError


def reconcile(home: NodeDirectory, *, unsigned: bool | None) -> int | None:
    """Charge the rounds that the ledger lost, and count them. None if the site was not behind."""
    ledger = home.ledger
    if not ledger.is_behind():
        return None
    if unsigned is None and ledger.has_unsigned_echo():
        raise FinerError(UNSIGNED)
    notes = home.examples.training_keys()
    rounds = ledger.reconcile(
        patients=[keys.patient for keys in notes if keys.patient],
        documents=[keys.content for keys in notes],
        unsigned=bool(unsigned),
    )
    home.audit().append("ledger_reconciled", rounds=rounds, accepted_unsigned=unsigned)
    return rounds
