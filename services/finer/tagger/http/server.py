"""Starts and stops the HTTP server, and closes connections that bring no request."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager

from aiohttp import web

from finer.runtime import logs
from finer.runtime.address import join_address, split_address
from finer.tagger.http.api import HttpApi
from finer.tagger.service import TaggingService
from finer.tagger.tls import server_context
from finer_core.errors import FinerError

_GRACE_SECONDS, _IDLE_SECONDS = 10, 75
_MOST_IDLE = 256  # connections; each holds a file descriptor that gRPC's callers may need


@asynccontextmanager
async def http_server(
    service: TaggingService, helpers: Executor, *, listen: str, stop: asyncio.Event
) -> AsyncIterator[None]:
    """Serve for the length of the block, or until `stop` is set and calls in flight have ended."""
    api, context = HttpApi(service, helpers), server_context(service.settings)
    runner = web.AppRunner(
        api.application(),
        access_log=None,  # it would log paths and headers, which callers choose
        handler_cancellation=True,
        auto_decompress=False,
        shutdown_timeout=_GRACE_SECONDS,
    )
    await runner.setup()
    host, port = split_address(listen)
    try:
        # With no host it listens on IPv4 and IPv6 alike, as gRPC does on "::".
        await web.TCPSite(runner, None if host == "::" else host, port, ssl_context=context).start()
    except OSError as error:
        await runner.cleanup()
        raise FinerError(
            f"cannot listen on {listen}: {error.strerror}. Choose another --http-listen."
        ) from None
    logs.info(
        "listening over HTTP", address=join_address(host, runner.addresses[0][1]), tls=context is not None
    )
    serving = asyncio.create_task(_until(stop, runner, api))
    try:
        yield
    finally:
        stop.set()
        await serving


async def _until(stop: asyncio.Event, runner: web.AppRunner, api: HttpApi) -> None:
    since: dict[web.RequestHandler, float] = {}
    stopping = asyncio.create_task(stop.wait())
    while runner.server and not (await asyncio.wait([stopping], timeout=1))[0]:
        now, used = time.monotonic(), api.connections_used()
        since = {each: since.get(each, now) for each in runner.server.connections if each not in used}
        for rank, each in enumerate(sorted(since, key=since.__getitem__, reverse=True)):
            if (rank >= _MOST_IDLE or now - since[each] > _IDLE_SECONDS) and each.transport:
                each.transport.abort()
    await runner.cleanup()
