"""`finer audit`: check an audit log's chain."""

from pathlib import Path
from typing import Annotated

import typer

from finer.cli.output import say
from finer_core.errors import FinerError

app = typer.Typer(no_args_is_help=True, help="Check a node's or an aggregator's audit log.")


@app.command()
def verify(
    folder: Annotated[
        Path, typer.Option("--dir", envvar="FINER_DIR", help="A node's or aggregator's folder.")
    ],
    noted: Annotated[
        str | None, typer.Option("--head", help="A head printed earlier, which the log must still contain.")
    ] = None,
) -> None:
    """Check every entry's signature, and its hash of the entry before."""
    from finer_core.trust.audit import Head, read_verified
    from finer_core.trust.identity import Identity

    identity, path = Identity(folder / "identity"), folder / "audit.log"
    if not path.exists():
        raise FinerError(f"{path}: missing. Nothing has been recorded yet, or the log was removed.")
    wanted = None if noted is None else noted.strip().lower()
    head, last, found = Head(), "", wanted is None
    for entry, head in read_verified(path, identity.public_key):
        last, found = entry.time, found or head.digest == wanted
    if not head.entries:
        raise FinerError(f"{path}: holds no entries. It was emptied, or its first write was interrupted.")
    if not found:
        raise FinerError(
            f"{path}: none of its {head.entries} entries has the head given. If that head was copied in "
            "full, the log has since been cut back, rewritten or restored from an older backup."
        )
    say(
        f"{path}: intact. Entries signed by {identity.name}: {head.entries}, the last at {last}.",
        f"Head: {head.digest}",
        "Keep the head elsewhere and pass it as --head next time: only that shows entries cut off the end.",
    )
