"""Takes in each published model: first what the aggregator can see, then what depends on the notes."""

from finer.node import metrics
from finer.node.releases.gate import Gate
from finer.node.remote.model_cache import ModelCache
from finer.node.rounds.retention import Retention
from finer.node.storage.directory import NodeDirectory
from finer_core.federation.published import ModelCard


class Adoption:
    """Fetches the newest model, and then puts it through the gate.

    The gate may fail on the site's notes. So what is downloaded, kept and retired never waits for it, and
    `judge` tries again from the site's own copy, without a call.
    """

    def __init__(self, home: NodeDirectory, models: ModelCache, gate: Gate) -> None:
        self._journal = home.journal
        self._models = models
        self._gate = gate
        self._unjudged: ModelCard | None = None
        self._unretired: tuple[int, frozenset[str]] | None = None
        self.version: int | None = None

    def fetch(self, card: ModelCard) -> None:
        """Record what became of the site's updates, download the model, and delete the earlier ones."""
        if card.parent:
            self._journal.updates.record_published(card.parent, card.round)
        self._journal.updates.record_withdrawn(card.withdrawn)
        if card.trained_types:
            self._models.load(card)
        self._unjudged, self._unretired = card, None
        if card.task.teacher:
            taught = self._models.card_of(card.task.teacher).trained_types
            self._unretired = (card.task.number, frozenset(taught))
        self._models.keep_only([card.ref, card.task.teacher])
        self.version = card.ref.version

    def judge(self) -> None:
        """Put the fetched model through the gate unless it has been, and keep spares of what is served."""
        if (card := self._unjudged) is None:
            return
        if card.trained_types and not self._gate.report(card.ref) and (model := self._models.held(card)):
            with metrics.STEP_SECONDS.labels("gate").time():
                metrics.show_report(self._gate.evaluate(card, model))
        state = self._journal.serving.state()
        reports = map(self._journal.gate.report, filter(None, (state.current, state.waiting)))
        self._models.keep_spares([report.model for report in reports if report])
        self._unjudged = None

    def retire(self, retention: Retention) -> None:
        """Retire the examples of the tasks that the fetched model has closed."""
        if self._unretired:
            task, taught = self._unretired
            retention.retire(task, taught=taught)
            self._unretired = None
