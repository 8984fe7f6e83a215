"""The thread that runs rounds, one at a time, and records how each ended."""

from dataclasses import dataclass
from datetime import UTC, datetime

from finer.aggregator import metrics
from finer.aggregator.consortium import RemoteConsortium, TooFewToTrain
from finer.aggregator.home import AggregatorHome
from finer.aggregator.ledger import Ending, Round
from finer.aggregator.schedule import Scheduler
from finer.aggregator.switchboard import Closed, Switchboard
from finer.runtime import logs
from finer.runtime.failures import describe
from finer_core.federation.coordinator import Rules, publish_sum, run_round
from finer_core.federation.published import ModelCard

_LOOK_SECONDS = 0.2
_RETRY_SECONDS = 5
_CAUSES = {
    "types": "new types",
    "entropy": "a change of text",
    "examples": "new examples",
}


@dataclass(frozen=True)
class _Result:
    state: Ending
    detail: str
    model: int | None = None


class RoundRunner:
    def __init__(self, home: AggregatorHome, switchboard: Switchboard) -> None:
        self._home = home
        self._switchboard = switchboard
        self._scheduler = Scheduler(home.settings.schedule, home.ledger, now=datetime.now(UTC))
        self.model_version = 0
        self._show_latest()

    def run(self) -> None:
        """Until the switchboard closes. A round that is cut off then is taken up at the next start."""
        pause = 0.0
        while not self._switchboard.closed.wait(pause):
            pause = _LOOK_SECONDS
            try:
                self._scheduler.tick(datetime.now(UTC))
                metrics.NEXT_ROUND.set(self._scheduler.due.timestamp() if self._scheduler.due else 0)
                if round := self._home.ledger.unfinished():
                    self._work_on(round)
            except Closed:
                return
            except Exception as error:  # a full disk, say: go on once it is mended
                logs.failure("cannot record rounds", error)
                pause = _RETRY_SECONDS

    def _work_on(self, round: Round) -> None:
        logs.info("round opened" if round.state == "requested" else "round resumed", round=round.number)
        consortium = RemoteConsortium(self._home, self._switchboard, round.number)
        try:
            result = (
                self._run(round, consortium)
                if round.state == "requested"
                else self._resume(round, consortium)
            )
        except Closed:
            raise
        except TooFewToTrain as error:
            result = _Result("idle", str(error))
        except Exception as error:
            result = _Result("failed", describe(error))
        self._show_latest()
        self._home.audit().append(
            "round_ended",
            round=round.number,
            state=result.state,
            model=result.model,
            dropped=consortium.dropped,
        )
        self._home.ledger.end(round.number, result.state, result.detail, model=result.model)
        metrics.ROUNDS.labels(result.state).inc()
        metrics.WAITING.set(0)
        log = logs.warning if result.state == "failed" else logs.info
        log("round ended", round=round.number, state=result.state, detail=result.detail)
        self._home.pending.clear()
        self._home.history.prune(keep=self._home.settings.keep_models)

    def _run(self, round: Round, consortium: RemoteConsortium) -> _Result:
        charter, settings = self._home.identity.charter().charter, self._home.settings
        rules = Rules(
            catalogue=charter.types,
            min_sites_per_type=charter.privacy.min_sites_per_type,
            tasks=settings.tasks,
            recipe=settings.recipe,
            max_weight=settings.max_weight,
        )
        outcome = run_round(round.number, consortium, self._home.history, rules)
        metrics.show_tally(outcome.tally)
        if outcome.published:
            return _published(outcome.published, outcome.decision.new_types)
        known = self._home.history.latest().types
        waiting = [name for name in outcome.tally.type_votes if name not in known]
        detail = "nothing new to learn"
        if waiting:
            detail += f"; {', '.join(waiting)}: annotated by fewer than {rules.min_sites_per_type} sites"
        return _Result("idle", detail)

    def _resume(self, round: Round, consortium: RemoteConsortium) -> _Result:
        consortium.dropped.update(round.dropped)
        latest = self._home.history.latest()
        if latest.round == round.number:
            return _published(latest, ())
        if saved := self._home.pending.load(round.number):
            plan, running = saved
            return _published(
                publish_sum(plan, consortium.resume(running), self._home.history), plan.new_types
            )
        again = self._home.ledger.request(round.trigger)
        return _Result(
            "failed", f"the aggregator stopped at step {round.step}; round {again} takes its place"
        )

    def _show_latest(self) -> None:
        latest = self._home.history.latest()
        metrics.show_model(latest, published_at=self._home.history.published_at(latest.ref.version))
        self.model_version = latest.ref.version
        self._switchboard.announce()


def _published(card: ModelCard, new_types: tuple[str, ...]) -> _Result:
    task = card.task
    detail = f"model {card.ref.version} from {card.contributors} sites, task {task.number}"
    if card.task_rounds == 1:
        detail += f", opened by {_CAUSES[task.cause]}" + (f" ({', '.join(new_types)})" if new_types else "")
        detail += f"; model {task.teacher.version} is the teacher" if task.teacher else ""
    return _Result("published", detail, card.ref.version)
