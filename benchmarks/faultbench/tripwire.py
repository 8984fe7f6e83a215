"""Holds the aggregator at the start of a chosen step, which on a tiny model lasts only milliseconds.

It pauses, and alters nothing.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finer.aggregator import metrics
from finer.aggregator.rounds import RoundRunner
from finer.aggregator.step_runner import StepRunner
from finer.aggregator.storage.model_registry import ModelRegistry

# Before the model is stored; before the round is recorded as ended; and while the sites gate the model.
STEPS = (*(step for step in metrics.STEPS if step != "hand_back"), "publish", "record", "gate")


@dataclass(frozen=True)
class Tripwire:
    folder: Path

    def arm(self, step: str) -> None:
        (self.folder / f"armed-{step}").touch()

    def is_reached(self) -> bool:
        return (self.folder / "reached").exists()

    def advance(self) -> None:
        """Let the aggregator through this step, and no further."""
        self.arm("any")
        (self.folder / "reached").unlink()

    def release(self) -> None:
        for path in self.folder.glob("armed-*"):
            path.unlink(missing_ok=True)
        (self.folder / "reached").unlink(missing_ok=True)

    def install(self) -> None:
        """In the aggregator's process."""
        self._wrap(StepRunner, "ask", before=lambda _, name, *rest: name)
        self._wrap(ModelRegistry, "publish", before=lambda *_: "publish", after=lambda *_: "record")
        self._wrap(RoundRunner, "_end", after=lambda _, number, result, calls: "gate" if result.model else "")

    def _wrap(
        self,
        owner: type,
        name: str,
        *,
        before: Callable[..., str] = lambda *_: "",
        after: Callable[..., str] = lambda *_: "",
    ) -> None:
        method = getattr(owner, name)

        def wrapped(*arguments: Any, **options: Any) -> Any:
            self._pass(before(*arguments))
            result = method(*arguments, **options)
            self._pass(after(*arguments))
            return result

        setattr(owner, name, wrapped)

    def _pass(self, step: str) -> None:
        for name in (step, "any") if step else ():
            with suppress(FileNotFoundError):
                (self.folder / f"armed-{name}").rename(self.folder / "reached")
                while self.is_reached():
                    time.sleep(0.002)
                return
