"""`finer node`'s commands for backup and recovery."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from finer.cli.backups import Check, KeyFile, OnlyAuthenticated, show_check
from finer.cli.options import NodeDir, open_node
from finer.cli.output import say

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="The file to make.")], folder: NodeDir) -> None:
    """Write the node's keys, records, sealed notes and served release to a file. The node may be running."""
    from finer.node.admin.backup import back_up

    home = open_node(folder)
    back_up(home, file)
    say(
        f"Wrote and verified {file} ({file.stat().st_size / 1e6:,.1f} MB). All of it is sealed.",
        f"It opens only with {home.sealer.key_file}, which is not in it. Keep the two apart.",
    )


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `finer node backup`.")],
    folder: Annotated[
        Path | None, typer.Option("--dir", envvar="FINER_DIR", help="The node's folder.")
    ] = None,
    key_file: KeyFile = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Restore over this node's folder. Its newer records stay.")
    ] = False,
    check: Check = False,
    only_authenticated: OnlyAuthenticated = False,
) -> None:
    """Restore a node's folder from a backup."""
    from finer.node.admin.restore import restore
    from finer.node.admin.status import privacy_lines, privacy_status
    from finer.node.storage.directory import LEDGER

    if check:
        show_check(file, folder, key_file=key_file, only_authenticated=only_authenticated)
        return
    if folder is None:
        raise typer.BadParameter("name the node's folder, or give --check.", param_hint="--dir")
    done = restore(file, folder, key_file=key_file, replace=replace, only_authenticated=only_authenticated)
    made = f"{done.manifest.created:%Y-%m-%d %H:%M} UTC"
    lines = [f"Restored {done.manifest.name} into {folder}, from its backup of {made}.", done.assurance]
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
    say(*lines)
    say(*privacy_lines(privacy_status(open_node(folder))))


@app.command()
def reconcile(
    folder: NodeDir,
    unsigned: Annotated[
        bool | None,
        typer.Option(
            "--accept-unsigned/--dismiss-unsigned",
            help="Count, or ignore, a privacy attestation that this site's key did not sign.",
        ),
    ] = None,
    key: Annotated[
        Literal["same", "new"] | None,
        typer.Option(help="Whether the key file is the one that the ledger was kept under, or replaces it."),
    ] = None,
    all_added: Annotated[
        bool, typer.Option("--all-added", help="Every note that has trained is back, or never will be.")
    ] = False,
) -> None:
    """After a restore, record the privacy budget that was spent since the backup."""
    from finer.node.privacy.reconcile import finish_reconciling, reconcile, settle_key

    home, lines = open_node(folder), []
    if key and settle_key(home, key):
        paid = " The stored notes have paid for every private round so far." if key == "new" else ""
        lines.append(f"The ledger now goes with {home.sealer.key_file}.{paid}")
    if (rounds := reconcile(home, unsigned=unsigned)) is not None:
        lines += [
            f"Lost private rounds charged: {rounds}. The node takes part again from the next round.",
            "Repeat every `finer node forget` made since the backup: those notes are back.",
        ]
    if all_added and finish_reconciling(home):
        lines.append("Patients who are new to the ledger get a whole budget from now on.")
    if not lines:
        lines = ["This node is not behind any privacy attestation from the aggregator. Nothing was changed."]
    if (gap := home.ledger.gap()) and gap.enforced:
        lines.append(
            "Notes that are not back yet may have trained too, so `finer node add` needs --lost-rounds until "
            "you run `finer node reconcile --all-added`."
        )
    say(*lines)
