"""Plain HTTP beside a service: /metrics for Prometheus, and /healthz and /readyz for container probes."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import REGISTRY, disable_created_metrics, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from finer.runtime import logs
from finer.runtime.address import join_address, split_address
from finer_core.errors import FinerError


@dataclass(frozen=True)
class Probes:
    """The checks behind /healthz and /readyz. One that returns False is answered with status 503."""

    alive: Callable[[], bool] = lambda: True
    ready: Callable[[], bool] = lambda: True


class _Handler(WSGIRequestHandler):
    timeout = 30  # or a caller that sends nothing keeps its thread for ever

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingWSGIServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Log nothing: a caller that hangs up is no event, and a traceback would break the log's format."""


class _Server6(_Server):
    address_family = socket.AF_INET6


@contextmanager
def metrics_endpoint(listen: str | None, *, probes: Probes | None = None) -> Iterator[None]:
    """Serve at `listen` for the length of the block. With no address, serve nothing."""
    if not listen:
        yield
        return
    disable_created_metrics()  # type: ignore[no-untyped-call]
    probes = probes or Probes()
    checks, scrape = {"/healthz": probes.alive, "/readyz": probes.ready}, make_wsgi_app(REGISTRY)

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if (check := checks.get(environ["PATH_INFO"])) is None:
            return list(scrape(environ, start_response))
        status = "200 OK" if check() else "503 Service Unavailable"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    host, port = split_address(listen)
    try:
        server = make_server(host, port, answer, _Server6 if ":" in host else _Server, _Handler)
    except OSError as error:
        raise FinerError(
            f"cannot serve metrics on {listen}: {error.strerror}. Choose another metrics address."
        ) from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    logs.info("serving metrics", address=join_address(host, server.server_port))
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
