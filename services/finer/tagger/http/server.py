"""Starts and stops the HTTP server, and closes connections that bring no request."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, cast

from aiohttp import web

from finer.runtime import logs
from finer.runtime.address import join_address, split_address
from finer.tagger.http.api import HttpApi
from finer.tagger.http.exchange import refusal
from finer.tagger.service import TaggingService
from finer.tagger.tls import server_context
from finer_core.errors import FinerError

_GRACE_SECONDS, _IDLE_SECONDS = 10, 75
_MOST_IDLE = 256  # connections; each holds a file descriptor that gRPC's callers may need


class _Connection(web.RequestHandler):
    """A connection that answers broken HTTP without quoting it, as aiohttp would: it may be a note."""

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if request.writer.output_size:
            raise ConnectionError
        if status == 400:
            response = refusal(
                "INVALID_ARGUMENT", "this is not valid HTTP. Check the body's length, and TLS."
            )
        else:
            response = refusal("INTERNAL", "internal error")
        response.force_close()
        return response


@asynccontextmanager
async def http_server(
    service: TaggingService, helpers: Executor, *, listen: str, stop: asyncio.Event
) -> AsyncIterator[None]:
    """Serve for the length of the block, or until `stop` is set and calls in flight have ended."""
    api, context = HttpApi(service, helpers), server_context(service.settings)
    runner = web.AppRunner(api.application(), handler_cancellation=True, shutdown_timeout=_GRACE_SECONDS)
    await runner.setup()
    (host, port), loop = split_address(listen), asyncio.get_running_loop()
    # aiohttp's access log would have paths and headers, which callers choose.
    connection = partial(
        _Connection,
        cast(web.Server, runner.server),
        loop=loop,
        access_log=cast(Any, None),
        auto_decompress=False,
    )
    try:
        # With no host it listens on IPv4 and IPv6 alike, as gRPC does on "::".
        listener = await loop.create_server(connection, None if host == "::" else host, port, ssl=context)
    except OSError as error:
        await runner.cleanup()
        raise FinerError(
            f"cannot listen on {listen}: {error.strerror}. Choose another --http-listen."
        ) from None
    address = join_address(host, listener.sockets[0].getsockname()[1])
    logs.info("listening over HTTP", address=address, tls=context is not None)
    serving = asyncio.create_task(_until(stop, listener, runner, api))
    try:
        yield
    finally:
        stop.set()
        await serving


async def _until(stop: asyncio.Event, listener: asyncio.Server, runner: web.AppRunner, api: HttpApi) -> None:
    since: dict[web.RequestHandler, float] = {}
    stopping = asyncio.create_task(stop.wait())
    while runner.server and not (await asyncio.wait([stopping], timeout=1))[0]:
        now, used = time.monotonic(), api.connections_used()
        since = {each: since.get(each, now) for each in runner.server.connections if each not in used}
        for rank, each in enumerate(sorted(since, key=since.__getitem__, reverse=True)):
            if (rank >= _MOST_IDLE or now - since[each] > _IDLE_SECONDS) and each.transport:
                each.transport.abort()
    listener.close()
    await runner.cleanup()
