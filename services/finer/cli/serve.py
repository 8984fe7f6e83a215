"""`finer serve`: run a tagger without a node."""

from pathlib import Path
from typing import Annotated, Any

import typer

from finer.tagger.settings import TaggerSettings
from finer_core.records import refusing

app = typer.Typer()


def _setting(name: str, metavar: str | None = None) -> Any:
    """Return the flag and environment variable of one of TaggerSettings' fields."""
    field = TaggerSettings.model_fields[name]
    return typer.Option(
        f"--{name.replace('_', '-')}",
        envvar=f"FINER_TAGGER_{name.upper()}",
        help=field.description,
        metavar=metavar,
        show_default=str(field.default) if field.default else False,
    )


@app.command()
def serve(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Option(
            envvar="FINER_TAGGER_MODEL",
            help="A release, a release store to follow, or a Hugging Face token classifier (name or folder).",
        ),
    ],
    listen: Annotated[str | None, _setting("listen", "HOST:PORT")] = None,
    http_listen: Annotated[str | None, _setting("http_listen", "HOST:PORT")] = None,
    insecure: Annotated[bool, _setting("insecure")] = False,
    device: Annotated[str | None, _setting("device")] = None,
    precision: Annotated[str | None, _setting("precision")] = None,
    tls_cert: Annotated[Path | None, _setting("tls_cert")] = None,
    tls_key: Annotated[Path | None, _setting("tls_key")] = None,
    client_ca: Annotated[Path | None, _setting("client_ca")] = None,
    allow: Annotated[list[str] | None, _setting("allow", "NAME")] = None,
    metrics_listen: Annotated[str | None, _setting("metrics_listen", "HOST:PORT")] = None,
    rules: Annotated[Path | None, _setting("rules", "FILE")] = None,
    surrogate_key: Annotated[Path | None, _setting("surrogate_key", "FILE")] = None,
    threads: Annotated[int | None, _setting("threads")] = None,
    batch_tokens: Annotated[int | None, _setting("batch_tokens")] = None,
    gpu_memory_mb: Annotated[int | None, _setting("gpu_memory_mb")] = None,
    text_workers: Annotated[int | None, _setting("text_workers")] = None,
    max_note_characters: Annotated[int | None, _setting("max_note_characters")] = None,
    max_documents: Annotated[int | None, _setting("max_documents")] = None,
    queue_requests: Annotated[int | None, _setting("queue_requests")] = None,
    queue_characters: Annotated[int | None, _setting("queue_characters")] = None,
    max_streams: Annotated[int | None, _setting("max_streams")] = None,
    stall_seconds: Annotated[float | None, _setting("stall_seconds")] = None,
    max_connection_seconds: Annotated[int | None, _setting("max_connection_seconds")] = None,
) -> None:
    """Serve a model over gRPC and HTTP, without a node."""
    given = {name: value for name, value in context.params.items() if name != "model" and value is not None}
    with refusing("", ". See finer serve --help."):
        settings = TaggerSettings(**given)

    from finer.tagger.server import run

    run(model, settings)
