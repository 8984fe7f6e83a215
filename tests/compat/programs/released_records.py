"""Prints, by kind, the records in a released federation's folder, and some that follow from them.

Only the released tree runs this, so it may use that tree's internal names.
"""

import json
import sqlite3
import sys
import tarfile
from pathlib import Path

from finer_core.privacy.terms import Budget

from finer_core.federation.coordinator import rollback_card
from finer_core.federation.plan import PollPlan, TrainPlan
from finer_core.federation.published import ModelCard
from finer_core.federation.quantiser import Quantiser
from finer_core.trust.charter import SignedCharter
from finer_core.trust.members import SIGNATURE_BYTES
from finer_core.trust.steward import Steward
from finer_core.weights.recipe import Recipe

folder = Path(sys.argv[1])
state = sqlite3.connect(folder / "aggregator/state.sqlite")
stored_cards = [card for (card,) in state.execute("SELECT card FROM models ORDER BY version")]
cards = [ModelCard.decode(card, place="state.sqlite") for card in stored_cards]

steward = Steward(folder / "steward")
charters = [SignedCharter.read(steward.charter_file)]
steward.require_dp(Budget(epsilon=8))
steward.rotate(None)
charters.append(SignedCharter.read(steward.charter_file))

recipes = [Recipe(), Recipe(method="fsl-review", pseudo_label_weight=1, lora_rank=8, keep_head=True)]
quantiser = Quantiser(sites=3, max_weight=200_000)
plans = [
    TrainPlan(round=3, model=card.ref, task=card.task, new_types=("ÅR",), recipe=recipe, quantiser=quantiser)
    for card, recipe in zip(cards[1:], recipes, strict=True)
]


def backup_manifest(path):
    with tarfile.open(path) as backup:
        return backup.extractfile("backup.json").read()


records = {
    "TrainPlan": [plan.encode() for plan in plans],
    "PollPlan": [PollPlan(round=3, model=cards[-1].ref, catalogue=charters[0].charter.types).encode()],
    "ModelCard": [*stored_cards, rollback_card(cards[1], cards[2]).encode()],
    "Charter": [charter.signed[SIGNATURE_BYTES:] for charter in charters],
    "ReleaseManifest": [path.read_bytes() for path in folder.glob("*/releases/*/manifest.json")],
    "BackupManifest": [backup_manifest(path) for path in folder.glob("*.tar")],
    "PrivacyAttestation": [content for (content,) in state.execute("SELECT content FROM checkpoints")],
}
print(json.dumps({kind: [data.decode() for data in found] for kind, found in records.items()}))
