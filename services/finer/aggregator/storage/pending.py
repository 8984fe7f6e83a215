"""The update that waits only for its shares. Sites will not send it again, so a crash must not lose it."""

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
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, plan: TrainPlan, running: AggregatorSum) -> None:
        with atomic_path(self._folder / str(plan.round)) as partial:
            running.save(partial / "sum")
            (partial / "plan.json").write_bytes(_SavedPlan(plan=plan).encode())

    def holds(self, round: int) -> bool:
        return (self._folder / str(round)).exists()

    def load(self, round: int) -> tuple[TrainPlan, AggregatorSum] | None:
        path = self._folder / str(round) / "plan.json"
        if not path.exists():
            return None
        return _SavedPlan.decode(path.read_bytes(), place=path).plan, AggregatorSum.restore(
            path.with_name("sum")
        )

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
