"""The learner's process: listens to the aggregator, and does what the charter and the site's policy allow."""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from finer.learner import metrics
from finer.learner.base_model import obtain_base_model
from finer.learner.gatekeeper import Gatekeeper
from finer.learner.home import NodeHome
from finer.learner.incumbent import challenge
from finer.learner.keepsakes import Keepsakes
from finer.learner.link import Link, LinkDown, Unreachable
from finer.learner.models import Models
from finer.learner.participant import Participant
from finer.learner.preparation import Preparation
from finer.learner.privacy import Account
from finer.learner.private_round import PrivateRound
from finer.learner.retention import Retention
from finer.learner.upkeep import Upkeep
from finer.learner.workshop import Workshop
from finer.runtime import logs
from finer.runtime.metrics import Probes, metrics_endpoint
from finer.v1 import federation_pb2 as pb
from finer_core.files import locked
from finer_core.inference.host import return_free_memory, usable_cores
from finer_core.learning.trainer import LocalTrainer

_LONGEST_PAUSE = 15.0
_CACHE_MB = 512


def run(home: NodeHome) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any point is safe, so neither waits for training to end."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    with locked(home.lock, busy=f"{home.folder}: a learner is already running on this folder."):
        logs.start_logging("learner")
        metrics.watch(home)
        started = threading.Event()
        with (
            metrics_endpoint(home.settings.learner.metrics_listen, probes=Probes(ready=started.is_set)),
            closing(_start(home)) as learner,
        ):
            started.set()
            pause = 0.0
            while True:
                time.sleep(pause)
                pause = 0.0 if learner.turn() else min(2 * pause + 0.5, _LONGEST_PAUSE)


def _start(home: NodeHome) -> "Learner":
    while True:
        try:
            return Learner(home)
        except LinkDown as error:
            logs.failure("waiting for the base model", error)
            time.sleep(_LONGEST_PAUSE / 3)


