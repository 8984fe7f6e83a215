"""The gRPC channel options of clients and servers."""

_PING_MS = 30_000

# A server ejects a client that pings more often than it allows, so both ends are set here, together.
CLIENT_KEEPALIVE: tuple[tuple[str, int], ...] = (
    ("grpc.keepalive_time_ms", _PING_MS),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)
SERVER_KEEPALIVE: tuple[tuple[str, int], ...] = (
    *CLIENT_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_MS // 3),
)

# The tagging client's channel.
TO_TAGGER = (
    *CLIENT_KEEPALIVE,
    ("grpc.enable_http_proxy", 0),  # gRPC obeys https_proxy, which would send notes off the site
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # by default one of a name's addresses would get every call
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
)
