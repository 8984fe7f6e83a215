"""What the commands of a node, the aggregator and the steward say and do alike."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli.output import say

if TYPE_CHECKING:
    from finer.runtime.member import MemberDirectory
    from finer_core.trust.charter import Charter
    from finer_core.trust.steward import Steward

StewardDir = Annotated[Path, typer.Option("--dir", envvar="FINER_DIR", help="The steward's folder.")]
AllowSimilar = Annotated[
    bool, typer.Option("--allow-similar", help="Take a type's name although it is very like another's.")
]
WelcomeFile = Annotated[Path, typer.Argument(metavar="WELCOME", help="The file that the steward sent back.")]
Fingerprint = Annotated[
    str | None,
    typer.Option(help="The steward's fingerprint, as the steward told it to you. Refuse any other."),
]


def show_request(home: "MemberDirectory") -> None:
    """Print where a member's request file is, its fingerprint, and what to do with it."""
    say(
        f"Next: send {home.identity.request_file} to the steward, who will ask you for its fingerprint:",
        f"  {home.identity.request.fingerprint}",
        f"Give the welcome file that comes back to `finer {home.identity.command} join`.",
    )


def join(home: "MemberDirectory", welcome: Path, fingerprint: str | None) -> None:
    """Join the federation with a welcome file, and ask for a check of a fingerprint that was not given."""
    pinned = home.identity.joined
    charter = home.join(welcome, fingerprint=fingerprint).charter
    name = home.identity.name
    say(f"{name} is a member of {charter.name}, under version {charter.version} of its charter.")
    if fingerprint is None and not pinned:
        say(f"Confirm this fingerprint with the steward before you go on: {charter.fingerprint}")


def next_install(steward: "Steward", charter: "Charter") -> str:
    """Return the line that tells the steward how a new charter reaches the members."""
    if charter.aggregator is None:
        return "Next: admit an aggregator, with the request file from `finer aggregator init`."
    return (
        f"Next: send {steward.charter_file} (version {charter.version}) to the aggregator's operator, for "
        "`finer aggregator charter`. Nodes fetch it from there; nothing needs a restart."
    )
