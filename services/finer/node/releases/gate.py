"""Exports each published model, scores that graph on the site's hold-out, and offers it if it passes."""

from collections.abc import Sequence
from contextlib import suppress

from finer.node import metrics
from finer.node.releases.promotion import ReleaseManager
from finer.node.storage.directory import NodeDirectory
from finer.node.storage.gate_history import Baseline, GateReport
from finer.runtime import logs
from finer_core.errors import FinerError
from finer_core.export.exporter import export_release
from finer_core.federation.gate import check_types
from finer_core.federation.published import ModelCard, ModelRef
from finer_core.inference.loading import load_engine
from finer_core.inference.pipeline import find_entities
from finer_core.text.scoring import Counts, score
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, full_weights


def release_name(ref: ModelRef) -> str:
    """The digest tells apart two models with one number, as an aggregator restored from a backup makes."""
    return f"{ref.version}-{ref.digest[:8]}"


def score_release(home: NodeDirectory, name: str, holdout: Sequence[Document]) -> dict[str, Counts]:
    # The tagger's own options, so that this is the device and precision that would be served.
    engine = load_engine(home.releases.get(name), home.settings.tagger)
    found = find_entities(engine, [document.text for document in holdout])
    return dict(score(zip(holdout, found, strict=True)).per_type)


class Gate:
    def __init__(self, home: NodeDirectory, base: BaseCheckpoint) -> None:
        self._home = home
        self._base = base
        self._releases = home.releases
        self._journal = home.journal
        self._examples = home.examples
        self._manager = ReleaseManager(home)

    def report(self, ref: ModelRef) -> GateReport | None:
        return self._journal.gate.report(release_name(ref))

    def export(self, card: ModelCard, model: Model) -> None:
        """Make the model's release, in place of a damaged one if need be."""
        if self._releases.is_intact(name := release_name(card.ref)):
            return
        self._releases.discard(name)
        export_release(
            self._releases,
            checkpoint=self._base,
            weights=full_weights(self._base, model),
            labels=model.labels,
            folded=model.folded,
            version=name,
            task=card.task.number,
        )

    def evaluate(self, card: ModelCard, model: Model) -> GateReport:
        """Safe to repeat after a crash: the verdict is recorded last."""
        self.export(card, model)
        name, revision, holdout = release_name(card.ref), self._examples.revision(), self._examples.holdout()
        best = self._rescored(self._baselines(card), holdout, revision)
        scores = score_release(self._home, name, holdout)
        judged = {type: scores.get(type, Counts()) for type in {*card.trained_types, *best}}
        checks = check_types(judged, {t: entry.counts for t, entry in best.items()}, self._home.settings.gate)
        report = GateReport(release=name, card=card, revision=revision, checks=checks)

        failed = [check.type for check in checks if check.status == "failed"]
        self._home.audit().append("model_judged", release=name, accepted=report.accepted, failed=failed)
        if report.accepted:
            if hold := self._manager.offer(name):
                logs.info("model passed, and is not served", release=name, because=hold)
            _raise_baselines(best, report)
        else:
            logs.warning("model refused by the gate", release=name, failed_types=failed)
        self._journal.gate.record_report(report, best)
        metrics.VERDICTS.labels("accepted" if report.accepted else "rejected").inc()
        return report

    def _baselines(self, card: ModelCard) -> dict[str, Baseline]:
        """Each type's best release, among those that passed and that no rollback has left behind."""
        standing = self._journal.gate.reports_in_force()
        if self._home.settings.gate.follow_rollbacks:
            # Never all of them, or a card's word would let any model through.
            standing = [report for report in standing if not card.withdraws(report.model.version)] or standing
            if card.restores and any(report.model.digest == card.ref.digest for report in standing):
                return {}
        # One that the operator forced through takes the place of all before it.
        standing = standing[max((n for n, r in enumerate(standing) if not r.accepted), default=0) :]
        best: dict[str, Baseline] = {}
        for report in standing:
            _raise_baselines(best, report)
        # The journal's choice was made between scores on one hold-out, so it comes first.
        names = {report.release for report in standing}
        return best | {
            type: entry for type, entry in self._journal.gate.baselines().items() if entry.release in names
        }

    def _rescored(
        self, best: dict[str, Baseline], holdout: Sequence[Document], revision: int
    ) -> dict[str, Baseline]:
        """Where the hold-out may have changed. A release that is gone or damaged keeps its last score."""
        fresh = {}
        for name in {entry.release for entry in best.values() if entry.revision != revision}:
            with suppress(FinerError):
                fresh[name] = score_release(self._home, name, holdout)
        return {
            type: Baseline(entry.release, revision, fresh[entry.release].get(type, Counts()))
            if entry.release in fresh
            else entry
            for type, entry in best.items()
        }


def _raise_baselines(best: dict[str, Baseline], report: GateReport) -> None:
    for check in report.checks:
        bar = best.get(check.type)
        if check.type in report.card.trained_types and (bar is None or check.counts.f1 >= bar.counts.f1):
            best[check.type] = Baseline(report.release, report.revision, check.counts)
