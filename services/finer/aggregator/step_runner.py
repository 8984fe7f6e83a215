"""Runs one step of a round at the sites, and records who has answered and who has dropped out."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from finer.aggregator import metrics
from finer.aggregator.mailbox import Answer, InstructionMailbox
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.aggregator.storage.round_store import Step
from finer.runtime import logs
from finer.runtime.wire import SITTING_OUT
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError


class RoundSuperseded(FinerError):
    """A rollback was published while the round ran."""


@dataclass(eq=False, repr=False)
class StepRunner:
    """Sends each step of one round to the sites, and records its progress in the round store.

    `dropped` says who left the round, at which step and why. `latest_version` returns the newest model's.
    """

    _home: AggregatorDirectory
    _mailbox: InstructionMailbox
    round: int
    latest_version: Callable[[], int]
    model: int | None = None  # the version that the round builds on, once it has a plan
    dropped: dict[str, str] = field(default_factory=dict)
    _recorded: object = None

    def ask(
        self, name: str, instructions: Mapping[str, pb.Instruction], *, seconds: float
    ) -> Iterator[tuple[str, Answer]]:
        """Send each site its instruction, and yield the answers as they come, declines included.

        A site that stays silent for `seconds` drops out. An uploaded file is deleted when the next answer is
        asked for. Raises RoundSuperseded if another model is published meanwhile.
        """
        started, waiting = time.monotonic(), set(instructions)
        step = Step(name, now := time.time(), now + seconds)
        for instruction in instructions.values():
            instruction.round = self.round

        def watch() -> None:
            if (newest := self.latest_version()) != self.model and self.model is not None:
                raise RoundSuperseded(f"given up, since model {newest} was published meanwhile")
            for site in waiting - set(self._home.charter.sites):
                revoked = pb.ReplyRequest(declined=pb.Declined(reason="revoked"))
                self._mailbox.answer(site, instructions[site].id, revoked)
            self._show(step, waiting)

        watch()
        for site, answer in self._mailbox.ask(instructions, seconds=seconds, watch=watch):
            waiting.remove(site)
            try:
                yield site, answer
            finally:
                if isinstance(answer, Path):
                    answer.unlink()
        for site in sorted(waiting):
            self.drop(site, name, "no_answer")
        self._show(step, set())
        metrics.STEP_SECONDS.labels(name).observe(time.monotonic() - started)

    def drop(self, site: str, step: str, reason: str) -> None:
        """Record that `site` left the round at `step`. A reason that is no decline code is "malformed"."""
        reason = reason if re.fullmatch(r"[a-z_]{1,40}", reason) else "malformed"
        self.dropped[site] = f"{step}: {reason}"
        if reason not in SITTING_OUT:
            metrics.DROP_OUTS.labels(step).inc()
            logs.warning("site dropped out", round=self.round, site=site, step=step, reason=reason)

    def _show(self, step: Step, waiting: set[str]) -> None:
        working = waiting & self._mailbox.delivered()
        if (state := (step, set(waiting), working, dict(self.dropped))) != self._recorded:
            self._home.rounds.progress(
                self.round,
                step,
                waiting_for=waiting,
                working=working,
                dropped=self.dropped,
                last_seen=self._mailbox.last_seen,
            )
            self._recorded = state
