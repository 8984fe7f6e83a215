"""Options that the two ends of a gRPC connection must agree on."""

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
