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
    """Name a model's release by its version and digest, such as `12-9cdad466`.

    The digest tells apart two models with one number, as an aggregator restored from a backup makes.
    """
    return f"{ref.version}-{ref.digest[:8]}"


def score_release(home: NodeDirectory, name: str, holdout: Sequence[Document]) -> dict[str, Counts]:
    """Tag the hold-out with a stored release, and return the counts of exact spans by type."""
    # The tagger's own options, so that this is the device and precision that would be served.
    engine = load_engine(home.releases.get(name), home.settings.tagger)
    found = find_entities(engine, [document.text for document in holdout])
    return dict(score(zip(holdout, found, strict=True)).per_type)


class Gate:
    """Tests each published model against the site's baselines before it may be served."""

    def __init__(self, home: NodeDirectory, base: BaseCheckpoint) -> None:
        self._home = home
        self._base = base

    def report(self, ref: ModelRef) -> GateReport | None:
        """Return the report on a model, or None if it has not been judged."""
        return self._home.journal.gate.report(release_name(ref))

    def export(self, card: ModelCard, model: Model) -> None:
        """Make the model's release, in place of a damaged one if need be."""
        if self._home.releases.is_intact(name := release_name(card.ref)):
            return
        self._home.releases.discard(name)
        export_release(
            self._home.releases,
            checkpoint=self._base,
            weights=full_weights(self._base, model),
            labels=model.labels,
            folded=model.folded,
            version=name,
            task=card.task.number,
        )

    def evaluate(self, card: ModelCard, model: Model) -> GateReport:
        """Export and score a model, offer its release if it passes, and record the report.

        It is safe to repeat after a crash: the verdict is recorded last.
        """
        self.export(card, model)
        name, examples = release_name(card.ref), self._home.examples
        revision, holdout = examples.revision(), examples.holdout()
        baselines = self._rescored(self._baselines(card), holdout, revision)
        scores = score_release(self._home, name, holdout)
        judged = {type: scores.get(type, Counts()) for type in {*card.trained_types, *baselines}}
        required = {type: entry.counts for type, entry in baselines.items()}
        checks = check_types(judged, required, self._home.settings.gate)
        report = GateReport(release=name, card=card, revision=revision, checks=checks)

        failed = [check.type for check in checks if check.status == "failed"]
        self._home.audit().append("model_judged", release=name, accepted=report.accepted, failed=failed)
        if report.accepted:
            if hold := ReleaseManager(self._home).offer(name):
                logs.info("model passed, and is not served", release=name, because=hold)
            _raise_baselines(baselines, report)
        else:
            logs.warning("model refused by the gate", release=name, failed_types=failed)
        self._home.journal.gate.record_report(report, baselines)
        metrics.VERDICTS.labels("accepted" if report.accepted else "rejected").inc()
        return report

    def _baselines(self, card: ModelCard) -> dict[str, Baseline]:
        """Return each type's best release, among those that passed and that no rollback has left behind."""
        reports = self._home.journal.gate.reports_in_force()
        if self._home.settings.gate.follow_rollbacks:
            # Never all of them, or a card's word would let any model through.
            reports = [report for report in reports if not card.withdraws(report.model.version)] or reports
            if card.restores and any(report.model.digest == card.ref.digest for report in reports):
                return {}
        # One that the operator forced through takes the place of all before it.
        reports = reports[max((n for n, r in enumerate(reports) if not r.accepted), default=0) :]
        baselines: dict[str, Baseline] = {}
        for report in reports:
            _raise_baselines(baselines, report)
        # The journal's choice was made between scores on one hold-out, so it comes first.
        names = {report.release for report in reports}
        recorded = self._home.journal.gate.baselines()
        return baselines | {type: entry for type, entry in recorded.items() if entry.release in names}

    def _rescored(
        self, baselines: dict[str, Baseline], holdout: Sequence[Document], revision: int
    ) -> dict[str, Baseline]:
        """Score baselines again if the hold-out may have changed.

        A release that is gone or damaged keeps its last score.
        """
        fresh = {}
        for name in {entry.release for entry in baselines.values() if entry.revision != revision}:
            with suppress(FinerError):
                fresh[name] = score_release(self._home, name, holdout)
        return {
            type: Baseline(entry.release, revision, fresh[entry.release].get(type, Counts()))
            if entry.release in fresh
            else entry
            for type, entry in baselines.items()
        }


def _raise_baselines(baselines: dict[str, Baseline], report: GateReport) -> None:
    for check in report.checks:
        held = baselines.get(check.type)
        if check.type in report.card.trained_types and (held is None or check.counts.f1 >= held.counts.f1):
            baselines[check.type] = Baseline(report.release, report.revision, check.counts)