class Learner:
    def __init__(self, home: NodeHome) -> None:
        self._home = home
        self._journal = home.journal()
        self._examples = home.examples()
        self._link: Link | None = None
        self._base = obtain_base_model(home, self._connect)
        self._models = Models(home, self._base, self._connect)
        self._gatekeeper = Gatekeeper(home, self._base)
        self._upkeep = Upkeep(home, self._models, self._gatekeeper)
        self._keepsakes = Keepsakes(home)
        self._workshop = Workshop(home)
        self._equip()
        logs.info("learner ready", site=home.identity.name, device=str(self._trainer.hardware.device))
        metrics.DEVICE.labels(self._trainer.hardware.device.type).set(1)
        self._withdrawals = self._examples.withdrawals()
        self._heard = pb.ListenResponse()
        self._adopted: int | None = None
        self._shown: object = None
        if report := self._journal.last_report():
            metrics.show_report(report)

    def turn(self) -> bool:
        """Wait for news and act on it. False after a failure, which the next turn tries again."""
        try:
            counts = self._examples.counts()
            metrics.EXAMPLES.labels("training").set(counts.training)
            metrics.EXAMPLES.labels("holdout").set(counts.holdout)
            if (withdrawals := self._examples.withdrawals()) != self._withdrawals:
                self._trainer.drop_caches()
                self._withdrawals = withdrawals
            if not self._heard.HasField("instruction"):
                with _surviving("privacy"):
                    self._show_privacy()
            news = self._connect().listen(
                charter_digest=self._heard.charter_digest, model_version=self._heard.model_version
            )
            metrics.CONNECTED.set(1)
            self._act_on(news)
        except LinkDown as error:
            metrics.CONNECTED.set(0)
            logs.failure("no link to the aggregator", error)
            with suppress(Unreachable), _surviving("releases"):
                self._workshop.run(self._upkeep.tend)
            return False
        except Exception as error:
            metrics.FAILURES.labels("learner").inc()
            logs.failure("learner failed", error)
            return False
        return True

    def close(self) -> None:
        self._workshop.close()
        if self._link:
            self._link.close()

    def _equip(self) -> None:
        """Make everything that holds a network or a cache."""
        home, settings = self._home, self._home.settings.learner
        self._trainer = LocalTrainer(
            self._base,
            device=settings.device,
            threads=settings.threads or usable_cores(),
            cache_bytes=min(settings.memory_mb // 8 or _CACHE_MB, _CACHE_MB) << 20,
        )
        self._retention = Retention(home, self._trainer)
        private = PrivateRound(home, self._base)
        preparation = Preparation(home, self._models, self._trainer, self._retention, private)
        self.participant = Participant(home, preparation)

    def _show_privacy(self) -> None:
        terms = self._home.privacy_terms()
        state = terms and (terms, self._examples.revision(), len(self._home.ledger().charges()))
        if state != self._shown:
            metrics.show_privacy((terms.budget, Account(self._home, terms).standing()) if terms else None)
            self._shown = state

    def _act_on(self, news: pb.ListenResponse) -> None:
        if news.charter_digest not in (self._heard.charter_digest, self._home.identity.held_charter().digest):
            with _surviving("charter"):
                self._home.accept_charter(self._connect().charter())
        self._heard = news
        step = news.instruction.WhichOneof("step")
        # Before a check-in, so that the poll has the verdict; never before a step of a sum, which is timed.
        if step in (None, "check_in"):
            self._workshop.run(lambda: self._catch_up(news.model_version, checking_in=bool(step)))
        if news.HasField("instruction"):
            self._answer(step, news.instruction)

    def _answer(self, step: str | None, instruction: pb.Instruction) -> None:
        sent: pb.ReplyRequest | Iterable[bytes]
        if step == "prepare":
            sent = self._workshop.train(lambda: self.participant.answer(instruction))
            if self._workshop.interrupted:
                self._equip()
                return_free_memory()
        elif step == "hand_back":
            sent = self._keepsakes.hand_back(instruction)
        else:
            sent = self.participant.answer(instruction)
        if not isinstance(sent, pb.ReplyRequest):
            return self._connect().upload(instruction.id, sent)
        if step == "check_in" and not sent.HasField("keepsakes"):
            with _surviving("keepsakes"):
                sent.keepsakes.CopyFrom(self._keepsakes.check_in(instruction))
        return self._connect().reply(sent)

    def _catch_up(self, version: int, *, checking_in: bool) -> None:
        # An aggregator that is behind was restored, and needs the models that adopting would prune.
        if (checking_in or version != self._adopted) and version >= self._keepsakes.newest_version():
            with _surviving("gate"):
                self._adopt(version)
        with _surviving("releases"):
            self._upkeep.tend()
        with _surviving("gate"):
            challenge(self._home)

    def _adopt(self, version: int) -> None:
        card = self._models.card(version)
        self.participant.round_ended(card.round)
        if card.parent:
            self._journal.record_published(card.parent, card.round)
        self._journal.record_withdrawn(card.withdrawn)
        if card.trained_types and not self._gatekeeper.report(card.ref):
            with metrics.STEP_SECONDS.labels("gate").time():
                metrics.show_report(self._gatekeeper.judge(card, self._models.load(card)))
        if card.task.teacher:
            taught = self._models.card_of(card.task.teacher).trained_types
            self._retention.retire(card.task.number, taught=frozenset(taught))
        self._models.keep_only([card.ref, card.task.teacher])
        controls = self._journal.controls()
        reports = map(self._journal.report, filter(None, (controls.current, controls.waiting)))
        self._models.keep_spares([report.model for report in reports if report])
        self._adopted = version

    def _connect(self) -> Link:
        """The link, made anew when a charter has changed the certificates."""
        tls = self._home.identity.tls()
        if self._link is None or self._link.tls != tls:
            if self._link:
                self._link.close()
            self._link = Link(self._home.settings.aggregator, tls, proxy=self._home.settings.proxy)
        return self._link


@contextmanager
def _surviving(place: str) -> Iterator[None]:
    """A bad charter or model must not keep the site from answering."""
    try:
        yield
    except Unreachable:
        raise
    except Exception as error:
        metrics.FAILURES.labels(place).inc()
        logs.failure(f"{place} failed", error)
