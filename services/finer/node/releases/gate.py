"""Exports each published model, tries that graph on the site's notes, and offers it if it passes."""

from dataclasses import replace

from finer.node import metrics
from finer.node.releases.evidence import Findings, SiteEvidence
from finer.node.releases.promotion import ReleaseManager
from finer.node.storage.directory import NodeDirectory
from finer.node.storage.gate_history import GateReport
from finer.runtime import logs
from finer_core.export.exporter import export_release
from finer_core.federation.gate import Bar, is_shown_found, judge, raise_bars
from finer_core.federation.published import ModelCard, ModelRef
from finer_core.text.scoring import Counts
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, full_weights


def release_name(ref: ModelRef) -> str:
    """Name a model's release by its version and digest, such as `12-9cdad466`.

    The digest tells apart two models with one number, as an aggregator restored from a backup makes.
    """
    return f"{ref.version}-{ref.digest[:8]}"


def unverified_types(home: NodeDirectory) -> list[str]:
    """Return the served release's types that neither its gate nor a larger hold-out since could verify."""
    served = home.journal.serving.state().current
    if not served or (report := home.journal.gate.report(served)) is None:
        return []
    scores, rules = home.releases.scores(served), home.settings.gate
    return [
        check.type
        for check in report.checks
        if check.status == "unverified" and not is_shown_found(scores.get(check.type, Counts()), rules)
    ]


class Gate:
    """Tests each published model against the site's baselines before it may be served."""

    def __init__(self, home: NodeDirectory, base: BaseCheckpoint) -> None:
        self._home = home
        self._base = base
        self._known: Findings = {}
        self._measured: tuple[str, int] | None = None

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
            windows=model.windows,
            folded=model.folded,
            version=name,
            task=card.task.number,
        )

    def evaluate(self, card: ModelCard, model: Model) -> GateReport:
        """Export and score a model, offer its release if it passes, and record the report.

        It is safe to repeat after a crash: the verdict is recorded last.
        """
        self.export(card, model)
        name, bars, in_use = release_name(card.ref), self._bars(card), self._home.type_names.in_use
        # A retired type may fade, as it must where another has taken its words, and holds no model back.
        types, bars = in_use(card.trained_types), {key: bars[key] for key in in_use(bars)}
        evidence = SiteEvidence(self._home, self._known)
        judgement = judge(name, types, bars, evidence, self._home.settings.gate)
        report = GateReport(release=name, card=card, revision=evidence.revision, **vars(judgement))
        self._home.releases.record_scores(name, evidence.scores(name))
        bars |= {
            check.type: replace(bars[check.type], counts=check.best) for check in report.checks if check.best
        }

        self._home.audit().append(
            "model_judged", release=name, accepted=report.accepted, failed=report.failed
        )
        if report.accepted:
            if hold := ReleaseManager(self._home).offer(name):
                logs.info("model passed, and is not served", release=name, because=hold)
            if report.status == "unverified":
                logs.warning("model passed unverified: this site's notes cannot tell", release=name)
            bars = raise_bars(bars, name, types, report.checks)
        else:
            logs.warning("model refused by the gate", release=name, failed_types=report.failed)
        self._home.journal.gate.record_report(report, bars)
        metrics.VERDICTS.labels("accepted" if report.accepted else "rejected").inc()
        return report

    def measure_served(self) -> None:
        """Score the served release for its callers, if it or the examples have changed since last time."""
        served = self._home.journal.serving.state().current
        if served and (state := (served, self._home.examples.revision())) != self._measured:
            self._home.releases.record_scores(served, SiteEvidence(self._home, self._known).scores(served))
            self._measured = state

    def _bars(self, card: ModelCard) -> dict[str, Bar]:
        """Return each type's best release, among those that passed and that no rollback has left behind."""
        reports = self._home.journal.gate.reports_in_force()
        if self._home.settings.gate.follow_rollbacks:
            # Never all of them, or a card's word would let any model through.
            reports = [report for report in reports if not card.withdraws(report.model.version)] or reports
            if card.restores and any(report.model.digest == card.ref.digest for report in reports):
                return {}
        bars: dict[str, Bar] = {}
        for report in reports:
            # One that the operator forced through takes the place of all before it.
            earlier = bars if report.accepted else {}
            bars = raise_bars(earlier, report.release, report.card.trained_types, report.checks)
        recorded = self._home.journal.gate.baselines().items()  # with their newest counts
        return bars | {
            name: bar for name, bar in recorded if name in bars and bars[name].release == bar.release
        }
