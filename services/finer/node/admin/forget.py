"""Removes a patient's or a document's notes from a node, and says what was learned from them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from finer.node.storage.directory import NodeDirectory, scratch
from finer_core.corpus.ids import Verdict
from finer_core.records import Record


class ForgetReceipt(Record):
    """What a request to forget deleted, and which models had learned from those notes.

    It names no patient and no document. The audit log holds the same facts, signed.
    """

    format: Literal[1] = 1
    site: str
    time: str
    training_notes: int
    holdout_notes: int
    already_retired_notes: int
    generators: int
    models: tuple[int, ...]  # published with an update from this site while it held these notes
    unconfirmed_models: tuple[int, ...]  # such an update left, and this site has not seen the model
    releases: tuple[str, ...]  # on this node, from the first of those models on
    not_found: tuple[int, ...]  # positions among the ids given, from 1, patients first
    look_alike_notes: int  # kept, under ids that look like those given
    undecided: tuple[int, ...]  # positions of the ids with a look-alike that nobody has called distinct
    look_alikes: Verdict | None  # what the operator said of them for this request
    newest_backup: str | None = None
    audit_entry: int = 0


def forget(
    home: NodeDirectory,
    *,
    patients: Sequence[str],
    documents: Sequence[str],
    look_alikes: Verdict | None = None,
) -> ForgetReceipt:
    """Delete the notes with these ids, and the review generators made from them.

    It is safe while the node runs, and to repeat after a crash: the notes stay findable until the last step.
    """
    with scratch(home.folder):  # so that a backup is made wholly before this, or after it
        return _forget(home, patients, documents, look_alikes)


def _forget(
    home: NodeDirectory, patients: Sequence[str], documents: Sequence[str], look_alikes: Verdict | None
) -> ForgetReceipt:
    examples, journal = home.examples, home.journal
    found = examples.withdraw(patients=patients, documents=documents, look_alikes=look_alikes)
    if found.revisions:
        home.ledger.remember_texts()
    if backed_up := home.last_backup():
        home.ledger.record_forgotten(found.keys)
    generators = journal.replay.drop_generators(found.revisions)
    first = min((since for since, _ in found.revisions), default=None)
    confirmed, unconfirmed = journal.updates.models_since(first) if first is not None else (set(), set())
    oldest = min(confirmed | unconfirmed, default=None)
    receipt = ForgetReceipt(
        site=home.identity.name,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        training_notes=found.training,
        holdout_notes=found.holdout,
        already_retired_notes=found.retired,
        generators=generators,
        models=tuple(sorted(confirmed)),
        unconfirmed_models=tuple(sorted(unconfirmed - confirmed)),
        releases=tuple(
            release.version
            for release in home.releases.releases()
            if oldest is not None and _model_number(release.version) >= oldest
        ),
        not_found=found.not_found,
        look_alike_notes=found.look_alikes,
        undecided=found.undecided,
        look_alikes=look_alikes,
        newest_backup=backed_up,
    )
    head = home.audit().append("notes_forgotten", **receipt.model_dump(exclude={"format", "audit_entry"}))
    examples.erase(found, spent=home.ledger.groups())
    journal.scrub()
    return receipt.model_copy(update={"audit_entry": head.entries})


def receipt_lines(receipt: ForgetReceipt) -> list[str]:
    """Lay out a receipt for the terminal, with what forgetting does not undo."""

    def listed(values: Sequence[object]) -> str:
        return ", ".join(map(str, values)) or "none"

    lines = [
        f"Receipt from {receipt.site}, {receipt.time} (entry {receipt.audit_entry} of its audit log)",
        f"  Notes deleted: {receipt.training_notes:,} from training, "
        f"{receipt.holdout_notes:,} from the hold-out",
        f"  Notes that were already deleted: {receipt.already_retired_notes:,}",
        f"  Review generators deleted: {receipt.generators}",
        f"  Models trained while this site had them for training: {listed(receipt.models)}",
    ]
    if receipt.look_alike_notes:
        why = "INCOMPLETE: they may be the same" if receipt.undecided else "they were called distinct"
        lines.insert(
            2, f"  Notes KEPT under ids that look like those given: {receipt.look_alike_notes:,} ({why})"
        )
    if receipt.unconfirmed_models:
        lines.append(f"  Models that may have been, if published: {listed(receipt.unconfirmed_models)}")
    if receipt.models or receipt.unconfirmed_models:
        lines += [
            f"  Releases on this node that descend from those: {listed(receipt.releases)}",
            "Those models, and every later one, keep what they learned. Forgetting does not retrain them.",
        ]
    lines.append("Backups of this node, and the files that were imported, still hold the notes.")
    if receipt.newest_backup:
        lines.append(
            f"The newest backup is of {receipt.newest_backup}. Make another, and delete the earlier ones."
        )
    return lines


def _model_number(release: str) -> int:
    number = release.partition("-")[0]
    return int(number) if number.isdecimal() else -1
