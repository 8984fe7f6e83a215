"""`finer node`'s commands for setting a node up and running it."""

from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from finer.cli import membership
from finer.cli.membership import Fingerprint, WelcomeFile
from finer.cli.options import AsJson, Assignments, NodeDir, open_node
from finer.cli.output import say, show_status
from finer_core.errors import FinerError
from finer_core.files import is_locked, locked

if TYPE_CHECKING:
    from finer.node.storage.directory import NodeDirectory

app = typer.Typer()

Part = Literal["learner", "tagger"]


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
    from finer.node.settings import NEW_POLICY, NodeSettings
    from finer.runtime.member import create_member
    from finer.runtime.settings import render_settings
    from finer_core.trust.sealing import Sealer

    key_file = (key_file or Path(f"{folder.resolve()}.key")).absolute()
    metrics = {"metrics_listen": "127.0.0.1:9462"}
    values: dict[str, Any] = {"aggregator": aggregator, "key_file": key_file, "tagger": metrics}
    values["policy"] = deepcopy(NEW_POLICY)  # --set writes into it
    settings = render_settings(NodeSettings, values, assignments or ())
    mounted = key_file.exists()
    (Sealer.load if mounted else Sealer.create)(key_file, data_dir=folder)
    try:
        create_member(folder, name=name, role="site", settings=settings)
    except BaseException:
        if not mounted:
            key_file.unlink()
        raise
    home = open_node(folder)
    home.releases.folder.mkdir(parents=True, exist_ok=True)
    tagger = home.settings.tagger
    to_do = "" if tagger.tls_cert or tagger.insecure else "; give the tagger its TLS files there"
    say(
        f"Made {folder}. Its settings are in {home.settings_file}{to_do}.",
        f"Back up {key_file} apart from the folder: without it the examples cannot be opened.",
    )
    membership.show_request(home)


@app.command()
def join(welcome: WelcomeFile, folder: NodeDir, fingerprint: Fingerprint = None) -> None:
    """Join the federation: pin the steward's key, and install the certificate and the charter."""
    membership.join(home := open_node(folder), welcome, fingerprint)
    home.releases.record_type_names(home.type_names)


@app.command()
def renew(folder: NodeDir) -> None:
    """Ask the steward for a new certificate. The old one serves meanwhile."""
    home = open_node(folder)
    home.identity.renew()
    membership.show_request(home)


@app.command()
def run(
    folder: NodeDir,
    only: Annotated[Part | None, typer.Option(help="Run one part alone, as in a container.")] = None,
) -> None:
    """Run the learner and the tagger as two processes, and restart either if it ends."""
    home = open_node(folder)
    if only == "learner":
        from finer.node.process import learner

        learner.run(home)
    elif only == "tagger":
        from finer.node.admin.running_tagger import marking_tagger
        from finer.tagger import server

        with marking_tagger(home) as record_address:
            server.run(home.releases.folder, home.tagger_settings, on_listening=record_address)
    else:
        from finer.runtime import logs
        from finer.runtime.supervisor import supervise

        # A lock of its own, since a part holds none while it starts or waits to be started again.
        with locked(home.supervisor_lock, busy=_already_running(home, "`finer node run`")):
            _check_before_starting(home)
            logs.start_logging("node")
            supervise({part: ["node", "run", "--dir", folder, "--only", part] for part in get_args(Part)})


@app.command()
def status(folder: NodeDir, as_json: AsJson = False) -> None:
    """Show the examples, the promoted release, whether the tagger answers, privacy spent, and the gate."""
    from finer.node.admin.status import status, status_lines

    show_status(status(open_node(folder)), status_lines, as_json=as_json)


@app.command()
def types(folder: NodeDir, as_json: AsJson = False) -> None:
    """List the entity types, with the steward's definitions of what to annotate, and their earlier names."""
    from finer.cli.catalogue import show_types

    show_types(open_node(folder).identity.held_charter(), as_json=as_json)


def _check_before_starting(home: "NodeDirectory") -> None:
    """Fail at once on what no restart would mend."""
    from finer.runtime.extras import require_node_packages
    from finer.tagger.tls import server_credentials

    for part, lock in (("a learner", home.lock), ("a tagger", home.tagger_lock)):
        if is_locked(lock):
            raise FinerError(_already_running(home, part))
    require_node_packages()
    home.identity.held_charter()
    home.examples.revision()  # the sealing key opens them
    server_credentials(home.tagger_settings)


def _already_running(home: "NodeDirectory", what: str) -> str:
    return f"{home.folder}: {what} is already running on this folder, so nothing was started. Stop it first."
