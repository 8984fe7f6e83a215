"""Checks the sites in and runs secure sums among them, for the coordinator's round."""

import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from finer.aggregator.mailbox import Answer
from finer.aggregator.recovery import Recovery
from finer.aggregator.step_runner import StepRunner
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime.sums import sum_parameters
from finer.runtime.wire import ANSWERS, PROTOCOL, SITTING_OUT, FileChunks, from_wire, to_wire
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.coordinator import Total
from finer_core.federation.plan import Plan, TrainPlan
from finer_core.privacy.attestation import ATTESTATION_DOMAIN
from finer_core.secagg import messages
from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.errors import ProtocolViolation, Reason, SumFailed
from finer_core.secagg.parameters import SumParameters
from finer_core.trust.signatures import verify

_KEY_EXCHANGES = 3
_MESSAGES: dict[str, type[messages.SiteMessage]] = {
    "advertise": messages.Advertisement,
    "deal": messages.DealtShares,
    "confirm": messages.Confirmation,
    "unmask": messages.RevealedShares,
}


class TooFewToTrain(FinerError):
    """Too many sites sit out for a secure sum. It is no fault: they lack notes or budget, or are paused."""


@dataclass(frozen=True)
class _Cohort:
    sites: tuple[str, ...]


class RemoteConsortium:
    """The coordinator's Consortium for one round, whose sites answer through the mailbox."""

    def __init__(self, home: AggregatorDirectory, steps: StepRunner) -> None:
        self._home = home
        self._steps = steps
        self._deadlines = home.settings.deadlines
        self._purpose = "round"
        self._present: dict[str, frozenset[str]] = {}  # with their features
        self.has_private_site = False  # among those that checked in

    def open(self, recovery: Recovery) -> None:
        """Check the sites in, and take back whatever they hold that the aggregator has lost."""
        echoes, signed = self._home.attestations.newest(), self._home.identity.charter()
        request = partial(
            pb.CheckIn, protocols=[PROTOCOL], ticket=recovery.ticket, charter_digest=signed.digest
        )
        instructions = {
            site: pb.Instruction(check_in=request(checkpoint=echoes.get(site)))
            for site in signed.charter.sites
        }
        caches = {}
        for site, answer in self._steps.ask("check_in", instructions, seconds=self._deadlines.check_in):
            if isinstance(answer, pb.ReplyRequest) and answer.HasField("keepsakes"):
                caches[site] = answer.keepsakes
            if (presence := self._fitting("check_in", site, answer)) is None:
                continue
            if presence.protocol == PROTOCOL:
                self._present[site] = frozenset(presence.features)
                self.has_private_site |= isinstance(answer, pb.ReplyRequest) and answer.HasField("checkpoint")
            else:
                self._drop(site, "check_in", "protocol")
        self._home.rounds.record_features(self._present)
        recovery.recover(caches, self._hand_back)

    def check_in(self, round: int) -> Mapping[str, frozenset[str]]:
        """Return the features of each site that `open` checked in. Raises FinerError if they are too few."""
        return {site: self._present[site] for site in self._enough(self._present, "checked in")}

    def sum(self, plan: Plan, sites: tuple[str, ...], *, length: int) -> Total:
        """Have `sites` carry out `plan`, and return the secure sum of their vectors of `length` integers.

        An update is saved before it is unmasked, for `resume`. Raises FinerError if too few sites remain.
        """
        self._purpose, self._steps.model = plan.purpose, plan.model.version
        sites = self._enough(sites, f"are left for the {plan.purpose}")
        training = isinstance(plan, TrainPlan)
        if isinstance(plan, TrainPlan):
            self._check_room(len(sites), length, narrow=bool(plan.quantiser.narrow_clip))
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
        # The polled sites set the update's precision, and sites refuse one made for more than are listed.
        total, listed = self._unmask(running), self._home.identity.charter().charter.sites
        return Total(total.vector, tuple(site for site in total.sites if site in listed))

    def resume(self, plan: TrainPlan, running: AggregatorSum) -> Total:
        """Finish an update that was saved before a crash. The sites repeat their shares."""
        self._purpose, self._steps.model = plan.purpose, plan.model.version
        return self._unmask(running)

    def _hand_back(self, site: str, version: int, size: int) -> bytes | None:
        instruction = pb.Instruction(hand_back=pb.HandBack(version=version), upload_bytes=size)
        answers = self._steps.ask("hand_back", {site: instruction}, seconds=self._deadlines.upload)
        return b"".join(answer.read_bytes() for _, answer in answers if isinstance(answer, Path)) or None

    def _check_room(self, sites: int, length: int, *, narrow: bool) -> None:
        """Raise FinerError unless the disk has room for the uploads and the new model.

        This comes before the sites train, since each may send only so many updates for one model.
        """
        # After a 16-bit sum the model is as large as two vectors, and its change as one more.
        needed, free = (sites + (4 if narrow else 2)) * 4 * length, shutil.disk_usage(self._home.folder).free
        if free < needed:
            raise FinerError(
                f"{self._home.folder}: has {free / 1e6:,.1f} MB free, and an update of {sites} sites may "
                f"take {needed / 1e6:,.1f} MB. Free some space, or lower keep_models."
            )

    def _unmask(self, running: AggregatorSum) -> Total:
        self._step(running, dict.fromkeys(running.waiting_for, running.unmask_request))
        return Total(running.finish(), running.survivors)

    def _exchange_keys(
        self, plan: Plan, sites: Iterable[str], length: int
    ) -> tuple[AggregatorSum, dict[str, messages.ShareDelivery]]:
        """Run the secure sum's first two steps, which exchange keys and shares.

        No vector has left a site yet, so after a failure those that remain can start again.
        """
        exchanges = 0
        while True:
            cohort = self._enough(sites, f"are left for the {plan.purpose}")
            signed = self._home.identity.charter()
            running = AggregatorSum(
                sum_parameters(
                    signed, plan.encode(), attempt=secrets.token_hex(16), cohort=cohort, length=length
                )
            )
            before = dict(self._steps.dropped)
            try:
                self._step(running, dict.fromkeys(cohort, _Cohort(cohort)))
                if self._home.identity.charter().digest != signed.digest:
                    # Sites that had the new charter already signed other terms, through no fault of theirs.
                    late = (s for s, why in self._steps.dropped.items() if why.endswith(Reason.BAD_SIGNATURE))
                    for site in set(late) - set(before):
                        del self._steps.dropped[site]
                    continue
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
        answers = self._ask(
            step, wire, parameters=running.parameters, seconds=seconds or self._deadlines.step
        )
        for site, answer in answers:
            try:
                if isinstance(answer, Path):
                    running.add_input(site, FileChunks(answer).__iter__)
                else:
                    running.receive(site, from_wire(_MESSAGES[step], answer))
            except SumFailed:
                raise
            except ProtocolViolation as violation:
                self._drop(site, step, violation.reason)

    def _ask(
        self,
        step: str,
        requests: Mapping[str, Any],
        *,
        parameters: SumParameters | None = None,
        seconds: float,
    ) -> Iterator[tuple[str, Any]]:
        attempt, size = (parameters.attempt, 4 * parameters.length) if parameters else ("", 0)
        instructions = {
            site: pb.Instruction(attempt=attempt, upload_bytes=size, **{step: request})
            for site, request in requests.items()
        }
        for site, answer in self._steps.ask(self._name(step), instructions, seconds=seconds):
            if (content := self._fitting(step, site, answer)) is not None:
                yield site, content

    def _fitting(self, step: str, site: str, answer: Answer) -> Any:
        """Return what the answer holds for this step, or drop a site that declined or sent another thing."""
        if (problem := _problem(step, answer)) is None:
            problem = self._keep_attestation(site, answer)
        if problem is not None:
            self._drop(site, step, problem)
            return None
        return answer if isinstance(answer, Path) else getattr(answer, ANSWERS[step])

    def _keep_attestation(self, site: str, answer: Answer) -> str | None:
        """Store the privacy attestation that an answer carries, if any, or else say what is wrong with it."""
        if isinstance(answer, Path) or not answer.HasField("checkpoint"):
            return None
        key, attestation = self._home.identity.charter().charter.sites.get(site, b""), answer.checkpoint
        if not verify(key, ATTESTATION_DOMAIN, attestation.content, attestation.signature):
            return "bad_signature"
        self._home.attestations.keep(site, attestation)
        return None

    def _enough(self, sites: Iterable[str], what: str) -> tuple[str, ...]:
        charter, dropped = self._home.identity.charter().charter, self._steps.dropped
        cohort = tuple(sorted(set(sites) & set(charter.sites) - set(dropped)))
        if len(cohort) < (needed := charter.privacy.fewest_to_hide):
            gone = "; ".join(f"{site} at {why}" for site, why in sorted(dropped.items()))
            reasons = {why.rpartition(" ")[2] for why in dropped.values()}
            used_up = self._purpose == "update" or reasons != {"no_examples"}
            if used_up and reasons and reasons <= set(SITTING_OUT):
                resting = reasons & {"paused", "outside_hours"}
                able = "are free to train" if resting else "have anything left to train on"
                raise TooFewToTrain(f"too few sites {able} ({gone})")
            raise FinerError(
                f"{len(cohort)} sites {what}, and a secure sum takes {needed}. "
                + (f"Out: {gone}. Their learners' logs say more." if gone else "The steward must admit more.")
            )
        return cohort

    def _drop(self, site: str, step: str, reason: str) -> None:
        self._steps.drop(site, self._name(step), reason)

    def _name(self, step: str) -> str:
        return step if step == "check_in" else f"{self._purpose}.{step}"


def _problem(step: str, answer: Answer) -> str | None:
    if isinstance(answer, Path):
        return None if step == "mask" else "malformed"
    if answer.HasField("declined"):
        return answer.declined.reason
    return None if answer.WhichOneof("answer") == ANSWERS.get(step, "") else "malformed"
