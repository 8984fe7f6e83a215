"""Faults that need a hand inside a process: a wrong clock, a harmful update, and a slow site.

The lab writes an order into a file, and the member's process reads it each time that it matters.
"""

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any

import numpy as np

from finer.aggregator.schedule import Scheduler
from finer.node.remote.client import AggregatorClient
from finer_core.federation.bound import UpdateBound
from finer_core.files import write_atomic
from finer_core.learning.trainer import LocalTrainer
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, Weights
from finer_core.weights.model import Model

_POLL_BYTES = 4096  # an upload that is no larger is a poll's


@dataclass(frozen=True)
class Orders:
    """What one member's processes are told. `hours` have passed, and `jump` seconds are the clock's error."""

    folder: Path
    member: str

    def give(self, what: str, order: object) -> None:
        write_atomic(self.folder / f"order-{self.member}-{what}", str(order).encode())

    def read(self, what: str) -> str:
        with suppress(FileNotFoundError):
            return (self.folder / f"order-{self.member}-{what}").read_text()
        return ""

    def install(self) -> None:
        """In the aggregator's or a learner's process."""
        self._set_clocks()
        train, clip, upload = LocalTrainer.train, UpdateBound.clip, AggregatorClient.upload

        def trained(trainer: LocalTrainer, *arguments: Any, model: Model, **options: Any) -> Weights:
            time.sleep(float(self.read("training") or 0))
            tensors = train(trainer, *arguments, model=model, **options)
            return _harmed(tensors, model, harm) if (harm := self.read("harm")) else tensors

        def uploaded(client: AggregatorClient, instruction_id: str, chunks: Iterable[bytes]) -> None:
            if (seconds := self.read("upload")) and sum(map(len, chunks)) > _POLL_BYTES:
                time.sleep(float(seconds))
            upload(client, instruction_id, chunks)

        def clipped(bound: UpdateBound, name: str, change: Any) -> Any:
            return change if self.read("harm") == "unbounded" else clip(bound, name, change)

        for owner, name, method in (
            (LocalTrainer, "train", trained),
            (AggregatorClient, "upload", uploaded),
            (UpdateBound, "clip", clipped),
        ):
            setattr(owner, name, method)

    def _set_clocks(self) -> None:
        """For FINER's own modules. gRPC and TLS keep the true time."""

        def passed() -> float:
            return 3600 * float(self.read("hours") or 0)

        def offset() -> float:
            return passed() + float(self.read("jump") or 0)

        def now(zone: tzinfo | None = None) -> datetime:
            return datetime.now(zone) + timedelta(seconds=offset())

        fakes = {
            "time": _Except(time, time=lambda: time.time() + offset()),
            "datetime": _Except(datetime, now=now),
        }
        for module in [module for name, module in sys.modules.items() if name.startswith("finer")]:
            for name, fake in fakes.items():
                if getattr(module, name, None) is fake.real:
                    setattr(module, name, fake)
        (Scheduler.__init__.__kwdefaults__ or {})["steady"] = lambda: time.monotonic() + passed()


class _Except:
    def __init__(self, real: Any, **replaced: Callable[..., object]) -> None:
        vars(self).update(replaced, real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.real(*arguments, **options)


def _harmed(tensors: Weights, model: Model, harm: str) -> Weights:
    if harm in ("noise", "unbounded"):
        noise = np.random.default_rng().normal
        return {
            name: (tensor + noise(0, 30, tensor.shape)).astype(np.float32) for name, tensor in tensors.items()
        }
    rows = model.labels.rows(model.labels.types[:1] if harm == "lost type" else model.labels.types)
    weight, bias = tensors[HEAD_WEIGHT].copy(), tensors[HEAD_BIAS].copy()
    weight[rows], bias[rows] = -4 * weight[rows], bias[rows] - 4
    return {**tensors, HEAD_WEIGHT: weight, HEAD_BIAS: bias}
