"""`finer node backup` and `finer node restore`."""

from pathlib import Path
from typing import Annotated

import typer

from finer.cli.membership import say
from finer.cli.options import NodeDir

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="The file to make.")], folder: NodeDir) -> None:
    """Write the node's keys, records, sealed notes and served release to a file. The node may be running."""
    from finer.learner.backup import back_up
    from finer.learner.home import NodeHome

    home = NodeHome(folder)
    back_up(home, file)
    say(
        f"Wrote and verified {file} ({file.stat().st_size / 1e6:,.1f} MB). It holds private keys.",
        f"Its notes open only with {home.sealer.key_file}, which is not in it. Keep the two apart.",
    )


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `finer node backup`.")],
    folder: NodeDir,
    key_file: Annotated[
        Path | None, typer.Option(help="The sealing key, if it is no longer where node.toml says.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Restore over this node's folder. Its newer records stay.")
    ] = False,
) -> None:
    """Bring a node back from a backup."""
    from finer.learner.home import LEDGER, NodeHome
    from finer.learner.restore import restore
    from finer.learner.status import privacy_lines, privacy_status

    done = restore(file, folder, key_file=key_file, replace=replace)
    made = f"{done.manifest.created:%Y-%m-%d %H:%M} UTC"
    lines = [f"Restored {done.manifest.name} into {folder}, from its backup of {made}."]
    if done.kept:
        lines.append(f"Kept from the folder, as whole and no older: {', '.join(done.kept)}.")
    if done.requests_repeated:
        lines.append(
            f"Later requests to forget that were repeated: {done.requests_repeated:,}, "
            f"which took out {done.notes_forgotten:,} notes."
        )
    rest = " remaining" if done.requests_repeated else ""
    lines += [
        f"BEFORE you start the node, repeat any{rest} `finer node forget` made since the backup.",
        "Add again the notes that were added since.",
    ]
    if LEDGER not in done.kept:
        lines.append(
            "If it has trained privately since, it will sit rounds out until `finer node reconcile`."
        )
    say(*lines, *privacy_lines(privacy_status(NodeHome(folder))))
