"""Tries a model on the steward's check set, before it is published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime.extras import require_scoring_packages
from finer_core.federation.averaging import NotPublished
from finer_core.federation.gate import RUINED, Bar, Side, is_next_to_nothing, judge
from finer_core.federation.pairing import Found
from finer_core.federation.published import ModelCard
from finer_core.files import work_folder
from finer_core.text.scoring import score
from finer_core.text.spans import Document
from finer_core.trust.check_set import CheckSet
from finer_core.weights.model import Model, full_weights


@dataclass(frozen=True)
class _Evidence:
    documents: Sequence[Document]
    by_model: Mapping[str, Found]

    def notes(self, side: Side) -> Sequence[Document]:
        return self.documents if side == "holdout" else ()

    def found(self, release: str, side: Side) -> Found:
        return self.by_model[release] if side == "holdout" else ()


def require_packages(home: AggregatorDirectory) -> None:
    """Raise FinerError unless this host can export and run the models that its rounds will make."""
    require_scoring_packages()
    base = home.base_model()
    if base.follows_tokenizer_config(home.settings.recipe.windows):
        require_scoring_packages("transformers")
    if not base.family.tuned(base.config):
        require_scoring_packages("torch", "transformers")


def install_check_set(home: AggregatorDirectory, path: Path) -> CheckSet:
    """Put the steward's check set in force, or take it away if the file has no texts."""
    check_set = CheckSet.read_signed(path, home.charter)
    if check_set.texts:
        require_packages(home)
    home.audit().append("check_set_installed", digest=check_set.digest, texts=len(check_set.texts))
    home.checks.pin(check_set)
    return check_set


def try_on_check_set(home: AggregatorDirectory, card: ModelCard, model: Model) -> None:
    """Raise NotPublished if the model is worse on the check set than the best that it descends from.

    After `tasks.max_refusals` such models in a row, one that is not ruined passes and becomes the bar, since
    the same step would otherwise be tried, and paid for, every night.
    """
    if (check_set := home.checks.check_set()) is None:
        return
    documents, found, parent = check_set.documents, home.checks.found(check_set), home.registry.latest()
    for ref in (parent.ref, card.ref):
        if ref.digest not in found:
            found[ref.digest] = _tag(home, model if ref == card.ref else home.registry.load(ref), documents)
            home.checks.record(check_set, ref.digest, found[ref.digest])
    published, rules = home.registry.with_digests(found), home.settings.check_set
    bars = _bars(
        [earlier for earlier in published if not card.withdraws(earlier.ref.version)], documents, found
    )
    in_use = home.type_names.in_use
    bars = {name: bars[name] for name in in_use(bars)}
    judgement = judge(card.ref.digest, in_use(card.trained_types), bars, _Evidence(documents, found), rules)
    # Only a fall counts: a first model that finds nothing may need more rounds, and no site serves it.
    fallen = [
        (home.type_names.name(check.type), check.best.f1, check.counts.f1)
        for check in (judgement.overall, *judgement.checks)
        if check.status == "failed" and check.best and not is_next_to_nothing(check.best, rules)
    ]
    refusals = len(found.keys() - {earlier.ref.digest for earlier in (*published, card)})
    ruined = any(now < (1 - RUINED) * before for _, before, now in fallen)
    if ruined or (fallen and refusals < home.settings.tasks.max_refusals):
        falls = ", ".join(f"{name} from {before:.1f} to {now:.1f}" for name, before, now in fallen[:5])
        raise NotPublished("check_set", f"its F1 on the check set fell: {falls}")
    needed = [*(kept.ref.digest for kept in home.registry.kept()), *(bar.release for bar in bars.values())]
    home.checks.keep_only([card.ref.digest, *(() if fallen else needed)])


def _bars(
    cards: Sequence[ModelCard], documents: Sequence[Document], found: Mapping[str, Found]
) -> dict[str, Bar]:
    bars: dict[str, Bar] = {}
    for card in cards:
        scores = score(zip(documents, found[card.ref.digest], strict=True)).only(card.trained_types)
        for name, counts in scores.per_type.items():
            if counts.correct and (name not in bars or counts.f1 >= bars[name].counts.f1):
                bars[name] = Bar(card.ref.digest, counts)
    return bars


def _tag(home: AggregatorDirectory, model: Model, documents: Sequence[Document]) -> Found:
    if not set(model.labels.types) - model.folded:
        return [()] * len(documents)
    require_scoring_packages()
    from finer_core.export.exporter import export_release
    from finer_core.inference.loading import load_engine
    from finer_core.inference.options import EngineOptions
    from finer_core.inference.pipeline import find_entities
    from finer_core.release.store import ReleaseStore

    base = home.base_model()
    with work_folder(home.folder / ".check") as folder:
        release = export_release(
            ReleaseStore(folder),
            checkpoint=base,
            weights=full_weights(base, model),
            labels=model.labels,
            windows=model.windows,
            folded=model.folded,
            version="candidate",
        )
        engine = load_engine(release, EngineOptions(device="cpu", precision="fp32"))
        return find_entities(engine, [document.text for document in documents])
