"""`finer node`: a hospital."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finer.cli import membership, node_backup, node_serving
from finer.cli.membership import Fingerprint, WelcomeFile, say
from finer.cli.node_add import add
from finer.cli.options import AsJson, Assignments, NodeDir
from finer_core.errors import FinerError
from finer_core.files import is_locked

if TYPE_CHECKING:
    from finer.learner.home import NodeHome

app = typer.Typer(no_args_is_help=True, help="A hospital: keep examples, train with the others, and serve.")


class Part(StrEnum):
    LEARNER = "learner"
    TAGGER = "tagger"


@app.command()
def init(
    folder: NodeDir,
    name: Annotated[str, typer.Option(help="The site's name in the charter.")],
    aggregator: Annotated[str, typer.Option(metavar="H:P", help="The aggregator's address.")],
    key_file: Annotated[
        Path | None, typer.Option(help="Where to make the key that seals examples. By default, DIR.key.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Make the node's folder, keys and settings, and a request for the steward."""
    from finer.learner.settings import NodeSettings
    from finer.runtime.member import create_member
    from finer.runtime.settings import render_settings
    from finer_core.trust.sealing import Sealer

    key_file = (key_file or Path(f"{folder.resolve()}.key")).absolute()
    metrics = {"metrics_listen": "127.0.0.1:9462"}
    values: dict[str, Any] = {"aggregator": aggregator, "key_file": key_file, "tagger": metrics}
    settings = render_settings(NodeSettings, values, assignments or ())
    mounted = key_file.exists()
    (Sealer.load if mounted else Sealer.create)(key_file, data_dir=folder)
    try:
        create_member(folder, name=name, role="site", settings=settings)
    except BaseException:
        if not mounted:
            key_file.unlink()
        raise
    home = _open(folder)
    home.releases().folder.mkdir(parents=True, exist_ok=True)
    tagger = home.settings.tagger
    to_do = "" if tagger.tls_cert or tagger.insecure else "; give the tagger its TLS files there"
    say(
        f"Made {folder}. Its settings are in {home.settings_file}{to_do}.",
        f"Back up {key_file} apart from the folder: without it the examples cannot be opened.",
    )
    membership.show_request(home, command="node")


@app.command()
def join(welcome: WelcomeFile, folder: NodeDir, fingerprint: Fingerprint = None) -> None:
    """Pin the steward's key, and take the certificate and the charter."""
    membership.join(_open(folder), welcome, fingerprint)


@app.command()
def renew(folder: NodeDir) -> None:
    """Ask the steward for a new certificate. The old one serves meanwhile."""
    home = _open(folder)
    home.identity.renew()
    membership.show_request(home, command="node")


app.command()(add)
app.add_typer(node_serving.app)
app.add_typer(node_backup.app)


@app.command()
def run(
    folder: NodeDir,
    only: Annotated[Part | None, typer.Option(help="Run one part alone, as in a container.")] = None,
) -> None:
    """Run the learner and the tagger as two processes, and restart either if it ends."""
    home = _open(folder)
    if only is Part.LEARNER:
        from finer.learner import service

        service.run(home)
    elif only is Part.TAGGER:
        from finer.tagger import server

        server.run(home.releases().folder, home.tagger_settings)
    else:
        from finer.runtime import logs
        from finer.runtime.supervisor import supervise

        _check_before_starting(home)
        logs.start_logging("node")
        supervise({part: ["node", "run", "--dir", folder, "--only", part] for part in Part})


@app.command()
def status(folder: NodeDir, as_json: AsJson = False) -> None:
    """Show the examples, what is served and why, the privacy spent, and the gate's last verdict by type."""
    from finer.learner.status import status, status_lines

    membership.show_status(status(_open(folder)), status_lines, as_json=as_json)


@app.command()
def forget(
    folder: NodeDir,
    patients: Annotated[
        list[str] | None,
        typer.Option(
            "--patient", metavar="ID", help="A patient; repeatable. - reads ids from standard input."
        ),
    ] = None,
    documents: Annotated[
        list[str] | None, typer.Option("--document", metavar="ID", help="A document, in the same way.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Delete a patient's or a document's notes for good, and print a receipt. The node may be running."""
    from finer.learner import forgetting

    home, patients, documents = _open(folder), _ids(patients), _ids(documents)
    if not (patients or documents):
        raise FinerError("name whom to forget, with --patient ID or --document ID.")
    receipt = forgetting.forget(home, patients=patients, documents=documents)
    say(*([receipt.model_dump_json()] if as_json else forgetting.receipt_lines(receipt)))
    if receipt.not_found:
        raise FinerError(
            f"nothing is stored under id number {', '.join(map(str, receipt.not_found))} of those given, "
            "counting patients first. An id must match the imported one exactly, leading zeros included."
        )


@app.command()
def report(folder: NodeDir) -> None:
    """Print a page for the privacy officer: what leaves, the policy, epsilon spent, retention and risks."""
    from finer.learner.report import report

    say(report(_open(folder)))


@app.command()
def rotate_key(
    folder: NodeDir,
    retire_old: Annotated[
        bool, typer.Option("--retire-old", help="Delete the earlier keys. Earlier backups need them.")
    ] = False,
) -> None:
    """Seal the notes and review generators under a new key. The node may be running."""
    from finer.learner.rotation import rotate_key

    home = _open(folder)
    notes, generators = rotate_key(home, retire_old=retire_old)
    say(
        f"Sealed {notes:,} notes and {generators} review generators under a new key.",
        "The earlier keys are deleted." if retire_old else "The earlier keys are kept, for earlier backups.",
        f"Back up {home.sealer.key_file} again now: its earlier copies no longer open this folder.",
    )


@app.command()
def reconcile(
    folder: NodeDir,
    unsigned: Annotated[
        bool | None,
        typer.Option(
            "--accept-unsigned/--dismiss-unsigned", help="For a checkpoint that this key did not sign."
        ),
    ] = None,
) -> None:
    """After a restore from an older backup, charge the private rounds that the backup lacks."""
    from finer.learner.checkpoints import reconcile

    if (rounds := reconcile(_open(folder), unsigned=unsigned)) is None:
        say("This node is not behind any checkpoint that the aggregator has echoed. Nothing was changed.")
    else:
        say(
            f"Lost private rounds charged: {rounds}. The node takes part again from the next round.",
            "Repeat every `finer node forget` made since the backup: those notes are back.",
        )


def _ids(given: list[str] | None) -> list[str]:
    """Ids on standard input, one a line, stay out of the shell's history and the list of processes."""
    from finer_core.corpus.decoding import decode

    ids = [value.strip() for value in given or () if value != "-"]
    if "-" in (given or ()):
        lines = decode(sys.stdin.buffer.read(), place="standard input").splitlines()
        ids += filter(None, map(str.strip, lines))
    return ids


def _open(folder: Path) -> "NodeHome":
    from finer.learner.home import NodeHome

    return NodeHome(folder)


def _check_before_starting(home: "NodeHome") -> None:
    """Fail at once on what no restart would mend."""
    from finer.runtime.extras import require_node_packages
    from finer.tagger.access import server_credentials

    require_node_packages()
    home.identity.held_charter()
    home.examples()
    server_credentials(home.tagger_settings)
    if is_locked(home.lock):
        raise FinerError(f"{home.folder}: a learner is already running on this folder.")
