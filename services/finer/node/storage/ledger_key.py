"""Keeps a privacy ledger from being used under another key than the one that made its hashes.

Under another key every patient would be new to it, and would get a whole budget again.
"""

from finer.node.storage.example_codec import key_check
from finer.node.storage.examples import ExampleStore
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer_core.trust.sealing import Sealer, SealingError

_IF_LOST = "If that is lost for good, run `finer node reconcile --key new`."


def check_ledger_key(ledger: PrivacyLedger, sealer: Sealer, store: ExampleStore | None) -> None:
    """Raise SealingError unless the ledger's units were hashed under this key file.

    A ledger of release 0.1.0 does not say. It passes, for good, if `store` has one of its units, or has
    forgotten notes and so may have had them.
    """
    recorded, check = ledger.key_check(), key_check(sealer)
    if recorded == check:
        return
    units = ledger.groups()
    if units and recorded:
        raise SealingError(
            f"{ledger.path}: was kept under another key than {sealer.key_file}, so patients who have spent "
            f"their privacy budget would pass for new. Put this node's own key file back. {_IF_LOST}"
        )
    notes = store.trained_keys() if store and units else []
    if units and not (any(key in units for note in notes for key in note) or (store and store.withdrawals())):
        raise SealingError(
            f"{ledger.path}: none of those who paid for its private rounds is in the example store, as when "
            f"the key file was replaced. If {sealer.key_file} is the one that this node has always had, run "
            f"`finer node reconcile --key same`. If not, put that one back. {_IF_LOST}"
        )
    ledger.bind(check, notes)
