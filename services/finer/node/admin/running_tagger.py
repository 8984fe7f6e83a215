"""Marks a node's folder while its tagger runs, with the settings that the tagger really has."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from finer.node.storage.directory import NodeDirectory
from finer.tagger.settings import TaggerSettings
from finer_core.errors import FinerError
from finer_core.files import is_locked, locked


@contextmanager
def marking_tagger(home: NodeDirectory) -> Iterator[Callable[[str], None]]:
    """Hold the tagger's lock, and yield a function that records the address on which it listens.

    A further replica, or a tagger whose folder is read-only, runs unmarked.
    """
    marked = False

    def record(address: str) -> None:
        if marked:
            settings = home.tagger_settings
            paths = {name: value.absolute() for name, value in settings if isinstance(value, Path)}
            with suppress(OSError):
                home.tagger_lock.write_text(
                    settings.model_copy(update=paths | {"listen": address}).model_dump_json()
                )

    with ExitStack() as stack:
        with suppress(FinerError, OSError):
            stack.enter_context(locked(home.tagger_lock, busy="another tagger has it"))
            home.tagger_lock.write_text("")
            marked = True
        yield record


def tagger_settings_in_force(home: NodeDirectory) -> TaggerSettings:
    """Return the settings of the tagger that runs on this folder, or else those of node.toml."""
    with suppress(OSError, ValidationError):
        if is_locked(home.tagger_lock):
            return TaggerSettings.model_validate_json(home.tagger_lock.read_bytes())
    return home.tagger_settings
