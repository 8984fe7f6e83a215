"""Exports each published model, scores that graph on the site's hold-out, and promotes it if it passes."""

from collections.abc import Sequence

from finer.learner import metrics
from finer.learner.home import NodeHome
from finer.learner.journal import Best, GateReport
from finer.runtime import logs
from finer_core.export.exporter import export_release
from finer_core.federation.gate import check_types
from finer_core.federation.published import ModelCard, ModelRef
from finer_core.inference.loading import load_engine
from finer_core.text.scoring import Counts, score
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import Checkpoint
from finer_core.weights.model import Model, full_weights


def release_name(ref: ModelRef) -> str:
    """The digest tells apart two models with one number, as an aggregator restored from a backup makes."""
    return f"{ref.version}-{ref.digest[:8]}"


class Gatekeeper:
    def __init__(self, home: NodeHome, base: Checkpoint) -> None:
        self._home = home
        self._base = base
        self._releases = home.releases()
        self._journal = home.journal()
        self._examples = home.examples()

    def report(self, ref: ModelRef) -> GateReport | None:
        return self._journal.report(release_name(ref))

    def judge(self, card: ModelCard, model: Model) -> GateReport:
        """Safe to repeat after a crash: the verdict is recorded last."""
        name = release_name(card.ref)
        if name not in self._releases:
            export_release(
                self._releases,
                checkpoint=self._base,
                weights=full_weights(self._base, model),
                labels=model.labels,
                folded=model.folded,
                version=name,
                task=card.task.number,
            )
        revision = self._examples.revision()
        holdout = self._examples.holdout()
        best = self._best(holdout, revision)
        scores = self._score(name, holdout)
        judged = {type: scores.get(type, Counts()) for type in {*card.trained_types, *best}}
        checks = check_types(judged, {t: entry.counts for t, entry in best.items()}, self._home.settings.gate)
        report = GateReport(release=name, model=card.ref, task=card.task.number, checks=checks)

        failed = [check.type for check in checks if check.status == "failed"]
        self._home.audit().append("model_judged", release=name, accepted=report.accepted, failed=failed)
        if report.accepted:
            self._releases.promote(name)
            for type in card.trained_types:
                if type not in best or judged[type].f1 >= best[type].counts.f1:
                    best[type] = Best(name, revision, judged[type])
            logs.info("model promoted", release=name)
        else:
            logs.warning("model refused by the gate", release=name, failed_types=failed)
        self._journal.record_report(report, best)
        metrics.VERDICTS.labels("accepted" if report.accepted else "rejected").inc()
        protected = {entry.release for entry in best.values()}
        self._releases.prune(keep=self._home.settings.learner.keep_releases, protect=protected)
        return report

    def _best(self, holdout: Sequence[Document], revision: int) -> dict[str, Best]:
        """Each type's best release, scored again if the hold-out may have changed since."""
        best = self._journal.best()
        stale = {entry.release for entry in best.values() if entry.revision != revision}
        fresh = {name: self._score(name, holdout) for name in stale if name in self._releases}
        return {
            type: entry
            if entry.release not in stale
            else Best(entry.release, revision, fresh[entry.release].get(type, Counts()))
            for type, entry in best.items()
            if entry.release not in stale or entry.release in fresh
        }

    def _score(self, name: str, holdout: Sequence[Document]) -> dict[str, Counts]:
        # The tagger's own options, so that this is the device and precision that would be served.
        engine = load_engine(self._releases.get(name), self._home.settings.tagger)
        found = engine.tag([document.text for document in holdout])
        return dict(score(zip(holdout, found, strict=True)).per_type)
