"""Resolve a `--model` option to a release."""

import re
from pathlib import Path

from finer_core.errors import FinerError
from finer_core.files import cache_folder, locked
from finer_core.programs import run_module
from finer_core.release.manifest import MANIFEST, Release, open_release
from finer_core.release.store import ReleaseStore, is_store
from finer_core.weights.checkpoint import open_checkpoint

_EXPORTS = "exports-2"  # a change to the export takes a new number, so that cached ones are made afresh


def resolve_release(model: str | Path) -> Release:
    """Open a release, a store's promoted one, or the export of a Hugging Face token classifier.

    STORE/12 names the store's release of model 12. Exports are kept in $XDG_CACHE_HOME/finer, by the
    hash of the model's files.
    """
    return stored_release(Path(model)) or _exported(str(model))


def stored_release(path: Path) -> Release | None:
    """Open the release or the store's promoted one at `path`, or return None if it is neither."""
    if (path / MANIFEST).is_file():
        return open_release(path)
    if path.name.isdecimal() and not path.exists() and is_store(path.parent):
        return _numbered(ReleaseStore(path.parent), int(path.name))
    if not is_store(path):
        return None
    if release := ReleaseStore(path).current():
        return release
    raise FinerError(f"{path}: no release has been promoted here yet. Wait for a round, or name a release.")


def cached_exports(version: str) -> list[Release]:
    """Return the exports of this name that any release of FINER has left in the cache."""
    stores = map(ReleaseStore, sorted(cache_folder(_EXPORTS).parent.glob("exports-*")))
    return [store.get(version) for store in stores if version in store]


def _numbered(store: ReleaseStore, number: int) -> Release:
    names = sorted(name for name in store.names() if name.partition("-")[0] == str(number))
    if len(names) != 1:
        raise FinerError(
            f"{store.folder}: has {len(names) or 'no'} releases of model {number}. Name one in full: "
            f"{', '.join(names or sorted(store.names())) or 'it has none yet'}."
        )
    return store.get(names[0])


def _exported(name: str) -> Release:
    checkpoint = open_checkpoint(name)
    label = Path(name).resolve().name if Path(name).is_dir() else name.rpartition("/")[2]
    label = re.sub(r"[^A-Za-z0-9._]+", "-", label).strip("-._")[:64] or "model"
    version = f"{label}-{checkpoint.digest()[:12]}"
    store = ReleaseStore(cache_folder(_EXPORTS))
    with locked(store.folder / ".export.lock"):
        if version not in store:
            failure, arguments = f"{name} could not be exported", (checkpoint.folder, store.folder, version)
            run_module("finer_core.export.huggingface", *arguments, needs=("onnx",), failure=failure)
    return store.get(version)
