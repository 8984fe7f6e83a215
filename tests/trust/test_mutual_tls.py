"""The steward's certificates under gRPC's own TLS, on loopback."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import grpc
import pytest

from finer_core.trust.charter import CharterError


@asynccontextmanager
async def serving(identity, *, tls=None):
    """A server that answers with the caller's name, and follows its identity folder without a restart."""

    async def who(_, context):
        try:
            return (
                identity.charter().charter.identify(context.auth_context()["x509_pem_cert"][0]).name.encode()
            )
        except CharterError as error:
            return error.reason.encode()

    def configuration():
        now = tls or identity.tls()
        return grpc.ssl_server_certificate_configuration(
            [(now.private_key, now.certificate)], now.root_certificates
        )

    handler = grpc.method_handlers_generic_handler("test", {"Who": grpc.unary_unary_rpc_method_handler(who)})
    server = grpc.aio.server(handlers=[handler])
    credentials = grpc.dynamic_ssl_server_credentials(
        configuration(), configuration, require_client_authentication=True
    )
    port = server.add_secure_port("127.0.0.1:0", credentials)
    await server.start()
    try:
        yield port
    finally:
        await server.stop(None)


def dial(port, tls, name="127.0.0.1"):
    credentials = grpc.ssl_channel_credentials(tls.root_certificates, tls.private_key, tls.certificate)
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", name)]
    return grpc.aio.secure_channel(f"127.0.0.1:{port}", credentials, options)


async def ask(channel):
    try:
        return (await channel.unary_unary("/test/Who")(b"", timeout=30)).decode()
    except grpc.aio.AioRpcError as error:
        assert error.code() == grpc.StatusCode.UNAVAILABLE
        return "no handshake"


async def who_is(port, tls, name="127.0.0.1"):
    async with dial(port, tls, name) as channel:
        return await ask(channel)


def run(scenario):
    asyncio.run(scenario())


def test_members_are_known_by_name_and_nobody_else_connects(federation, strangers):
    ours = federation.a.tls()
    foreign = strangers.a.tls()

    @run
    async def _():
        async with serving(federation.hub) as port:
            assert await who_is(port, ours) == "a"
            assert await who_is(port, federation.b.tls(), "localhost") == "b"
            assert await who_is(port, ours, "other.invalid") == "no handshake"
            assert await who_is(port, replace(ours, certificate=None, private_key=None)) == "no handshake"
            assert (
                await who_is(port, replace(foreign, root_certificates=ours.root_certificates))
                == "no handshake"
            )
            assert await who_is(port, federation.hub.tls()) == "no handshake"


@pytest.mark.parametrize("impostor", ["a site", "another aggregator"])
def test_only_the_aggregator_can_serve(federation, strangers, impostor):
    identity, name = (federation.b, "b") if impostor == "a site" else (strangers.hub, "127.0.0.1")
    tls = replace(identity.tls(), root_certificates=federation.hub.tls().root_certificates)

    @run
    async def _():
        async with serving(identity, tls=tls) as port:
            assert await who_is(port, federation.a.tls(), name) == "no handshake"


def test_admitting_and_revoking_reach_a_running_server_and_a_live_connection(federation):
    @run
    async def _():
        async with serving(federation.hub) as port, dial(port, federation.a.tls()) as live:
            newcomer = federation.admit("c")
            assert (await ask(live), await who_is(port, newcomer.tls())) == ("a", "not_a_member")
            federation.steward.revoke(["a"])
            federation.spread(federation.hub)
            assert (await ask(live), await who_is(port, newcomer.tls())) == ("not_a_member", "c")


def test_renewed_keys_and_hosts_take_over_without_a_restart(federation):
    @run
    async def _():
        async with serving(federation.hub) as port:
            old = federation.a.tls()
            federation.a.renew()
            federation.hub.renew(["Hub.Invalid"])
            federation.steward.renew([federation.a.request, federation.hub.request])
            federation.spread(federation.hub, federation.a)
            assert await who_is(port, federation.a.tls(), "hub.invalid") == "a"
            assert await who_is(port, federation.b.tls(), "hub.invalid") == "b"
            assert await who_is(port, old, "hub.invalid") == "not_a_member"


def test_sites_connect_across_a_change_of_the_stewards_key_and_then_distrust_the_old_one(federation):
    retired = federation.hub.tls()

    @run
    async def _():
        async with serving(federation.hub) as port:
            for _ in range(2):
                federation.steward.rotate()
                federation.spread(federation.hub)
                assert await who_is(port, federation.a.tls()) == "a"
                federation.spread(federation.a)
                assert await who_is(port, federation.a.tls()) == "a"
        async with serving(federation.hub, tls=retired) as port:
            assert await who_is(port, federation.a.tls()) == "no handshake"
