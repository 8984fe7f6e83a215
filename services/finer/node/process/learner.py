"""The learner's process: listens to the aggregator, and does what the charter and the site's policy allow."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from finer.node import metrics
from finer.node.privacy.budget import BudgetTracker, dp_config
from finer.node.process import collectors
from finer.node.process.adoption import Adoption
from finer.node.process.background_worker import BackgroundWorker
from finer.node.releases.gate import Gate
from finer.node.releases.incumbent import compare_with_incumbent
from finer.node.releases.maintenance import ReleaseMaintenance
from finer.node.remote.base_model import obtain_base_model
from finer.node.remote.client import AggregatorError, AggregatorUnreachable
from finer.node.remote.model_cache import ModelCache
from finer.node.remote.recovery_cache import RecoveryCache
from finer.node.rounds.outbox import Outbox
from finer.node.rounds.participant import Participant
from finer.node.rounds.plan_executor import PlanExecutor
from finer.node.rounds.private_update import PrivateRound
from finer.node.rounds.replay import Replay
from finer.node.rounds.retention import Retention
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer.runtime.metrics import Probes, metrics_endpoint
from finer.v1 import federation_pb2 as pb
from finer_core.files import locked
from finer_core.inference.host import return_free_memory, usable_cores
from finer_core.learning.trainer import LocalTrainer

_LONGEST_PAUSE = 15.0
_CACHE_MB = 512


def run(home: NodeDirectory) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any point is safe, so neither waits for training to end."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    with locked(home.lock, busy=f"{home.folder}: a learner is already running on this folder."):
        logs.start_logging("learner")
        collectors.watch(home)
        started = threading.Event()
        with (
            metrics_endpoint(home.settings.learner.metrics_listen, probes=Probes(ready=started.is_set)),
            closing(_start(home)) as learner,
        ):
            started.set()
            pause = 0.0
            while True:
                time.sleep(pause)
                pause = 0.0 if learner.poll_once() else min(2 * pause + 0.5, _LONGEST_PAUSE)


def _start(home: NodeDirectory) -> "Learner":
    while True:
        try:
            return Learner(home)
        except AggregatorError as error:
            logs.failure("waiting for the base model", error)
            time.sleep(_LONGEST_PAUSE / 3)


class Learner:
    """Listens to the aggregator, answers its instructions, and puts each new model through the gate."""

    def __init__(self, home: NodeDirectory) -> None:
        self._home = home
        self._examples, self._journal, _ = home.open_databases()
        self._outbox = Outbox(home)
        self._base = obtain_base_model(home, self._outbox.downloads)
        self._models = ModelCache(home, self._base, self._outbox.downloads)
        self._gate = Gate(home, self._base)
        self._adoption = Adoption(home, self._models, self._gate)
        self._maintenance = ReleaseMaintenance(home, self._models, self._gate)
        self._recovery_cache = RecoveryCache(home)
        self._worker = BackgroundWorker(home)
        self._build_trainer()
        hardware = self._trainer.hardware
        logs.info(
            "learner ready",
            site=home.identity.name,
            device=str(hardware.device),
            gpu_not_taken=hardware.passed_over or None,
        )
        metrics.DEVICE.labels(hardware.device.type).set(1)
        self._withdrawals = self._examples.withdrawals()
        self._heard = pb.ListenResponse()
        self._shown: object = None
        if report := self._journal.gate.last_report():
            metrics.show_report(report)

    def poll_once(self) -> bool:
        """Wait for news and act on it. False after a failure, which the next call tries again."""
        try:
            counts = self._examples.counts()
            metrics.EXAMPLES.labels("training").set(counts.training)
            metrics.EXAMPLES.labels("holdout").set(counts.holdout)
            metrics.EXAMPLES.labels("unannotated").set(counts.unannotated)
            if (withdrawals := self._examples.withdrawals()) != self._withdrawals:
                self._trainer.drop_caches()
                self._withdrawals = withdrawals
            if not self._heard.HasField("instruction"):
                with _log_and_continue("privacy"):
                    self._show_privacy()
            news = self._outbox.listen(self._heard)
            metrics.CONNECTED.set(1)
            self._act_on(news)
        except AggregatorError as error:
            metrics.CONNECTED.set(0)
            logs.failure("no link to the aggregator", error)
            with suppress(AggregatorUnreachable), _log_and_continue("releases"):
                self._worker.run(self._maintenance.repair_and_prune)
            return False
        except Exception as error:
            metrics.FAILURES.labels("learner").inc()
            logs.failure("learner failed", error)
            return False
        return True

    def close(self) -> None:
        """Let the background thread end, and close the connection to the aggregator."""
        self._worker.close()
        self._outbox.close()

    def _build_trainer(self) -> None:
        """Make everything that holds a network or a cache."""
        home, settings = self._home, self._home.settings.learner
        self._trainer = LocalTrainer(
            self._base,
            device=settings.device,
            threads=settings.threads or usable_cores(),
            cache_bytes=min(settings.memory_mb // 8 or _CACHE_MB, _CACHE_MB) << 20,
        )
        replay = Replay(home, self._trainer)
        self._retention = Retention(home, replay)
        private = PrivateRound(home, self._base)
        executor = PlanExecutor(
            home, self._base, self._models, self._trainer, self._retention, replay, private
        )
        self.participant = Participant(home, executor)

    def _show_privacy(self) -> None:
        dp = dp_config(self._home)
        state = dp and (dp, self._examples.revision(), len(self._home.ledger.charges()))
        if state != self._shown:
            collectors.show_privacy((dp.budget, BudgetTracker(self._home, dp).status()) if dp else None)
            self._shown = state

    def _act_on(self, news: pb.ListenResponse) -> None:
        with _log_and_continue("charter"):
            self._follow_charter(news)
        self._heard = news
        step = news.instruction.WhichOneof("step")
        # Before a check-in, so that the poll has the verdict; never before a step of a sum, which is timed.
        if step in (None, "check_in"):
            self._worker.run(lambda: self._catch_up(news.model_version, checking_in=bool(step)))
        if news.HasField("instruction"):
            self._answer(step, news.instruction)

    def _follow_charter(self, news: pb.ListenResponse) -> None:
        held, heard = self._home.identity.held_charter(), self._heard
        lacking = news.charter_digest != held.digest or news.annex_digest not in ("", held.annex_digest)
        tried = (news.charter_digest, news.annex_digest) == (heard.charter_digest, heard.annex_digest)
        # A refused charter is tried again at each check-in, since a wrong clock may have shown it expired.
        if lacking and (not tried or news.instruction.HasField("check_in")):
            offered = self._outbox.downloads().charter()
            self._home.accept_charter(offered.signed_charter, offered.signed_annex)

    def _answer(self, step: str | None, instruction: pb.Instruction) -> None:
        if step == "hand_back":
            return self._outbox.hand_back(instruction)
        if step == "prepare":
            answer = self._worker.train(lambda: self.participant.answer(instruction))
            if self._worker.interrupted:
                self._build_trainer()
                return_free_memory()
        else:
            answer = self.participant.answer(instruction)
        return self._outbox.answer(instruction, answer)

    def _catch_up(self, version: int, *, checking_in: bool) -> None:
        wanted = checking_in or version != self._adoption.version
        # An aggregator that is behind was restored, and needs the models that adopting would prune.
        if wanted and version >= self._recovery_cache.newest_version():
            with _log_and_continue("gate"):
                card = self._models.card(version)
                self.participant.round_ended(card.round)
                self._adoption.fetch(card)
        with _log_and_continue("gate"):
            self._adoption.judge()
        with _log_and_continue("gate"):
            self._adoption.retire(self._retention)
        with _log_and_continue("releases"):
            self._maintenance.repair_and_prune()
        with _log_and_continue("gate"):
            compare_with_incumbent(self._home)
        with _log_and_continue("gate"):
            self._gate.measure_served()


@contextmanager
def _log_and_continue(place: str) -> Iterator[None]:
    """Count and log a failure, so that a bad charter or model does not keep the site from answering."""
    try:
        yield
    except AggregatorUnreachable:
        raise
    except Exception as error:
        metrics.FAILURES.labels(place).inc()
        logs.failure(f"{place} failed", error)
