"""The site's rules in force, and their replacement when their files change."""

import asyncio
import time
from dataclasses import replace
from pathlib import Path

from finer.runtime import logs
from finer.tagger import metrics
from finer.tagger.settings import TaggerSettings
from finer_core.clinical.rules import Site, load_rules, rules_paths
from finer_core.inference.host import return_free_memory

_POLL_SECONDS, _RETRY_SECONDS = 0.5, 30.0

_Stamp = list[tuple[int, int, int] | None]


class RulesWatcher:
    """Holds the site's rules and key. A request takes `site` once, so one set of rules answers all of it."""

    def __init__(self, settings: TaggerSettings) -> None:
        """Load both. With no earlier rules to fall back on, a bad file raises."""
        self._path = settings.rules
        self._paths = rules_paths(self._path) if self._path else []
        self._loaded = _stamp(self._paths)
        self._use(Site.load(self._path, settings.surrogate_key))

    async def follow(self) -> None:
        """Load the rules whenever a file has changed and then stood still. Bad ones change nothing."""
        last, retry_at = self._loaded, float("inf")
        while path := self._path:
            await asyncio.sleep(_POLL_SECONDS)
            before, last = last, await asyncio.to_thread(_stamp, self._paths)
            if last != before or (last == self._loaded and time.monotonic() < retry_at):
                continue
            try:
                self._paths = await asyncio.to_thread(rules_paths, path)
                self._loaded = last = await asyncio.to_thread(_stamp, self._paths)
                self._use(replace(self.site, own_rules=await asyncio.to_thread(load_rules, path)))
                retry_at = float("inf")
            except Exception as error:
                retry_at = time.monotonic() + _RETRY_SECONDS
                metrics.RULES_BEHIND.set(1)
                logs.failure("rules not loaded", error, in_force=self.site.rules.hash)
            await asyncio.to_thread(return_free_memory)

    def _use(self, site: Site) -> None:
        self.site = site
        if site.own_rules:
            metrics.RULES.clear()
            metrics.RULES.labels(site.own_rules.hash).set(1)
            metrics.RULES_BEHIND.set(0)
            logs.info("rules loaded", hash=site.own_rules.hash)


def _stamp(paths: list[Path]) -> _Stamp:
    stamps: _Stamp = []
    for path in paths:
        try:
            status = path.stat()
            stamps.append((status.st_ino, status.st_ctime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return stamps
