"""`finer node`'s commands for the privacy officer."""

from collections.abc import Sequence
from typing import Annotated

import typer

from finer.cli.backups import RetireOld, old_keys_line
from finer.cli.options import AsJson, Encoding, LookAlikes, NodeDir, open_node
from finer.cli.output import say
from finer_core.decoding import read_standard_input
from finer_core.errors import FinerError

app = typer.Typer()


@app.command()
def forget(
    folder: NodeDir,
    patients: Annotated[
        list[str] | None,
        typer.Option(
            "--patient",
            metavar="ID",
            help="A patient to forget; repeatable. - reads ids from standard input.",
        ),
    ] = None,
    documents: Annotated[
        list[str] | None,
        typer.Option("--document", metavar="ID", help="A document to forget, given like --patient."),
    ] = None,
    look_alikes: LookAlikes = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Delete a patient's or a document's notes for good, and print a receipt. The node may be running."""
    from finer.node.admin.forget import forget, receipt_lines

    home, patients, documents = open_node(folder), _ids(patients, encoding), _ids(documents, encoding)
    if not (patients or documents):
        raise FinerError("name whom to forget, with --patient ID or --document ID.")
    receipt = forget(home, patients=patients, documents=documents, look_alikes=look_alikes)
    say(*([receipt.model_dump_json()] if as_json else receipt_lines(receipt)))
    problems = []
    if receipt.undecided:
        remedy = (
            "Some of those ids were called distinct from each other, so give the right one exactly."
            if look_alikes
            else "If they are the same, repeat this with --look-alikes same. If not, nothing is left to do; "
            "--look-alikes distinct says so in advance."
        )
        problems.append(
            f"notes stay under an id that differs only by case, spaces, leading zeros or a spreadsheet's .0 "
            f"from {_numbered(receipt.undecided)}. {remedy}"
        )
    if missing := [position for position in receipt.not_found if position not in receipt.undecided]:
        problems.append(f"nothing is stored under {_numbered(missing)}. Check it against the imported files.")
    if problems:
        raise FinerError(" Also, ".join(problems))


@app.command()
def report(folder: NodeDir) -> None:
    """Print a page for the privacy officer: what leaves, the policy, epsilon spent, retention and risks."""
    from finer.node.admin.privacy_report import report

    say(report(open_node(folder)))


@app.command()
def rotate_key(
    folder: NodeDir,
    retire_old: RetireOld = False,
) -> None:
    """Seal the notes and review generators under a new key. The node may be running."""
    from finer.node.admin.key_rotation import rotate_key

    home = open_node(folder)
    notes, generators = rotate_key(home, retire_old=retire_old)
    say(
        f"Sealed {notes:,} notes and {generators} review generators under a new key.",
        old_keys_line(retired=retire_old),
        f"Back up {home.sealer.key_file} again now: its earlier copies no longer open this folder.",
    )


def _numbered(positions: Sequence[int]) -> str:
    return f"id number {', '.join(map(str, positions))} of those given, counting patients first"


def _ids(given: list[str] | None, encoding: str | None) -> list[str]:
    """Return the ids given, and for - those on standard input, one a line.

    Ids on standard input stay out of the shell's history and the list of processes.
    """
    ids = [value.strip() for value in given or () if value != "-"]
    if "-" in (given or ()):
        ids += filter(None, map(str.strip, read_standard_input(encoding).splitlines()))
    return ids
