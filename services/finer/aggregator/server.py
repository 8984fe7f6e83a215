"""The aggregator's process."""

import asyncio
import shutil
from functools import partial

import grpc
from prometheus_client import REGISTRY

from finer.aggregator.folder_metrics import FolderMetrics
from finer.aggregator.mailbox import InstructionMailbox
from finer.aggregator.rounds import RoundRunner
from finer.aggregator.servicer import FederationServicer
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime import logs
from finer.runtime.metrics import metrics_endpoint
from finer.runtime.server import grpc_server, stop_signal
from finer.runtime.wire import MAX_MESSAGE_BYTES
from finer.v1.federation_pb2_grpc import add_FederationServiceServicer_to_server
from finer_core.federation.coordinator import first_card
from finer_core.files import locked
from finer_core.trust.identity import Identity


def run(home: AggregatorDirectory) -> None:
    """Serve until SIGTERM or SIGINT."""
    with locked(home.lock, busy=f"{home.folder}: an aggregator is already running on this folder."):
        logs.start_logging("aggregator")
        prepare(home)
        asyncio.run(_serve_until_signalled(home))


def prepare(home: AggregatorDirectory) -> None:
    """Publish model 0 on the first start, and clear what a crash left."""
    charter = home.identity.charter().charter
    if home.registry.is_empty():
        model = home.first_model(private=charter.privacy.dp is not None)
        card = first_card(model, federation=charter.federation, base=charter.encoder.digest)
        home.registry.publish(card, model)
    shutil.rmtree(home.uploads, ignore_errors=True)
    home.uploads.mkdir()


async def _serve_until_signalled(home: AggregatorDirectory) -> None:
    last_seen = home.rounds.last_seen()
    REGISTRY.register(FolderMetrics(home, last_seen))
    with metrics_endpoint(home.settings.metrics_listen):
        await serve(home, stop_signal(), last_seen)


async def serve(
    home: AggregatorDirectory, stop: asyncio.Event, last_seen: dict[str, float] | None = None
) -> None:
    """Answer the sites and run rounds until `stop` is set.

    `last_seen` is kept up to date with the time of each site's last call.
    """
    mailbox = InstructionMailbox(asyncio.get_running_loop(), {} if last_seen is None else last_seen)
    runner = RoundRunner(home, mailbox)
    async with grpc_server(
        "finer.v1.FederationService",
        partial(add_FederationServiceServicer_to_server, FederationServicer(home, mailbox, runner)),
        listen=home.settings.listen,
        credentials=_credentials(home.identity),
        max_message_bytes=MAX_MESSAGE_BYTES,
        grace_seconds=2,
    ) as server:
        running = asyncio.create_task(asyncio.to_thread(runner.run))
        running.add_done_callback(lambda _: stop.set())
        await server.set_serving(True)
        watcher = asyncio.create_task(_announce_charters(home.identity, mailbox))
        await stop.wait()
        watcher.cancel()
        mailbox.close()
        await running


async def _announce_charters(identity: Identity, mailbox: InstructionMailbox) -> None:
    """Wake the listening sites when the operator installs a charter."""
    known = identity.held_charter().digest
    while True:
        await asyncio.sleep(0.5)
        if (held := identity.held_charter()).digest != known:
            known = held.digest
            logs.info("charter installed", version=held.charter.version)
            mailbox.announce()


def _credentials(identity: Identity) -> grpc.ServerCredentials:
    """Return mutual TLS credentials that are read again at each handshake.

    So a renewed certificate or steward's key needs no restart.
    """
    in_use = identity.tls()

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration(
            [(in_use.private_key, in_use.certificate)], in_use.root_certificates
        )

    def changed() -> grpc.ServerCertificateConfiguration | None:
        # None keeps gRPC's TLS context. Replacing it at every handshake crashes when many sites dial at once.
        nonlocal in_use
        if (tls := identity.tls()) == in_use:
            return None
        in_use = tls
        return configuration()

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        changed,  # type: ignore[arg-type]  # the stubs leave out None, which gRPC documents
        require_client_authentication=True,
    )
