"""What a node's and the aggregator's commands for backups share."""

from pathlib import Path
from typing import Annotated

import typer

from finer.cli.output import say

KeyFile = Annotated[
    Path | None, typer.Option(help="The sealing key, if it is no longer where the member's settings say.")
]
Check = Annotated[bool, typer.Option("--check", help="Only check the backup. Write nothing.")]
OnlyAuthenticated = Annotated[
    bool,
    typer.Option("--only-authenticated", help="Refuse a backup that the sealing key does not vouch for."),
]
RetireOld = Annotated[
    bool, typer.Option("--retire-old", help="Delete the earlier keys. Earlier backups need them.")
]


def show_check(file: Path, folder: Path | None, *, key_file: Path | None, only_authenticated: bool) -> None:
    """Check a backup, and say whether it is whole and whether it is authentic."""
    from finer.runtime.backup_keys import check_backup

    checked = check_backup(file, folder, key_file=key_file, only_authenticated=only_authenticated)
    manifest = checked.backup.manifest
    say(
        f"{file} is whole: {len(manifest.files)} files, saved {manifest.created:%Y-%m-%d %H:%M} UTC.",
        checked.assurance,
    )


def old_keys_line(*, retired: bool) -> str:
    """Say what a rotation did to the earlier keys, and what that means for backups."""
    if retired:
        return "The earlier keys are deleted, so this key file opens no earlier backup. Make a new one now."
    return "The earlier keys are kept, for earlier backups."
