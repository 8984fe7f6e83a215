"""The /metrics endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import REGISTRY, CollectorRegistry, disable_created_metrics, start_http_server

from finer.runtime import logs
from finer.runtime.address import join_address, split_address
from finer_core.errors import FinerError


@contextmanager
def metrics_endpoint(listen: str | None, registry: CollectorRegistry = REGISTRY) -> Iterator[None]:
    """Serve `registry` at `listen` for the length of the block. With no address, serve nothing."""
    if not listen:
        yield
        return
    disable_created_metrics()  # type: ignore[no-untyped-call]
    host, port = split_address(listen)
    try:
        server, _ = start_http_server(port, addr=host, registry=registry)
    except OSError as error:
        raise FinerError(
            f"cannot serve metrics on {listen}: {error.strerror}. Choose another metrics address."
        ) from None
    logs.info("serving metrics", address=join_address(host, server.server_port))
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
