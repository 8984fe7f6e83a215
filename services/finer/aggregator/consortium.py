"""The sites as a round sees them: reached through the switchboard, and summed securely."""

import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from finer.aggregator import metrics
from finer.aggregator.home import AggregatorHome
from finer.aggregator.switchboard import Answer, Switchboard
from finer.runtime import logs
from finer.runtime.wire import CHUNK_BYTES, PROTOCOL, SITTING_OUT, from_wire, to_wire
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.coordinator import Total
from finer_core.federation.plan import Plan, TrainPlan, binding
from finer_core.privacy.checkpoint import CHECKPOINT_DOMAIN
from finer_core.secagg import messages
from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.refusal import Refusal, SumFailed
from finer_core.secagg.terms import Terms
from finer_core.trust.signatures import verify

_KEY_EXCHANGES = 3
# For each step, the field of a reply that answers it. `mask` is answered by an upload.
_ANSWERS = {
    "check_in": "presence",
    "prepare": "ready",
    "advertise": "advertisement",
    "deal": "dealt",
    "confirm": "confirmation",
    "unmask": "revealed",
}
_MESSAGES: dict[str, type[messages.SiteMessage]] = {
    "advertise": messages.Advertisement,
    "deal": messages.DealtShares,
    "confirm": messages.Confirmation,
    "unmask": messages.RevealedShares,
}


class TooFewToTrain(FinerError):
    """Nothing is wrong, but too many sites have no notes, or no privacy budget, left to train on."""


@dataclass(frozen=True)
class _Cohort:
    sites: tuple[str, ...]


