"""`finer tag`: send notes to a running tagger."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from finer.cli.options import Encoding, Mask, MinScore, OnlyTypes
from finer.runtime.failures import describe, one_line, printable
from finer.runtime.terminal import highlight, inert
from finer_core.decoding import read_standard_input, read_text
from finer_core.errors import FinerError

if TYPE_CHECKING:
    from finer.client import Options, Result

app = typer.Typer()


@app.command()
def tag(
    server: Annotated[str, typer.Option(envvar="FINER_SERVER", metavar="HOST:PORT", help="The tagger.")],
    files: Annotated[
        list[Path] | None, typer.Argument(help="One note a file; without any, standard input.")
    ] = None,
    insecure: Annotated[bool, typer.Option("--insecure", help="Connect in plaintext.")] = False,
    redact: Annotated[
        bool, typer.Option("--redact", help="Print notes with a type in place of each entity.")
    ] = False,
    mask: Mask = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a note.")] = False,
    types: OnlyTypes = None,
    min_score: MinScore = 0,
    ca: Annotated[Path | None, typer.Option(help="The authorities to trust, PEM.")] = None,
    cert: Annotated[Path | None, typer.Option(help="This caller's certificate, for mutual TLS.")] = None,
    key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to allow each note.")] = 600,
    encoding: Encoding = None,
) -> None:
    """Tag notes with a running tagger."""
    from finer.client import Client

    options: Options = {"types": types or (), "min_score": min_score}
    if redact or mask:
        options["redaction"] = "mask" if mask else "placeholder"
    files, failed = files or [Path("-")], False
    with Client(server, insecure=insecure, ca=ca, cert=cert, key=key, timeout=timeout, retries=4) as client:
        for path in files:
            try:
                text = read_standard_input(encoding) if str(path) == "-" else read_text(path, encoding)
            except (FinerError, OSError) as error:
                problem: str | None = describe(error)
            else:
                (result,) = client.tag_batch([text], **options)
                problem = result.error and printable(f"{path}: {result.error}")
            if problem:
                print(f"finer: {problem}", file=sys.stderr)
                failed = True
            elif as_json:
                print(json.dumps(_record(str(path), result, redacted=redact or mask)), flush=True)
            else:
                _show(str(path), text, result, redacted=redact or mask, several=len(files) > 1)
    if failed:
        raise typer.Exit(1)


def _record(name: str, result: "Result", *, redacted: bool) -> dict[str, object]:
    entities = [asdict(entity) | {"score": round(entity.score, 4)} for entity in result.entities]
    record: dict[str, object] = {"id": name, "model_version": result.model_version, "entities": entities}
    return record | {"redacted_text": result.redacted_text} if redacted else record


def _show(name: str, text: str, result: "Result", *, redacted: bool, several: bool) -> None:
    """Print a result: the note on a terminal; in a pipe, the exact redacted note or a line an entity."""
    heading = f"==> {one_line(name)} <==\n" if several else ""
    if sys.stdout.isatty():
        shown = Text(inert(result.redacted_text)) if redacted else highlight(text, result.entities)
        shown.rstrip()
        Console().print(Text(heading) + shown, soft_wrap=True)
        return
    if redacted:
        output = heading + result.redacted_text + ("\n" if several else "")
    else:
        rows = ((name, e.start, e.end, e.type, f"{e.score:.4f}", e.text) for e in result.entities)
        output = "".join("\t".join(one_line(cell) for cell in row) + "\n" for row in rows)
    sys.stdout.buffer.write(output.encode())
    sys.stdout.buffer.flush()
