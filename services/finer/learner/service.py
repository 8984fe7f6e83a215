"""The learner's process: listens to the aggregator, and does what the charter and the site's policy allow."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from finer.learner import metrics
from finer.learner.gatekeeper import Gatekeeper
from finer.learner.home import NodeHome
from finer.learner.keepsakes import Keepsakes
from finer.learner.link import Link, LinkDown
from finer.learner.models import Models
from finer.learner.participant import Participant
from finer.learner.preparation import Preparation
from finer.learner.privacy import Account
from finer.learner.private_round import PrivateRound
from finer.learner.retention import Retention
from finer.runtime import logs
from finer.runtime.metrics import metrics_endpoint
from finer.v1 import federation_pb2 as pb
from finer_core.files import locked
from finer_core.inference.host import usable_cores
from finer_core.learning.trainer import LocalTrainer

_LONGEST_PAUSE = 15.0


def run(home: NodeHome) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any point is safe, so neither waits for training to end."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with locked(home.lock, busy=f"{home.folder}: a learner is already running on this folder."):
        logs.start_logging("learner")
        learner = Learner(home)
        with closing(learner), metrics_endpoint(home.settings.learner.metrics_listen):
            pause = 0.0
            while True:
                time.sleep(pause)
                pause = 0.0 if learner.turn() else min(2 * pause + 0.5, _LONGEST_PAUSE)


class Learner:
    def __init__(self, home: NodeHome) -> None:
        self._home = home
        self._journal = home.journal()
        self._examples = home.examples()
        settings = home.settings
        base = home.open_base_model(home.identity.held_charter().charter, settings.base_model)
        threads = settings.learner.threads or usable_cores()
        trainer = LocalTrainer(base, device=settings.learner.device, threads=threads)
        logs.info("learner ready", site=home.identity.name, device=str(trainer.hardware.device))
        self._link: Link | None = None
        self._models = Models(home, base, self._connect)
        self._gatekeeper = Gatekeeper(home, base)
        self._retention = Retention(home, trainer)
        preparation = Preparation(home, self._models, trainer, self._retention, PrivateRound(home, base))
        self.participant = Participant(home, preparation)
        self._trainer, self._withdrawals = trainer, self._examples.withdrawals()
        self._heard = pb.ListenResponse()
        self._adopted: int | None = None
        self._shown: object = None
        metrics.CHARTER_VERSION.set_function(lambda: home.identity.held_charter().charter.version)
        metrics.CHARTER_EXPIRY.set_function(lambda: home.identity.held_charter().charter.expires.timestamp())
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
            return False
        except Exception as error:
            metrics.FAILURES.labels("learner").inc()
            logs.failure("learner failed", error)
            return False
        return True

    def close(self) -> None:
        if self._link:
            self._link.close()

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
        # Before a check-in, so that the poll has the verdict; never within a sum, whose deadlines are short.
        due = step == "check_in" or (step is None and news.model_version != self._adopted)
        keepsakes = Keepsakes(self._home)
        # An aggregator that is behind was restored, and needs the models that adopting would prune.
        if due and news.model_version >= keepsakes.newest_version():
            with _surviving("gate"):
                self._adopt(news.model_version)
        if news.HasField("instruction"):
            respond = keepsakes.hand_back if step == "hand_back" else self.participant.answer
            answer = respond(news.instruction)
            if isinstance(answer, pb.ReplyRequest):
                if step == "check_in" and not answer.HasField("keepsakes"):
                    with _surviving("keepsakes"):
                        answer.keepsakes.CopyFrom(keepsakes.check_in(news.instruction))
                self._connect().reply(answer)
            else:
                self._connect().upload(news.instruction.id, answer)

    def _adopt(self, version: int) -> None:
        card = self._models.card(version)
        self.participant.round_ended(card.round)
        if card.parent:
            self._journal.record_published(card.parent, card.round)
        if card.trained_types and not self._gatekeeper.report(card.ref):
            with metrics.STEP_SECONDS.labels("gate").time():
                metrics.show_report(self._gatekeeper.judge(card, self._models.load(card)))
        if card.task.teacher:
            taught = self._models.card_of(card.task.teacher).trained_types
            self._retention.retire(card.task.number, taught=frozenset(taught))
        self._models.keep_only([card.ref, card.task.teacher])
        self._adopted = version

    def _connect(self) -> Link:
        """The link, made anew when a charter has changed the certificates."""
        tls = self._home.identity.tls()
        if self._link is None or self._link.tls != tls:
            self.close()
            self._link = Link(self._home.settings.aggregator, tls, proxy=self._home.settings.proxy)
        return self._link


@contextmanager
def _surviving(place: str) -> Iterator[None]:
    """A bad charter or model must not keep the site from answering."""
    try:
        yield
    except LinkDown:
        raise
    except Exception as error:
        metrics.FAILURES.labels(place).inc()
        logs.failure(f"{place} failed", error)