class RemoteConsortium:
    """The sites of one round. `dropped` says who left it, at which step and why."""

    def __init__(self, home: AggregatorHome, switchboard: Switchboard, round: int) -> None:
        self._home = home
        self._switchboard = switchboard
        self._round = round
        self._deadlines = home.settings.deadlines
        self._purpose = "round"
        self.dropped: dict[str, str] = {}

    def check_in(self, round: int) -> tuple[str, ...]:
        echoes = self._home.checkpoints.newest()
        sites = {
            site: pb.CheckIn(protocols=[PROTOCOL], checkpoint=echoes.get(site))
            for site in self._home.identity.charter().charter.sites
        }
        present = []
        for site, presence in self._ask("check_in", sites, seconds=self._deadlines.check_in):
            if presence.protocol == PROTOCOL:
                present.append(site)
            else:
                self._drop(site, "check_in", "protocol")
        return self._enough(present, "checked in")

    def sum(self, plan: Plan, sites: tuple[str, ...], *, length: int) -> Total:
        self._purpose = plan.purpose
        training = isinstance(plan, TrainPlan)
        requests = dict.fromkeys(sites, pb.Prepare(plan=plan.encode()))
        ready = self._ask(
            "prepare", requests, seconds=self._deadlines.train if training else self._deadlines.poll
        )
        running, deliveries = self._exchange_keys(plan, [site for site, _ in ready], length)
        self._step(running, deliveries, seconds=self._deadlines.upload if training else None)
        survivors = running.close_inputs()
        self._step(running, dict.fromkeys(survivors.sites, survivors))
        running.close_confirmations()
        if isinstance(plan, TrainPlan):
            self._home.pending.save(plan, running)
        return self._unmask(running)

    def resume(self, running: AggregatorSum) -> Total:
        """Finish an update that was saved before a crash. The sites repeat their shares."""
        self._purpose = "update"
        return self._unmask(running)

    def _unmask(self, running: AggregatorSum) -> Total:
        self._step(running, dict.fromkeys(running.waiting_for, running.unmask_request))
        return Total(running.finish(), running.survivors)

    def _exchange_keys(
        self, plan: Plan, sites: Iterable[str], length: int
    ) -> tuple[AggregatorSum, dict[str, messages.ShareDelivery]]:
        """Steps 1 and 2. No vector has left a site yet, so those that remain can start again."""
        exchanges = 0
        while True:
            cohort = self._enough(set(sites) - set(self.dropped), f"are left for the {plan.purpose}")
            signed = self._home.identity.charter()
            running = AggregatorSum(
                Terms(
                    attempt=secrets.token_hex(16),
                    cohort={site: signed.charter.sites[site] for site in cohort},
                    max_colluders=signed.charter.privacy.max_colluders,
                    length=length,
                    binding=binding(plan.encode(), charter=signed.digest),
                )
            )
            try:
                self._step(running, dict.fromkeys(cohort, _Cohort(cohort)))
                key_list = running.close_keys()
                self._step(running, dict.fromkeys(running.waiting_for, key_list))
                return running, running.close_shares()
            except SumFailed:
                if (exchanges := exchanges + 1) == _KEY_EXCHANGES:
                    raise

    def _step(
        self, running: AggregatorSum, requests: Mapping[str, Any], *, seconds: float | None = None
    ) -> None:
        step = running.step
        wire = {site: to_wire(request) for site, request in requests.items()}
        answers = self._ask(step, wire, terms=running.terms, seconds=seconds or self._deadlines.step)
        for site, answer in answers:
            try:
                if isinstance(answer, Path):
                    running.add_input(site, partial(_chunks, answer))
                else:
                    running.receive(site, from_wire(_MESSAGES[step], answer))
            except SumFailed:
                raise
            except Refusal as refusal:
                self._drop(site, step, refusal.reason)

    def _ask(
        self, step: str, requests: Mapping[str, Any], *, terms: Terms | None = None, seconds: float
    ) -> Iterator[tuple[str, Any]]:
        """Yield the fitting answers. Sites that decline, answer something else or stay silent drop out."""
        started, waiting = time.monotonic(), set(requests)
        attempt, size = (terms.attempt, 4 * terms.length) if terms else ("", 0)
        instructions = {
            site: pb.Instruction(round=self._round, attempt=attempt, upload_bytes=size, **{step: request})
            for site, request in requests.items()
        }
        self._show(step, waiting)
        for site, answer in self._switchboard.ask(instructions, seconds=seconds):
            waiting.remove(site)
            try:
                if problem := _problem(step, answer) or self._keep_checkpoint(site, answer):
                    self._drop(site, step, problem)
                else:
                    yield site, answer if isinstance(answer, Path) else getattr(answer, _ANSWERS[step])
            finally:
                if isinstance(answer, Path):
                    answer.unlink()
            self._show(step, waiting)
        for site in sorted(waiting):
            self._drop(site, step, "no_answer")
        self._show(step, set())
        metrics.STEP_SECONDS.labels(self._name(step)).observe(time.monotonic() - started)

    def _keep_checkpoint(self, site: str, answer: Answer) -> str | None:
        """Store the checkpoint that an answer carries, if any, or else say what is wrong with it."""
        if isinstance(answer, Path) or not answer.HasField("checkpoint"):
            return None
        key, checkpoint = self._home.identity.charter().charter.sites.get(site, b""), answer.checkpoint
        if not verify(key, CHECKPOINT_DOMAIN, checkpoint.content, checkpoint.signature):
            return "bad_signature"
        self._home.checkpoints.keep(site, checkpoint)
        return None

    def _enough(self, sites: Iterable[str], what: str) -> tuple[str, ...]:
        charter = self._home.identity.charter().charter
        cohort = tuple(sorted(set(sites) & set(charter.sites)))
        if len(cohort) < (needed := charter.privacy.max_colluders + 2):
            gone = "; ".join(f"{site} at {why}" for site, why in sorted(self.dropped.items()))
            reasons = {why.rpartition(" ")[2] for why in self.dropped.values()}
            used_up = self._purpose == "update" or "no_budget" in reasons
            if used_up and reasons and reasons <= set(SITTING_OUT):
                raise TooFewToTrain(f"too few sites have anything left to train on ({gone})")
            raise FinerError(
                f"{len(cohort)} sites {what}, and a secure sum takes {needed}. "
                + (f"Out: {gone}. Their learners' logs say more." if gone else "The steward must admit more.")
            )
        return cohort

    def _drop(self, site: str, step: str, reason: str) -> None:
        self.dropped[site] = f"{self._name(step)}: {reason}"
        if reason not in SITTING_OUT:
            metrics.DROP_OUTS.labels(self._name(step)).inc()
            logs.warning(
                "site dropped out", round=self._round, site=site, step=self._name(step), reason=reason
            )

    def _show(self, step: str, waiting: set[str]) -> None:
        metrics.WAITING.set(len(waiting))
        self._home.ledger.progress(self._round, self._name(step), waiting_for=waiting, dropped=self.dropped)

    def _name(self, step: str) -> str:
        return step if step == "check_in" else f"{self._purpose}.{step}"


def _problem(step: str, answer: Answer) -> str | None:
    if isinstance(answer, Path):
        return None if step == "mask" else "malformed"
    if answer.HasField("declined"):
        return (
            answer.declined.reason if re.fullmatch(r"[a-z_]{1,40}", answer.declined.reason) else "malformed"
        )
    return None if answer.WhichOneof("answer") == _ANSWERS.get(step, "") else "malformed"


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
