"""A site's own model, which it serves until a release of the federation beats it."""

import shutil
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from finer.node.releases.evidence import SiteEvidence
from finer.node.releases.promotion import ReleaseManager
from finer.node.storage.directory import NodeDirectory
from finer.node.storage.serving_state import IncumbentComparison
from finer_core.corpus.catalogue import read_label_map, resolve_labels
from finer_core.errors import FinerError
from finer_core.export.resolve import resolve_release
from finer_core.federation.pairing import Pairing, pair
from finer_core.inference.loading import load_engine
from finer_core.records import canonical, sha256_hex
from finer_core.release.manifest import MANIFEST, Release, ReleaseManifest


def set_incumbent(
    home: NodeDirectory, model: str, label_map: Path | None, encoding: str | None = None
) -> None:
    """Copy `model` into the node's store under the catalogue's type names, and serve it unless beaten."""
    mapped, source = read_label_map(label_map, encoding) if label_map else {}, resolve_release(model)
    manifest = _renamed(source, mapped, home.type_names.imported_as(), place=model)
    load_engine(source, home.settings.tagger)
    store, name = home.releases, manifest.version
    if not store.is_intact(name):
        store.discard(name)
        with store.adding(name) as folder:
            for file in source.files:
                shutil.copyfile(source.folder / file, folder / file)
            (folder / MANIFEST).write_bytes(manifest.encode())
    challenger = home.journal.serving.state().challenger
    ReleaseManager(home).install_incumbent(name, _compare(home, challenger, name) if challenger else None)


def compare_with_incumbent(home: NodeDirectory) -> None:
    """Compare the waiting release with the incumbent, unless that was done on the present hold-out."""
    state = home.journal.serving.state()
    if state.serves_incumbent and state.incumbent and state.waiting:
        last = state.current_comparison
        if last is None or last.revision != home.examples.revision():
            ReleaseManager(home).record_comparison(_compare(home, state.waiting, state.incumbent))


def _compare(home: NodeDirectory, release: str, incumbent: str) -> IncumbentComparison:
    evidence, store, rules = SiteEvidence(home), home.releases, home.settings.gate
    found = [evidence.found(name, "holdout") for name in (release, incumbent)]
    types = home.type_names.in_use(store.get(incumbent).types) or store.get(incumbent).types
    pairings = {name: pair(evidence.notes("holdout"), found[0], found[1], name) for name in types}
    level = rules.level / len(types)
    behind = {name for name in types if pairings[name].fell(level=level, points=rules.tolerance)}
    behind |= set(types) - set(store.get(release).types)
    together = sum(pairings.values(), Pairing())
    total, own = together.now, together.before
    return IncumbentComparison(
        release=release,
        incumbent=incumbent,
        revision=evidence.revision,
        mentions=total.support,
        f1=total.f1,
        incumbent_f1=own.f1,
        behind_on=tuple(sorted(behind)),
        won=not behind and total.support >= rules.min_support and total.f1 > own.f1,
    )


def _renamed(
    source: Release, mapped: Mapping[str, str], keys: Mapping[str, str | None], *, place: str
) -> ReleaseManifest:
    """Return the source's manifest with its labels under the catalogue's keys.

    The graphs know rows, not names. A label that is left out counts as O.
    """
    named = resolve_labels(dict.fromkeys(source.types, place), mapped, list(keys))
    resolved = {label: name and keys[name] for label, name in named.items()}
    kept = Counter(filter(None, resolved.values()))
    if not kept or max(kept.values()) > 1:
        raise FinerError(
            f"{place}: the map must keep at least one label, and give no two labels the same type. "
            "Leave the others out with the type -."
        )
    types = tuple(resolved.get(label) or f"-{label}" for label in source.manifest.types)
    return source.manifest.model_copy(
        update={
            "version": f"incumbent-{sha256_hex(canonical([source.manifest.files, types]))[:8]}",
            "created": datetime.now(UTC),
            "task": 0,
            "types": types,
            "folded": tuple(sorted(set(types) - set(kept))),
        }
    )
