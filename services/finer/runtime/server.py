"""Starting and stopping a gRPC server, with health, reflection and the error boundary."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from finer.runtime import logs
from finer.runtime.address import join_address, split_address
from finer.runtime.boundary import ErrorBoundary
from finer.runtime.channels import SERVER_KEEPALIVE
from finer_core.errors import FinerError


@dataclass(frozen=True)
class Listening:
    """A running gRPC server. `address` has the port that it really took, even if 0 was asked for."""

    address: str
    _service: str
    _health: "health.aio.HealthServicer"

    async def set_serving(self, serving: bool) -> None:
        """Set what health checks say, of the service by name and of the server as a whole."""
        states = health_pb2.HealthCheckResponse
        for name in ("", self._service):
            await self._health.set(name, states.SERVING if serving else states.NOT_SERVING)


@asynccontextmanager
async def grpc_server(
    service: str,
    register: Callable[[grpc.aio.Server], None],
    *,
    listen: str,
    credentials: grpc.ServerCredentials | None,
    max_message_bytes: int,
    interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
    options: Sequence[tuple[str, int]] = (),
    grace_seconds: float = 10,
) -> AsyncIterator[Listening]:
    """Serve for the length of the block, NOT_SERVING until told otherwise. No credentials means plaintext."""
    server = grpc.aio.server(
        interceptors=[ErrorBoundary(), *interceptors],
        options=[
            *SERVER_KEEPALIVE,
            ("grpc.so_reuseport", 0),  # otherwise a second server shares a taken port, silently
            ("grpc.max_receive_message_length", max_message_bytes),
            *options,
        ],
    )
    register(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([service, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    host, port = split_address(listen)
    wanted = join_address(host, port)
    try:
        port = (
            server.add_secure_port(wanted, credentials) if credentials else server.add_insecure_port(wanted)
        )
    except RuntimeError:
        raise FinerError(
            f"cannot listen on {wanted}: the port is taken, the host is not this machine's, or the TLS key "
            "does not fit its certificate. Stop the other server, or choose another address."
        ) from None
    listening = Listening(join_address(host, port), service, checks)
    await listening.set_serving(False)
    await server.start()
    logs.info("listening", address=listening.address, tls=credentials is not None)
    try:
        yield listening
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(grace_seconds)


def stop_signal() -> asyncio.Event:
    """Return an event that SIGTERM or SIGINT sets. Call it inside the main thread's running loop."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
