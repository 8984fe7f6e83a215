"""Answers the aggregator's instructions: the check-in, the plan, and the five steps of each secure sum."""

from finer.node import metrics
from finer.node.errors import Declined
from finer.node.privacy.attestation import attestation_if_private, check_echo, check_not_held_back
from finer.node.privacy.budget import NO_BUDGET, BudgetTracker, dp_config
from finer.node.rounds.availability import check_available, check_daily_limit, check_not_paused
from finer.node.rounds.outbox import Answer
from finer.node.rounds.plan_executor import Contribution, PlanExecutor
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer.runtime.sums import sum_parameters
from finer.runtime.wire import PROTOCOL, SITTING_OUT, from_wire, to_wire
from finer.v1 import federation_pb2 as pb
from finer_core.federation.features import FEATURES
from finer_core.federation.plan import TrainPlan
from finer_core.privacy.config import DpConfig
from finer_core.secagg import messages
from finer_core.secagg.errors import ProtocolViolation
from finer_core.secagg.site import SiteSum
from finer_core.trust.charter import CharterError


class Participant:
    """Takes a site through the steps of a round.

    A sum's secrets live only here, in memory, so a site that restarts has dropped out of it.
    """

    def __init__(self, home: NodeDirectory, executor: PlanExecutor) -> None:
        self._home = home
        self._executor = executor
        self._audit = home.audit()
        self._checked_in = 0
        self._reset()

    def round_ended(self, round: int) -> None:
        """Let go of that round's vectors, which are as large as the model."""
        if self._contribution and self._contribution.plan.round <= round:
            self._reset()

    def _reset(self) -> None:
        self._contribution: Contribution | None = None
        self._sum: SiteSum | None = None
        self._sent = False
        self._last: tuple[str, Answer] | None = None

    def answer(self, instruction: pb.Instruction) -> Answer:
        """Carry out an instruction and return the reply, which is a decline if the step fails.

        An instruction that is offered again, because its answer was lost, gets the very same answer.
        """
        if self._last and self._last[0] == instruction.id:
            return self._last[1]
        step = instruction.WhichOneof("step") or "unknown"
        try:
            with metrics.STEP_SECONDS.labels(step).time():
                answer = self._take(step, instruction)
        except Exception as error:
            answer = self._decline(step, instruction, error)
        if isinstance(answer, pb.ReplyRequest):
            answer.instruction_id = instruction.id
        self._last = (instruction.id, answer)
        return answer

    def _take(self, step: str, instruction: pb.Instruction) -> Answer:
        if step == "check_in":
            presence = self._check_in(instruction.check_in)
            self._checked_in = instruction.round
            return presence
        if step == "prepare":
            self._reset()
            # A process that missed the check-in has seen no echo, and may be running on a restored ledger.
            if self._checked_in != instruction.round and dp_config(self._home):
                raise Declined("not_prepared", "this site restarted after the round's check-in.")
            check_not_held_back(self._home)
            self._contribution = self._executor.prepare(instruction.prepare.plan, round=instruction.round)
            return pb.ReplyRequest(ready=pb.Ready(), checkpoint=self._attest(self._contribution))
        if self._contribution is None or self._contribution.plan.round != instruction.round:
            raise Declined("not_prepared", "this site holds nothing for this round; it may have restarted.")
        if step == "advertise":
            self._sum = self._open_sum(
                self._contribution, instruction.attempt, list(instruction.advertise.sites)
            )
            attestation = self._attest(self._contribution)
            return pb.ReplyRequest(advertisement=to_wire(self._sum.advertise()), checkpoint=attestation)
        if self._sum is None or self._sum.parameters.attempt != instruction.attempt:
            raise Declined("unknown_attempt", "this site is not in that secure sum.")
        return self._sum_step(step, instruction, self._contribution, self._sum)

    def _check_in(self, request: pb.CheckIn) -> Answer:
        self._reset()
        self._home.identity.charter()
        if PROTOCOL not in request.protocols:
            raise Declined(
                "protocol", "the aggregator speaks no protocol that this release does. Upgrade FINER."
            )
        if request.HasField("checkpoint"):
            check_echo(self._home, request.checkpoint)
        check_not_held_back(self._home)
        check_available(self._home)
        check_daily_limit(self._home, "poll")
        dp = dp_config(self._home)
        self._check_has_examples(dp)
        if not dp and self._home.ledger.charges():
            self._audit.append("checked_in_with_dp_abandoned")
        return pb.ReplyRequest(
            presence=pb.Presence(protocol=PROTOCOL, features=sorted(FEATURES)),
            checkpoint=attestation_if_private(self._home),
        )

    def _check_has_examples(self, dp: DpConfig | None) -> None:
        """Sit the round out if nothing can train. Under a budget, no later step looks at that again."""
        examples = self._home.examples
        # With a budget, the code does not tell spent notes from held-out ones.
        if not (examples.revision() if dp else examples.counts().training):
            raise Declined("no_examples", "this site has no examples, and sits the round out.")
        if dp and not BudgetTracker(self._home, dp).can_train():
            raise Declined("no_budget", NO_BUDGET)

    def _attest(self, contribution: Contribution) -> pb.Checkpoint | None:
        """Attest to a private update's charge, so that the aggregator holds that before the update leaves."""
        return attestation_if_private(self._home) if contribution.cost else None

    def _check_still_allowed(self, contribution: Contribution) -> None:
        check_not_held_back(self._home)
        check_not_paused(self._home)
        if dp_config(self._home) != contribution.dp:
            raise Declined("terms_changed", "the privacy terms changed after this vector was made.")
        if self._home.examples.withdrawals() != contribution.withdrawals:
            raise Declined("examples_changed", "notes were forgotten after this vector was made.")

    def _open_sum(self, contribution: Contribution, attempt: str, cohort: list[str]) -> SiteSum:
        identity, plan = self._home.identity, contribution.plan
        charter = identity.charter()
        if self._sent:
            raise Declined(
                "already_sent", "this site's vector has left in another sum, and never enters two."
            )
        check_daily_limit(self._home, plan.purpose)
        if not self._home.journal.updates.record_attempt(attempt, purpose=plan.purpose):
            raise Declined("replayed_attempt", "the aggregator named an attempt that it has used before.")
        if not set(cohort) <= set(charter.charter.sites):
            raise Declined("unlisted_site", "the cohort names a site that the charter does not list.")
        if isinstance(plan, TrainPlan) and len(cohort) > plan.quantiser.sites:
            raise Declined(
                "bad_plan", "the cohort is larger than the plan's range allows: the sum could wrap."
            )
        parameters = sum_parameters(
            charter, contribution.plan_bytes, attempt=attempt, cohort=cohort, length=len(contribution.vector)
        )
        if parameters.threshold < (least := self._home.settings.policy.min_sites):
            raise Declined(
                "cohort_too_small",
                f"this sum could end with {parameters.threshold} sites; policy.min_sites is {least}.",
            )
        self._check_still_allowed(contribution)
        return SiteSum(parameters, identity.name, identity, contribution.coverage.types)

    def _sum_step(
        self, step: str, instruction: pb.Instruction, contribution: Contribution, running: SiteSum
    ) -> Answer:
        plan = contribution.plan
        facts = {"round": plan.round, "purpose": plan.purpose, "attempt": running.parameters.attempt}
        if step == "deal":
            return pb.ReplyRequest(dealt=to_wire(running.deal(from_wire(messages.KeyList, instruction.deal))))
        if step == "mask":
            vector = contribution.vector
            if running.parameters.type_floor:
                vector = contribution.coverage.only(running.summed_types(), vector)
            masked = running.mask(from_wire(messages.ShareDelivery, instruction.mask), vector)
            # Once it has left, the other sites can unmask a total that holds it, whatever this one does next.
            if not self._sent:
                if isinstance(plan, TrainPlan):
                    unit = contribution.cost.charge.unit if contribution.cost else None
                    self._home.journal.updates.record_sent(
                        plan.model,
                        plan.round,
                        task=plan.task.number,
                        revision=contribution.revision,
                        unit=unit,
                        types=contribution.types,
                        dispensable=running.parameters.threshold < len(running.parameters.cohort),
                    )
                # After that record, so that `finer node forget` either stops this update or names its model.
                self._check_still_allowed(contribution)
                self._audit.append(
                    "masked_vector_sent",
                    **facts,
                    model=plan.model.version,
                    cohort=[*running.parameters.cohort],
                )
                self._sent = True
            return masked
        if step == "confirm":
            survivors = from_wire(messages.SurvivorSet, instruction.confirm)
            confirmation = running.confirm(survivors)
            self._audit.append("survivors_signed", **facts, survivors=survivors.sites)
            if isinstance(plan, TrainPlan):
                self._home.journal.updates.record_summed(plan.model, plan.round)
            return pb.ReplyRequest(confirmation=to_wire(confirmation))
        if step == "unmask":
            revealed = running.unmask(from_wire(messages.UnmaskRequest, instruction.unmask))
            self._audit.append("shares_released", **facts)
            return pb.ReplyRequest(revealed=to_wire(revealed))
        raise Declined("protocol", "the aggregator asked for a step that this release lacks. Upgrade FINER.")

    def _decline(self, step: str, instruction: pb.Instruction, error: Exception) -> Answer:
        self._reset()
        reason = (
            str(error.reason)
            if isinstance(error, Declined | ProtocolViolation | CharterError)
            else "site_error"
        )
        metrics.DECLINED.labels(reason).inc()
        if reason in SITTING_OUT:
            logs.info("sitting out", round=instruction.round, reason=reason)
        else:
            logs.failure("step declined", error, round=instruction.round, step=step, reason=reason)
            peer = error.site if isinstance(error, ProtocolViolation) else None
            self._audit.append("step_declined", round=instruction.round, step=step, reason=reason, peer=peer)
        return pb.ReplyRequest(declined=pb.Declined(reason=reason))
