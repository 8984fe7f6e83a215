"""The tagger's process: it starts the servers, the batcher, and the watchers of models and rules."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from pathlib import Path

from finer.runtime import logs
from finer.runtime.address import is_loopback, join_address, split_address
from finer.runtime.metrics import Probes, metrics_endpoint
from finer.runtime.server import grpc_server, stop_signal
from finer.runtime.workers import Workers
from finer.tagger import metrics
from finer.tagger.batcher import Batcher
from finer.tagger.grpc_api import SERVICE, TaggingServicer
from finer.tagger.intake import CHANNEL_OPTIONS
from finer.tagger.model_watcher import ModelWatcher
from finer.tagger.rules_watcher import RulesWatcher
from finer.tagger.service import TaggingService
from finer.tagger.settings import TaggerSettings
from finer.tagger.tls import server_credentials
from finer_core.errors import FinerError
from finer_core.export.resolve import resolve_release
from finer_core.inference.loading import choose_device
from finer_core.inference.session import lanes
from finer_core.release.store import ReleaseStore, is_store

_STUCK_SECONDS = 60


def run(
    model: Path | str, settings: TaggerSettings, *, on_listening: Callable[[str], None] = lambda address: None
) -> None:
    """Serve until SIGTERM or SIGINT. A release store is followed; any other model is loaded once."""
    logs.start_logging("tagger")
    # While a helper thread cuts up a long note, every other thread waits this long for the interpreter.
    sys.setswitchinterval(0.001)
    asyncio.run(_serve(model, settings, on_listening))


class _Heartbeat:
    """What the probes' thread can tell of the event loop."""

    def __init__(self) -> None:
        self.serving = False
        self._beat()

    def is_recent(self) -> bool:
        return time.monotonic() - self._last < _STUCK_SECONDS

    def _beat(self) -> None:
        self._last = time.monotonic()
        asyncio.get_running_loop().call_later(1, self._beat)


def _report_lost(status: int) -> None:
    metrics.TEXT_WORKERS_LOST.inc()
    logs.warning("a text worker ended", status=status)


def _address(listen: str, settings: TaggerSettings) -> str:
    host, port = split_address(listen, default_host="127.0.0.1" if settings.insecure else "::")
    if settings.insecure and not is_loopback(host):
        logs.warning("notes will cross the network in plaintext", host=host)
    return join_address(host, port)


async def _serve(model: Path | str, settings: TaggerSettings, on_listening: Callable[[str], None]) -> None:
    credentials = server_credentials(settings)
    listen, rules = _address(settings.listen, settings), RulesWatcher(settings)
    device, _ = choose_device(settings)  # fail now, not at the first promotion
    models = ModelWatcher(settings)
    following = is_store(Path(model))
    if not following:
        await models.load(resolve_release(model))
    stop = stop_signal()
    heartbeat, age = _Heartbeat(), settings.max_connection_seconds
    probes = Probes(alive=heartbeat.is_recent, ready=lambda: heartbeat.serving and not stop.is_set())
    with (
        metrics_endpoint(settings.metrics_listen, probes=probes),
        ThreadPoolExecutor(4, "helper") as helpers,
        closing(Workers(settings.text_workers, on_lost=_report_lost)) as workers,
        closing(Batcher(lanes(device, settings), on_lost=stop.set)) as batcher,
    ):
        await workers.start()
        metrics.TEXT_WORKERS.set_function(workers.__len__)
        service = TaggingService(settings, models, rules, batcher, helpers, workers)
        async with (
            AsyncExitStack() as http,
            grpc_server(
                SERVICE,
                TaggingServicer(service, helpers).register,
                listen=listen,
                credentials=credentials,
                max_message_bytes=settings.max_message_bytes,
                # Calls in flight, streams too, outlive the age: gRPC's grace is unbounded by default.
                options=[*CHANNEL_OPTIONS, *([("grpc.max_connection_age_ms", 1000 * age)] if age else [])],
            ) as listening,
        ):
            if settings.http_listen:
                from finer.tagger.http.server import http_server  # a tagger without it starts sooner

                address = _address(settings.http_listen, settings)
                await http.enter_async_context(http_server(service, helpers, listen=address, stop=stop))
            on_listening(listening.address)

            async def ready() -> None:
                await listening.set_serving(True)
                heartbeat.serving = True

            started = asyncio.create_task(
                models.follow(ReleaseStore(Path(model)), ready) if following else ready()
            )
            watching = asyncio.create_task(rules.follow())
            await stop.wait()
            started.cancel()
            watching.cancel()
    if batcher.lost:
        raise FinerError("the device failed, and only a new process can use it again. Restart the tagger.")
