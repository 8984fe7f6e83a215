"""`finer aggregator`: the coordinator."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli import membership
from finer.cli.backups import Check, KeyFile, OnlyAuthenticated, RetireOld, old_keys_line, show_check
from finer.cli.membership import Fingerprint, WelcomeFile
from finer.cli.options import AggregatorDir, AsJson, Assignments
from finer.cli.output import say, show_status
from finer_core.errors import FinerError
from finer_core.files import is_locked

if TYPE_CHECKING:
    from finer.aggregator.storage.directory import AggregatorDirectory

app = typer.Typer(no_args_is_help=True, help="Coordinate rounds. The aggregator sees only secure sums.")

_HOST_HELP = "A name or IP address by which sites reach the aggregator; repeat for each."
_NewKeyFile = Annotated[
    Path | None, typer.Option(help="Where to make the key that seals backups. By default, DIR.key.")
]


@app.command()
def init(
    folder: AggregatorDir,
    hosts: Annotated[list[str], typer.Option("--host", help=_HOST_HELP)],
    listen: Annotated[str, typer.Option(metavar="H:P", help="Where to listen for sites.")] = "0.0.0.0:50050",
    key_file: _NewKeyFile = None,
    assignments: Assignments = None,
) -> None:
    """Make the aggregator's folder, keys and settings, and a request for the steward."""
    from finer.aggregator.backup_key import NO_KEY, create_with_key
    from finer_core.federation.bound import DEFAULT_BOUND
    from finer_core.weights.recipe import NEW_FEDERATION

    values = {
        "listen": listen,
        "rate_by_encoder": True,
        "sum_bits": 16,
        "update_bound": DEFAULT_BOUND.model_dump(),
        "recipe": dict(NEW_FEDERATION),
    }
    key = create_with_key(folder, hosts, values, assignments or (), key_file=key_file)
    home = _open(folder)
    say(
        f"Made {folder}. The schedule and the other settings are in {home.settings_file}.",
        _keep_a_copy(key) if key else f"WARNING: {NO_KEY.found}. {NO_KEY.remedy}",
    )
    membership.show_request(home)


@app.command()
def join(welcome: WelcomeFile, folder: AggregatorDir, fingerprint: Fingerprint = None) -> None:
    """Join the federation: pin the steward's key, and install the certificate and the charter."""
    membership.join(_open(folder), welcome, fingerprint)


@app.command()
def charter(
    file: Annotated[Path, typer.Argument(help="The steward's new charter.")], folder: AggregatorDir
) -> None:
    """Install a newer charter. A running aggregator follows it at once, and passes it on to the sites."""
    from finer_core.trust.charter import SignedCharter

    home, signed = _open(folder), SignedCharter.read(file)
    home.accept_charter(signed.signed, signed.signed_annex)
    say(f"Version {signed.charter.version} of the charter is in force: {len(signed.charter.sites)} sites.")


@app.command("check-set")
def check_set(
    file: Annotated[Path, typer.Argument(help="The file from `finer steward check-set`.")],
    folder: AggregatorDir,
) -> None:
    """Install the steward's check set. Each model is then tried on it before it is published."""
    from finer.aggregator.check_set import install_check_set

    installed = install_check_set(_open(folder), file)
    count = len(installed.texts)
    say(
        f"Check set {installed.digest[:12]} is in force: {count:,} texts."
        if count
        else "No check set is in force."
    )


@app.command()
def renew(
    folder: AggregatorDir, hosts: Annotated[list[str] | None, typer.Option("--host", help=_HOST_HELP)] = None
) -> None:
    """Ask the steward for a new certificate, with other hosts if given. The old one serves meanwhile."""
    home = _open(folder)
    home.identity.renew(hosts or None)
    membership.show_request(home)


@app.command()
def run(folder: AggregatorDir) -> None:
    """Serve the sites and run rounds, until SIGTERM or Ctrl-C."""
    from finer.aggregator import server

    server.run(_open(folder))


@app.command()
def status(folder: AggregatorDir, as_json: AsJson = False) -> None:
    """Show the model, the last rounds, and who a running round waits for."""
    from finer.aggregator.status import status, status_lines

    show_status(status(_open(folder)), status_lines, as_json=as_json)


