"""The thread that runs rounds, one at a time, and records how each ended."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from finer.aggregator import metrics
from finer.aggregator.check_set import require_packages
from finer.aggregator.consortium import RemoteConsortium, TooFewToTrain
from finer.aggregator.guard import ModelGuard
from finer.aggregator.mailbox import InstructionMailbox, MailboxClosed
from finer.aggregator.recovery import Recovery
from finer.aggregator.schedule import Scheduler
from finer.aggregator.step_runner import RoundSuperseded, StepRunner
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.aggregator.storage.round_store import Ending, Round
from finer.runtime import logs
from finer.runtime.failures import describe
from finer_core.errors import StorageError
from finer_core.federation.averaging import NotPublished, TooLight
from finer_core.federation.coordinator import Rules, publish_sum, run_round
from finer_core.federation.published import ModelCard

_REFRESH_SECONDS = 0.2
_RETRY_SECONDS = 2
_RECORD_CALLS_SECONDS = 60
_CAUSES = {"types": "new types", "entropy": "a change of text", "examples": "new examples"}


@dataclass(frozen=True)
class _Result:
    state: Ending
    detail: str
    model: int | None = None
    again: bool = False


class RoundRunner:
    """Runs scheduled and requested rounds in turn. `model_version` is the newest published model's."""

    def __init__(self, home: AggregatorDirectory, mailbox: InstructionMailbox) -> None:
        self._home = home
        self._mailbox = mailbox
        self._scheduler = Scheduler(home.settings.schedule, home.rounds, now=datetime.now(UTC))
        self._calls_recorded = time.monotonic()
        self.model_version = -1
        self._refresh()

    def run(self) -> None:
        """Run rounds until the mailbox closes. A round that is cut off then is taken up at the next start."""
        pause = 0.0
        while not self._mailbox.closed.wait(pause):
            pause = _REFRESH_SECONDS
            try:
                self._refresh()
                self._scheduler.tick(datetime.now(UTC))
                metrics.NEXT_ROUND.set(self._scheduler.due.timestamp() if self._scheduler.due else 0)
                if round := self._home.rounds.unfinished():
                    self._work_on(round)
            except MailboxClosed:
                return
            except Exception as error:  # a full disk, say: go on once it is mended
                metrics.FAILURES.labels("rounds").inc()
                logs.failure("cannot record rounds", error)
                pause = _RETRY_SECONDS

    def _work_on(self, round: Round) -> None:
        logs.info("round opened" if round.state == "requested" else "round resumed", round=round.number)
        steps = StepRunner(self._home, self._mailbox, round.number, latest_version=self._refresh)
        consortium, recovery = RemoteConsortium(self._home, steps), Recovery(self._home, round.number)
        guard = ModelGuard(self._home)
        try:
            if round.state == "requested":
                result = self._run(round, consortium, recovery, guard)
            else:
                steps.dropped.update(round.dropped)
                result = self._resume(round, consortium, guard)
        except MailboxClosed:
            raise
        except (TooFewToTrain, RoundSuperseded) as error:
            result = _Result("idle", str(error))
        except TooLight as error:
            result = _Result("idle", str(error), again=True)
        except NotPublished as error:
            metrics.REFUSALS.labels(error.check).inc()
            result = _Result("failed", str(error))
        except Exception as error:
            if isinstance(error, OSError | StorageError) and self._home.pending.holds(round.number):
                raise  # the sites will not send that update again, so the round waits for the disk
            result = _Result("failed", describe(error))
        if recovery.last_round:
            self._home.rounds.skip_past(recovery.last_round, running=round.number)
        detail = "; ".join(filter(None, [*recovery.found, guard.remark, result.detail]))
        self._end(round.number, replace(result, detail=detail), steps)

    def _end(self, number: int, result: _Result, steps: StepRunner) -> None:
        self._refresh()
        self._home.audit().append(
            "round_ended", round=number, state=result.state, model=result.model, dropped=steps.dropped
        )
        self._home.rounds.end(number, result.state, result.detail, model=result.model, again=result.again)
        metrics.ROUNDS.labels(result.state).inc()
        if result.state == "failed":
            metrics.ROUND_FAILURES.labels(self._home.rounds.get(number).step or "check_in").inc()
        log = logs.warning if result.state == "failed" else logs.info
        log("round ended", round=number, state=result.state, detail=result.detail)
        self._home.pending.clear()
        if not result.again:  # the next round may have to go further back
            self._home.registry.prune(keep=self._home.settings.keep_models)

    def _run(
        self, round: Round, consortium: RemoteConsortium, recovery: Recovery, guard: ModelGuard
    ) -> _Result:
        consortium.open(recovery)
        if recovery.last_round:
            # After a new charter even a restore asks again, since sites that it admits may know more.
            return _Result("idle", "", again=True)
        if self._home.rounds.get(round.number).trigger == "restore":
            if "restored" in self._home.flags:
                return _Result("failed", "too few sites answered to say what came after the backup")
            return _Result("idle", "the aggregator has all that the sites have")
        if self._home.checks.check_set():
            require_packages(self._home)  # before the sites spend an update
        charter, settings = self._home.identity.charter().charter, self._home.settings
        names = self._home.type_names
        rules = Rules(
            catalogue=names.in_use(charter.types),
            min_sites_per_type=charter.privacy.min_sites_per_type,
            tasks=settings.tasks,
            recipe=self._home.recipe,
            max_weight=settings.max_weight,
            tasks_paused="tasks_paused" in self._home.flags,
            bound=settings.update_bound,
            # A private site trains at its own rates, so the plan says nothing of the range that it needs.
            sum_bits=32 if charter.privacy.dp or consortium.has_private_site else settings.sum_bits,
        )
        outcome = run_round(round.number, consortium, self._home.registry, rules, guard)
        if outcome.withdrawn:
            # A round of its own, whose check-in gives the sites time to gate the restored model.
            return _Result("idle", "", again=True)
        if outcome.published:
            return self._published(outcome.published, outcome.decision.new_types, outcome.held_back_by)
        if rules.tasks_paused:
            return _Result("idle", "the task has had its rounds; none opens until `finer aggregator resume`")
        known = self._home.registry.latest().types
        waiting = [names.name(key) for key in outcome.tally.type_votes if key not in known]
        detail = "nothing new to learn"
        if waiting:
            detail += f"; {', '.join(waiting)}: annotated by fewer than {rules.min_sites_per_type} sites"
        return _Result("idle", detail)

    def _resume(self, round: Round, consortium: RemoteConsortium, guard: ModelGuard) -> _Result:
        if card := self._home.registry.of_round(round.number):
            return self._published(card, ())
        if saved := self._home.pending.load(round.number):
            plan, running = saved
            total = consortium.resume(plan, running)
            card = publish_sum(plan, total, self._home.registry, self._home.settings.update_bound, guard)
            return self._published(card, plan.new_types)
        # An aggregator that dies at one step each time would otherwise use up the sites' updates and budgets.
        again = not self._home.rounds.replaces_a_failure(round.number)
        detail = f"the aggregator stopped, or could not write, at step {round.step}"
        return _Result("failed", detail if again else f"{detail}, as in the round before", again=again)

    def _refresh(self) -> int:
        """Return the newest model's version, and wake the sites if it has changed.

        Other processes may publish too. Once a minute this also stores when each site last called.
        """
        self._scheduler.watch_clock(datetime.now(UTC))
        latest = self._home.registry.latest()
        if latest.ref.version != self.model_version:
            metrics.show_model(latest, published_at=self._home.registry.published_at(latest.ref.version))
            self.model_version = latest.ref.version
            self._mailbox.announce()
        if time.monotonic() > self._calls_recorded + _RECORD_CALLS_SECONDS:
            self._calls_recorded = time.monotonic()
            self._home.rounds.record_calls(self._mailbox.last_seen)
        return self.model_version

    def _published(
        self, card: ModelCard, new_types: tuple[str, ...], held_back_by: tuple[str, ...] = ()
    ) -> _Result:
        task, added = card.task, ", ".join(map(self._home.type_names.name, new_types))
        detail = f"model {card.ref.version} from {card.contributors} sites, task {task.number}"
        if card.task_rounds == 1:
            detail += f", opened by {_CAUSES[task.cause]}" + (f" ({added})" if added else "")
            detail += f"; model {task.teacher.version} is the teacher" if task.teacher else ""
        if held_back_by:
            detail += f"; planned without a feature that an upgrade would give {', '.join(held_back_by)}"
        return _Result("published", detail, card.ref.version)
