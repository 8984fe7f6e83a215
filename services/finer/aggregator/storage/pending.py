"""Saves the update that waits only for its shares: sites will not resend it, so it must survive a crash."""

import shutil
from pathlib import Path
from typing import Literal

from finer_core.federation.plan import TrainPlan
from finer_core.files import atomic_path
from finer_core.records import Record
from finer_core.secagg.aggregator import AggregatorSum


class _SavedPlan(Record):
    format: Literal[1] = 1
    plan: TrainPlan


class PendingUpdate:
    """A round's plan and masked total on disk, from the sites' confirmations until the round ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, plan: TrainPlan, running: AggregatorSum) -> None:
        """Write the plan and the secure sum's state, both or neither."""
        with atomic_path(self._folder / str(plan.round)) as partial:
            running.save(partial / "sum")
            (partial / "plan.json").write_bytes(_SavedPlan(plan=plan).encode())

    def holds(self, round: int) -> bool:
        """Return whether an update is saved for `round`."""
        return (self._folder / str(round)).exists()

    def load(self, round: int) -> tuple[TrainPlan, AggregatorSum] | None:
        """Return the plan and the secure sum that were saved for `round`, or None if there are none."""
        path = self._folder / str(round) / "plan.json"
        if not path.exists():
            return None
        return _SavedPlan.read(path).plan, AggregatorSum.restore(path.with_name("sum"))

    def clear(self) -> None:
        """Delete the saved update, of whichever round."""
        shutil.rmtree(self._folder, ignore_errors=True)