@app.command("round")
def round_command(
    folder: AggregatorDir,
    wait: Annotated[bool, typer.Option(help="Follow the round to its end, and fail if it fails.")] = True,
) -> None:
    """Open a round now, or after the one that is running."""
    from finer.aggregator.status import describe_round

    home = _open(folder)
    stopped = f"no aggregator is running on {folder}. Start it with `finer aggregator run`."
    if not is_locked(home.lock):
        raise FinerError(stopped)
    round, shown = home.rounds.get(home.rounds.request("operator")), ""
    while wait and round.ended_at is None:
        if (line := describe_round(round)) != shown:
            print(shown := line, file=sys.stderr, flush=True)
        if not is_locked(home.lock):
            raise FinerError(f"{stopped} It will take up round {round.number}.")
        time.sleep(0.2)
        round = home.rounds.get(round.number)
        while round.successor:
            print(describe_round(round), file=sys.stderr, flush=True)
            round = home.rounds.get(round.successor)
    say(describe_round(round))
    if round.state == "failed":
        raise typer.Exit(1)


@app.command()
def rollback(
    folder: AggregatorDir,
    to: Annotated[
        int | None,
        typer.Option(
            min=0, help="The model's version. By default, the newest earlier one that sites accepted."
        ),
    ] = None,
) -> None:
    """Publish an earlier model again, with its types, task and teacher. No task opens until `resume`."""
    from finer.aggregator.rollback import roll_back

    card = roll_back(home := _open(folder), to)
    first, last = card.withdrawn[-1]
    types = ", ".join(map(home.type_names.name, card.trained_types))
    withdrawn = f"model {first}" if first == last else f"models {first} to {last}"
    say(
        f"Model {card.ref.version} restores model {first - 1}, and withdraws {withdrawn}.",
        f"Task {card.task.number}. Types: {types or 'none'}",
        "Each site follows through its own gate. No task opens until `finer aggregator resume`.",
    )


@app.command()
def resume(folder: AggregatorDir) -> None:
    """Let tasks open again after a rollback."""
    from finer.aggregator.rollback import resume_tasks

    say("Tasks may open again." if resume_tasks(_open(folder)) else "Tasks were not paused.")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The backup to make: a new tar file.")], folder: AggregatorDir
) -> None:
    """Save the keys, settings, models and records, and check the copy. The aggregator may be running."""
    from finer.aggregator.backup import back_up
    from finer.aggregator.backup_key import NO_KEY

    manifest = back_up(_open(folder), file)
    secrets = "It holds the aggregator's private signing and TLS keys and the models' weights"
    say(
        f"Wrote and checked {file}: {len(manifest.files)} files, {file.stat().st_size / 1e6:,.1f} MB.",
        f"{secrets}, sealed. It opens only with {manifest.key_file}, which is not in it."
        if manifest.sealed
        else f"{secrets}, NOT encrypted, and it is not authenticated. {NO_KEY.remedy}",
        "It holds no notes, and no site's own update.",
    )


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup.")],
    folder: Annotated[
        Path | None, typer.Option("--dir", envvar="FINER_DIR", help="A new or empty folder.")
    ] = None,
    key_file: KeyFile = None,
    check: Check = False,
    only_authenticated: OnlyAuthenticated = False,
) -> None:
    """Restore a backup into a new folder. Once it runs, it takes back from the sites what came after."""
    from finer.aggregator.backup import restore

    if check:
        show_check(file, folder, key_file=key_file, only_authenticated=only_authenticated)
        return
    if folder is None:
        raise FinerError("name the folder to restore into with --dir, or give --check.")
    done = restore(file, folder, key_file=key_file, only_authenticated=only_authenticated)
    made = f"of {done.backup.manifest.created:%Y-%m-%d %H:%M} UTC"
    held = _open(folder).charter
    say(
        f"Restored {folder} from the backup {made}, with version {held.version} of the charter.",
        done.assurance,
        "If the steward has signed a newer one, install it now with `finer aggregator charter`.",
        "Make sure that the old aggregator is stopped, then start this one with `finer aggregator run`.",
    )


@app.command()
def make_key(folder: AggregatorDir, key_file: _NewKeyFile = None) -> None:
    """Give an aggregator that has none a key, which seals and authenticates its later backups."""
    from finer.aggregator.backup_key import make_key

    key = make_key(_open(folder), key_file)
    say("Backups are sealed from now on. Make one, and delete the earlier ones.", _keep_a_copy(key))


@app.command()
def rotate_key(folder: AggregatorDir, retire_old: RetireOld = False) -> None:
    """Seal later backups under a new key. The aggregator may be running."""
    from finer.aggregator.backup_key import rotate_key

    key = rotate_key(_open(folder), retire_old=retire_old)
    say(
        "Backups are sealed under a new key from now on.",
        old_keys_line(retired=retire_old),
        _keep_a_copy(key),
    )


def _keep_a_copy(key: Path) -> str:
    return f"Copy {key} off this host now, apart from the backups: without it they cannot be restored."


def _open(folder: Path) -> "AggregatorDirectory":
    from finer.aggregator.storage.directory import AggregatorDirectory

    return AggregatorDirectory(folder)
