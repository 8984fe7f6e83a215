"""The tagger's settings: `finer serve`'s flags, and the [tagger] table of node.toml."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from finer.runtime.address import Address
from finer_core.inference.options import EngineOptions

_OrEmpty = BeforeValidator(lambda value: value or None)  # TOML has no null


class TaggerSettings(EngineOptions):
    """Where the tagger listens, whom it admits, and its limits, beside the engine's options."""

    listen: Address = Field(
        ":50051", description="Where callers connect. With no host: every interface, or loopback if insecure."
    )
    http_listen: Annotated[Address | None, _OrEmpty] = Field(
        None, description="Where callers connect over HTTP, under the same TLS. Empty serves none."
    )
    insecure: bool = Field(False, description="Serve plaintext instead of TLS.")
    tls_cert: Annotated[Path | None, _OrEmpty] = Field(
        None, description="The server's certificate chain, PEM."
    )
    tls_key: Annotated[Path | None, _OrEmpty] = Field(None, description="Its private key, PEM.")
    client_ca: Annotated[Path | None, _OrEmpty] = Field(
        None, description="Require callers to show a certificate from these authorities, PEM."
    )
    allow: tuple[str, ...] = Field(
        (), description="Admit only certificates with one of these names. Empty admits all."
    )
    metrics_listen: Annotated[Address | None, _OrEmpty] = Field(
        None, description="Where Prometheus scrapes /metrics. Empty serves none."
    )
    rules: Annotated[Path | None, _OrEmpty] = Field(
        None, description="The site's rules file, read again whenever it changes."
    )
    surrogate_key: Annotated[Path | None, _OrEmpty] = Field(
        None, description="A file of 32 or more random bytes, which settles surrogates and date shifts."
    )
    text_workers: int = Field(
        0, ge=0, le=64, description="Processes that split and decode notes, so that more cores feed a GPU."
    )
    max_note_characters: int = Field(1_000_000, ge=1, le=50_000_000, description="The longest note.")
    max_documents: int = Field(1024, ge=1, le=1_000_000, description="The most notes in one request.")
    queue_requests: int = Field(128, ge=2, description="Requests in hand before others are refused.")
    queue_characters: int = Field(
        4_000_000, ge=2, description="Characters in hand before others are refused."
    )
    max_streams: int = Field(64, ge=1, description="Open TagStream calls before others are refused.")
    stall_seconds: float = Field(
        5,
        gt=0,
        description="How long an idle stream or an unread answer keeps room that another call needs.",
    )
    max_connection_seconds: int = Field(
        0,
        ge=0,
        le=86_400,
        description="Have callers reconnect this often, to reach new replicas. 0 for never.",
    )

    @property
    def addresses(self) -> list[str]:
        """Where it takes notes: over gRPC, and over HTTP if that is on."""
        return [self.listen, *filter(None, [self.http_listen])]

    @property
    def max_request_characters(self) -> int:
        """The most characters in one request, with its ids and types."""
        return max(2_000_000, 2 * self.max_note_characters)

    @property
    def max_message_bytes(self) -> int:
        """The size limit of a gRPC message.

        It is well above a request's limit, because gRPC's own refusal has the status of overload.
        """
        return max(64 << 20, 8 * self.max_request_characters)
