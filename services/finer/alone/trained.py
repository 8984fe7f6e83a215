"""The releases of `finer train`, each with the weights from which a later run or an export goes on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError
from safetensors.numpy import load_file

from finer_core.errors import FinerError
from finer_core.export.exporter import export_release
from finer_core.federation.published import model_digest, write_weights
from finer_core.files import write_atomic
from finer_core.records import Record
from finer_core.release.manifest import Release
from finer_core.release.store import ReleaseStore, is_store
from finer_core.weights.checkpoint import BaseCheckpoint, open_checkpoint
from finer_core.weights.model import Model, full_weights

_ORIGIN, _WEIGHTS = "trained.json", "trained.safetensors"
_MARK = ".train.lock"


class Origin(Record):
    """A release's trained.json: its base model by name and hash, and the hash of its own weights."""

    format: Literal[1] = 1
    encoder: str
    base: str
    digest: str


@dataclass(frozen=True)
class Trained:
    """A model with its base, and the name under which that base opens again."""

    encoder: str
    base: BaseCheckpoint
    model: Model


def lock_of(folder: Path) -> Path:
    """Return the lock that a run holds, which also marks the store as one for `finer train`.

    Raises FinerError if the folder has other content, or is a node's, whose own gate decides what it serves.
    """
    taken = folder.exists() and (not is_store(folder) or ReleaseStore(folder).names())
    if (taken and not (folder / _MARK).exists()) or (folder.absolute().parent / "node.toml").exists():
        raise FinerError(
            f"{folder}: is a node's, or holds what `finer train` did not make. Choose another --out."
        )
    return folder / _MARK


def add_release(store: ReleaseStore, trained: Trained, *, task: int) -> Release:
    """Export a model under the store's next number, without promoting it."""
    numbers = [int(number) for name in store.names() if (number := name.partition("-")[0]).isdecimal()]
    digest = model_digest(trained.model)
    release = export_release(
        store,
        checkpoint=trained.base,
        weights=full_weights(trained.base, trained.model),
        labels=trained.model.labels,
        windows=trained.model.windows,
        version=f"{max(numbers, default=0) + 1}-{digest[:8]}",
        task=task,
    )
    write_weights(release.folder / _WEIGHTS, trained.model)
    origin = Origin(encoder=trained.encoder, base=trained.base.digest(), digest=digest)
    write_atomic(release.folder / _ORIGIN, origin.encode())
    return release


def open_base(encoder: str) -> tuple[str, BaseCheckpoint]:
    """Open a base model, and name it so that it opens from any working folder."""
    return str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder, open_checkpoint(encoder)


def read_trained(release: Release, encoder: str | None) -> Trained:
    """Read a release's weights and open its base model, from `encoder` if that has moved."""
    if not (release.folder / _ORIGIN).exists():
        raise FinerError(
            f"{release.folder}: was not made by `finer train`. For a node's model, use `finer export --dir`."
        )
    origin = Origin.read(release.folder / _ORIGIN)
    name, base = open_base(encoder or origin.encoder)
    if base.digest() != origin.base:
        raise FinerError(
            f"{name}: is not the {origin.encoder} that release {release.version} was trained from. Give a "
            "copy of that as --encoder, or train into a new --out."
        )
    try:
        tensors = dict(sorted(load_file(release.folder / _WEIGHTS).items()))
        model = Model(release.labels, tensors, windows=release.manifest.windows)
    except (SafetensorError, FileNotFoundError):
        model = None
    if model is None or model_digest(model) != origin.digest:
        raise FinerError(f"{release.folder / _WEIGHTS}: missing or damaged. Restore it from a copy.")
    return Trained(name, base, model)
