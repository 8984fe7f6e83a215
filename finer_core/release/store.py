"""A folder of releases, and the pointer to the one to serve. Readers take no lock and write nothing."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from finer_core.errors import FinerError
from finer_core.files import atomic_path, locked, remove_partials, write_atomic
from finer_core.records import Record
from finer_core.release.manifest import MANIFEST, TENSORS, VERSION_PATTERN, Release, open_release
from finer_core.release.names import TYPE_NAMES, read_type_names
from finer_core.release.scores import read_scores, write_scores
from finer_core.text.scoring import Counts
from finer_core.text.type_names import TypeNames

POINTER = "current.json"
_LOCK = ".store.lock"
_DISCARDED = ".discarded"


class Pointer(Record):
    """A store's current.json: the promoted release, and the one that it replaced."""

    format: Literal[1] = 1
    version: str
    previous: str | None = None


def is_store(folder: Path) -> bool:
    """Return whether `folder` is a release store. An empty folder is one with nothing written to it yet."""
    if not folder.is_dir():
        return False
    if (folder / POINTER).exists() or (folder / _LOCK).exists():
        return True
    return all(path.name == "lost+found" or path.name.startswith(".") for path in folder.iterdir())


@dataclass(frozen=True)
class ReleaseStore:
    """A folder of releases by version. Writers take turns under a lock that spans processes."""

    folder: Path

    def __contains__(self, version: str) -> bool:
        return (self._path(version) / MANIFEST).is_file()

    def get(self, version: str) -> Release:
        """Open the release `version`, unverified. Raises FinerError if it has no valid manifest."""
        release = open_release(self._path(version))
        if release.version != version:
            raise FinerError(f"{release.folder}: holds release {release.version}. Give the folder that name.")
        return release

    def releases(self) -> list[Release]:
        """Return the releases that have a readable manifest, oldest first.

        A model's number decides before the time of export, which a wrong clock or a rebuild misplaces.
        """
        found = []
        for path in self.folder.glob(f"*/{MANIFEST}"):
            with suppress(FinerError):
                found.append(self.get(path.parent.name))
        return sorted(found, key=lambda release: (_model_number(release.version), release.manifest.created))

    def names(self) -> list[str]:
        """Return the name of every release, damaged ones too, in no set order."""
        folders = (path for path in self.folder.glob("*") if re.fullmatch(VERSION_PATTERN, path.name))
        return [path.name for path in folders if any((path / name).exists() for name in (MANIFEST, TENSORS))]

    def is_intact(self, version: str) -> bool:
        """Return whether the release is there, and every file matches its hash."""
        try:
            self.get(version).verify()
        except FinerError:
            return False
        return True

    def stamp(self, version: str) -> object:
        """Return a value that changes when any of a release's files is written to; None if one is missing."""
        with suppress(FileNotFoundError, FinerError):
            found = [(self._path(version) / name).stat() for name in (MANIFEST, *self.get(version).files)]
            return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in found]
        return None

    def pointer(self) -> Pointer | None:
        """Read the pointer, or return None before any promotion. Raises FinerError if it is damaged."""
        try:
            return Pointer.read(self.folder / POINTER)
        except FileNotFoundError:
            return None

    def whole_pointer(self) -> Pointer | None:
        """Return the `pointer`, or None also if it is damaged."""
        return Pointer.read_if_whole(self.folder / POINTER)

    def current(self) -> Release | None:
        """Open the promoted release, unverified, or return None before any promotion."""
        pointer = self.pointer()
        return self.get(pointer.version) if pointer else None

    @contextmanager
    def adding(self, version: str) -> Iterator[Path]:
        """Yield an empty folder, which becomes the release `version` whole or not at all."""
        target = self._path(version)
        with self._lock():
            if target.exists():
                raise FinerError(f"{target}: exists already, and a release never changes. Use a new version.")
            remove_partials(self.folder)
            with atomic_path(target) as partial:
                partial.mkdir()
                yield partial
            if (pointer := self.whole_pointer()) and pointer.version == version:
                os.utime(self.folder / POINTER)  # taggers that could not load a damaged copy try again now

    def promote(self, version: str) -> Release:
        """Point taggers at `version`, once its files match their hashes."""
        with self._lock():
            release = self.get(version)
            release.verify()
            before = self.whole_pointer()  # promoting is how a damaged pointer is mended
            if before is None or before.version != version:
                pointer = Pointer(version=version, previous=before.version if before else None)
                write_atomic(self.folder / POINTER, pointer.encode())
        return release

    def record_scores(self, version: str, scores: Mapping[str, Counts]) -> None:
        """Keep what this site measured of a release, by type, in place of any earlier measurement.

        Raises FinerError if the store has no such release.
        """
        with self._lock():
            write_scores(self.get(version).folder, scores)

    def scores(self, version: str) -> Mapping[str, Counts]:
        """Return what `record_scores` last kept of a release: nothing if it is missing or damaged."""
        return read_scores(self._path(version))

    def type_names(self) -> TypeNames:
        """Return what `record_type_names` last kept, if anything. Raises FinerError if it is damaged."""
        return read_type_names(self.folder)

    def record_type_names(self, names: TypeNames) -> None:
        """Tell the store's readers what its releases' types are now called, unless it says so already."""
        with suppress(FinerError):
            if self.type_names() == names.stated():
                return
        with self._lock():
            write_atomic(self.folder / TYPE_NAMES, names.stated().encode())

    def discard(self, version: str) -> None:
        """Delete a damaged release, even the promoted one, so that it can be added again."""
        with self._lock():
            self._discard(version)

    def prune(self, *, keep: int, protect: Collection[str] = ()) -> list[str]:
        """Delete and name all but the newest `keep`, the promoted one, the one before it, and `protect`."""
        with self._lock():
            remove_partials(self.folder)
            shutil.rmtree(self.folder / _DISCARDED, ignore_errors=True)
            pointer = self.pointer()
            spared = {*protect, *((pointer.version, pointer.previous) if pointer else ())}
            older = self.releases()[::-1][keep:]
            doomed = [release.version for release in older if release.version not in spared]
            for version in doomed:
                self._discard(version)
        return doomed

    def _discard(self, version: str) -> None:
        if (path := self._path(version)).exists():
            # Renamed first, so that a crash cannot leave half a release under its own name.
            shutil.rmtree(self.folder / _DISCARDED, ignore_errors=True)
            shutil.rmtree(path.rename(self.folder / _DISCARDED))

    def _path(self, version: str) -> Path:
        if not re.fullmatch(VERSION_PATTERN, version) or version in (POINTER, TYPE_NAMES):
            raise FinerError(f"{version!r} is not a version. Use letters, digits, '.', '_' and '-'.")
        return self.folder / version

    def _lock(self) -> AbstractContextManager[None]:
        return locked(self.folder / _LOCK)


def _model_number(version: str) -> int:
    number = version.partition("-")[0]
    return int(number) if number.isdecimal() else -1
