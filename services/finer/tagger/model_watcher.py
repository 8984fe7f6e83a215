"""The model being served, and its replacement when a release store's pointer moves."""

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from finer.runtime import logs
from finer.tagger import metrics
from finer_core.errors import FinerError
from finer_core.inference.engine import Engine
from finer_core.inference.host import return_free_memory
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.release.manifest import Release
from finer_core.release.names import ReleaseNames, read_type_names
from finer_core.release.store import POINTER, ReleaseStore
from finer_core.text.type_names import TypeNames

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 30.0  # a load can fail for a passing reason, such as a lack of memory


class ModelWatcher:
    """Holds the engine being served, and swaps in each newly promoted release.

    A request takes `engine` once and keeps it, so a replaced model lives until its last call ends.
    """

    def __init__(self, options: EngineOptions) -> None:
        self.engine: Engine | None = None
        self.names: ReleaseNames  # the engine's, once there is one
        self._options, self._type_names = options, TypeNames()

    async def load(self, release: Release) -> None:
        """Load a release off the event loop, and serve it from the next request on."""
        started = time.monotonic()
        engine = await asyncio.to_thread(self._load, release)
        weakref.finalize(engine.session, _trim_soon, asyncio.get_running_loop()).atexit = False
        await self._read_names(release.folder.parent)
        self.engine, self.names = engine, ReleaseNames(release, self._type_names)
        running = {
            "version": release.version,
            "device": engine.session.device,
            "precision": engine.session.precision,
        }
        metrics.MODEL.clear()
        metrics.MODEL.labels(**running).set(1)
        metrics.MODEL_CREATED.set(release.manifest.created.timestamp())
        metrics.LOADS.labels("loaded").inc()
        logs.info(
            "serving model", **running, reasons=engine.reasons, seconds=round(time.monotonic() - started, 3)
        )

    async def follow(self, store: ReleaseStore, on_loaded: Callable[[], Awaitable[None]]) -> None:
        """Serve whatever `store` promotes, for ever. A release that does not load changes nothing."""
        seen, retry_at = None, 0.0
        while True:
            # Polled, because file notifications do not cross network file systems.
            stamp = await asyncio.to_thread(_stamp, store)
            if stamp != seen or time.monotonic() >= retry_at:
                seen, retry_at = stamp, float("inf")
                try:
                    release = await asyncio.to_thread(store.current)
                    if release and not (self.engine and self.engine.release == release):
                        await self.load(release)
                        await on_loaded()
                    elif not release and self.engine:
                        raise FinerError(
                            f"{store.folder / POINTER}: is gone, so a restarted tagger would have no model. "
                            "Check that the store is mounted and that the learner, which writes it, runs."
                        )
                    elif not release:
                        logs.info("no release is promoted", store=store.folder)
                    metrics.BEHIND.set(0)
                except Exception as error:
                    retry_at = time.monotonic() + _RETRY_SECONDS
                    metrics.LOADS.labels("failed").inc()
                    metrics.BEHIND.set(1)
                    logs.failure(
                        "release not loaded", error, serving=self.engine and self.engine.release.version
                    )
            if self.engine and await self._read_names(store.folder):
                self.names = ReleaseNames(self.engine.release, self._type_names)
            await asyncio.sleep(_POLL_SECONDS)

    async def _read_names(self, store: Path) -> bool:
        """Return whether the store's names for types have changed. A damaged file changes none."""
        before = self._type_names
        with suppress(FinerError, OSError):
            self._type_names = await asyncio.to_thread(read_type_names, store)
        return self._type_names != before

    def _load(self, release: Release) -> Engine:
        try:
            return load_engine(release, self._options)
        finally:
            return_free_memory()


def _stamp(store: ReleaseStore) -> tuple[int, int, bool] | None:
    """Return a value that changes with the pointer, and when the release that it names goes or comes back."""
    try:
        status, pointer = (store.folder / POINTER).stat(), store.whole_pointer()
        return status.st_ino, status.st_mtime_ns, pointer is not None and pointer.version in store
    except (OSError, FinerError):
        return None


def _trim_soon(loop: asyncio.AbstractEventLoop) -> None:
    # A finaliser runs before the session's own memory is freed.
    if not loop.is_closed():
        loop.call_soon_threadsafe(
            loop.call_later, _POLL_SECONDS, loop.run_in_executor, None, return_free_memory
        )
