"""`finer node reconcile`: mends a ledger that has lost private rounds, or the key to who paid for them."""

from typing import Literal

from finer.node.privacy.attestation import UNSIGNED
from finer.node.storage.directory import EXAMPLES, NodeDirectory
from finer.node.storage.example_codec import key_check
from finer.node.storage.examples import ExampleStore
from finer_core.errors import FinerError


def reconcile(home: NodeDirectory, *, unsigned: bool | None) -> int | None:
    """Charge the rounds that the ledger lost, and count them. None if the site was not behind.

    Until `finish_reconciling`, an import must say whether its units may have been in those rounds.
    """
    ledger, examples = home.ledger, home.examples
    if not ledger.is_behind():
        return None
    if unsigned is None and ledger.has_unsigned_echo():
        raise FinerError(UNSIGNED)
    with examples.frozen():  # so that an import is either charged here, or asked
        rounds = ledger.reconcile(examples.trained_keys(), unsigned=bool(unsigned))
    home.audit().append("ledger_reconciled", rounds=rounds, accepted_unsigned=unsigned)
    return rounds


def finish_reconciling(home: NodeDirectory) -> bool:
    """Record the operator's word that all who paid are known again. False if none was missing."""
    if closed := home.ledger.close_gap():
        home.audit().append("ledger_completed")
    return closed


def settle_key(home: NodeDirectory, key: Literal["same", "new"]) -> bool:
    """Record the operator's word on whether the ledger was kept under the present key file.

    Returns False if the ledger knew that it was. Raises FinerError for `same` if it knows that it was not.
    """
    ledger, check = home.ledger, key_check(home.sealer)
    if (recorded := ledger.key_check()) == check:
        return False
    if recorded and key == "same":
        raise FinerError(
            f"{ledger.path}: was kept under another key than {home.sealer.key_file}. Put that one back, or "
            "pass --key new if it is lost."
        )
    examples = ExampleStore(home.folder / EXAMPLES, home.sealer)
    # Otherwise the notes that are added next would pass for ones that a model has already learned.
    examples.skip_past(home.journal.newest_revision())
    ledger.bind(check, examples.trained_keys(), new_key=key == "new")
    home.audit().append("ledger_key_settled", key=key)
    return True
