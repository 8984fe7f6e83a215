"""`finer tag`: send notes to a running tagger."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from finer.cli.options import (
    Assertions,
    Concepts,
    Encoding,
    Identifiers,
    Mask,
    MinScore,
    OnlyTypes,
    Surrogates,
)
from finer.runtime.failures import describe, one_line, printable
from finer.runtime.terminal import highlight, inert, qualifiers
from finer_core.clinical.findings import Attributes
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
    surrogates: Surrogates = False,
    assertions: Assertions = False,
    concepts: Concepts = False,
    identifiers: Identifiers = False,
    patient: Annotated[
        str, typer.Option(metavar="ID", help="Whose notes these are, so that they share surrogates.")
    ] = "",
    known: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE=TEXT", help="A name or number of that patient; may be repeated."),
    ] = None,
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
    from finer.client import Client, Note

    options: Options = {"types": types or (), "min_score": min_score}
    options |= {
        "assertions": assertions,
        "concepts": concepts,
        "identifiers": identifiers,
        "surrogates": surrogates,
    }
    if not all("=" in each for each in known or ()):
        raise typer.BadParameter("write --known as TYPE=TEXT.")
    values = [(kind, text) for kind, _, text in (each.partition("=") for each in known or ())]
    redacted = redact or mask or surrogates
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
                (result,) = client.tag_batch([Note(text, patient, values)], **options)
                problem = result.error and printable(f"{path}: {result.error}")
            if problem:
                print(f"finer: {problem}", file=sys.stderr)
                failed = True
            elif as_json:
                print(json.dumps(_record(str(path), result, redacted=redacted)), flush=True)
            else:
                _show(str(path), text, result, redacted=redacted, several=len(files) > 1)
    if failed:
        raise typer.Exit(1)


def _record(name: str, result: "Result", *, redacted: bool) -> dict[str, object]:
    entities = [
        {"type": e.type, "start": e.start, "end": e.end, "text": e.text, "score": round(e.score, 4)}
        | (e.record() if isinstance(e, Attributes) else {})
        for e in result.entities
    ]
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
        rows = (
            (
                name,
                e.start,
                e.end,
                e.type,
                f"{e.score:.4f}",
                e.text,
                *([", ".join(qualifiers(e))] if e.source else ()),
            )
            for e in result.entities
        )
        output = "".join("\t".join(one_line(cell) for cell in row) + "\n" for row in rows)
    sys.stdout.buffer.write(output.encode())
    sys.stdout.buffer.flush()
