"""What the commands of a node, the aggregator and the steward say and do alike."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finer.runtime.failures import printable

if TYPE_CHECKING:
    from finer.runtime.member import MemberHome

WelcomeFile = Annotated[Path, typer.Argument(metavar="WELCOME", help="The file that the steward sent back.")]
Fingerprint = Annotated[
    str | None,
    typer.Option(help="The steward's fingerprint, as the steward told it to you. Refuse any other."),
]


def say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def show_status(
    report: dict[str, Any], lines: Callable[[dict[str, Any]], list[str]], *, as_json: bool
) -> None:
    if as_json:
        print(json.dumps(report))
    else:
        say(*lines(report))


def show_request(home: "MemberHome", *, command: str) -> None:
    say(
        f"Next: send {home.identity.request_file} to the steward, who will ask you for its fingerprint:",
        f"  {home.identity.request.fingerprint}",
        f"Give the welcome file that comes back to `finer {command} join`.",
    )


def join(home: "MemberHome", welcome: Path, fingerprint: str | None) -> None:
    pinned = home.identity.joined
    charter = home.join(welcome, fingerprint=fingerprint).charter
    say(
        f"{home.identity.name} is a member of {charter.name}, under version {charter.version} of its charter."
    )
    if fingerprint is None and not pinned:
        say(f"Confirm this fingerprint with the steward before you go on: {charter.fingerprint}")
