"""The charter's base model: from this host if it has a copy, else from the aggregator. Never from a hub."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from finer.node.remote.client import Downloads
from finer.node.remote.downloads import WrongDownload, download
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.weights.checkpoint import BaseCheckpoint, open_checkpoint

_MAX_BYTES = 4 << 30


def local_base_model(home: NodeDirectory) -> BaseCheckpoint | None:
    """Open the charter's base model from this host, or return None if it has no copy."""
    if home.settings.base_model:
        return home.open_base_model(home.settings.base_model)
    for folder in _copies(home, home.charter.encoder.name):
        with suppress(OSError):
            if BaseCheckpoint(folder).digest() == home.charter.encoder.digest:
                return open_checkpoint(folder, pinned=home.charter.encoder.digest)
    return None


def obtain_base_model(home: NodeDirectory, client: Callable[[], Downloads]) -> BaseCheckpoint:
    """Open the charter's base model, after downloading it from the aggregator if this host has none.

    A download that lacks the charter's digest is audited, and raises FinerError.
    """
    if base := local_base_model(home):
        return base
    encoder = home.charter.encoder

    def fetch(folder: Path) -> None:
        client().base_model(folder, max_bytes=_MAX_BYTES)

    def take(folder: Path) -> None:
        if BaseCheckpoint(folder).digest() != encoder.digest:
            raise FinerError(
                "the aggregator sent a base model that is not the one that the charter pins. Tell the "
                f"steward, or name a folder with {encoder.name} as base_model in {home.settings_file}."
            )
        with atomic_path(home.base / "model") as partial:
            folder.rename(partial)

    shutil.rmtree(home.base / "model", ignore_errors=True)
    try:
        download(home.base, encoder.digest, fetch=fetch, take=take)
    except WrongDownload:
        home.audit().append("base_model_refused")
        raise
    home.audit().append("base_model_fetched", digest=encoder.digest)
    logs.info("base model fetched from the aggregator")
    return open_checkpoint(home.base / "model")


def _copies(home: NodeDirectory, name: str) -> Iterator[Path]:
    yield home.base / "model"
    yield Path(name)
    with suppress(ValueError):  # the name is a path
        if isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            yield Path(cached).parent
