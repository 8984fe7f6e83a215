"""`finer node`'s commands for what is served, and whether the site takes part."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli.options import AsJson, Encoding, LabelMap, NodeDir, open_node
from finer.cli.output import say, show, show_status
from finer_core.errors import FinerError

if TYPE_CHECKING:
    from finer.node.releases.promotion import ReleaseManager
    from finer.node.storage.directory import NodeDirectory

app = typer.Typer()


@app.command()
def releases(
    folder: NodeDir,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a chart of each type's F1 over releases.")
    ] = None,
) -> None:
    """List the releases that this node keeps, with their scores on its hold-out."""
    from finer.node.admin.release_chart import write_chart
    from finer.node.admin.release_status import releases_lines, releases_status

    show_status(releases_status(home := open_node(folder)), releases_lines, as_json=as_json)
    if html:
        write_chart(home, html)
        show([f"Wrote {html}."], err=True)


@app.command()
def promote(
    folder: NodeDir,
    release: Annotated[
        str | None,
        typer.Argument(
            help="The release to serve. By default the one that waits, or with --force the newest."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Serve it even if the gate refused it.")] = False,
) -> None:
    """Serve the release that awaits promotion, or another that this node keeps."""
    with _changing(folder) as (_, manager):
        manager.promote(release, force=force)


@app.command()
def pin(
    folder: NodeDir,
    release: Annotated[
        str | None, typer.Argument(help="The release to pin. By default, the one being served.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Take the pin away.")] = False,
) -> None:
    """Keep serving one release, whatever passes the gate."""
    if off and release:
        raise FinerError("--off takes no release. To move the pin, leave --off out.")
    with _changing(folder) as (_, manager):
        manager.unpin() if off else manager.pin(release)


@app.command()
def rollback(
    folder: NodeDir,
    to: Annotated[
        str | None,
        typer.Option(metavar="RELEASE", help="The release to go back to: one that was served earlier."),
    ] = None,
    task: Annotated[
        bool, typer.Option("--task", help="Go back to the last release of the task before.")
    ] = False,
) -> None:
    """Serve the release before this one again, and pin it."""
    if to and task:
        raise FinerError("give either --to or --task, not both.")
    with _changing(folder) as (_, manager):
        manager.roll_back(to=to, task=task)
    say("It stays until `finer node pin --off`. Later models descend from the one that you left.")


@app.command()
def incumbent(
    model: Annotated[str, typer.Argument(help="A release, or a Hugging Face token classifier.")],
    folder: NodeDir,
    label_map: LabelMap = None,
    encoding: Encoding = None,
) -> None:
    """Serve the site's own model until one of the federation's beats it on the hold-out."""
    from finer.node.releases.incumbent import set_incumbent

    with _changing(folder) as (home, _):
        set_incumbent(home, model, label_map, encoding)
    if not home.journal.serving.state().serves_incumbent:
        say("That release already beats the incumbent. `finer node rollback` would serve the incumbent.")


@app.command()
def pause(
    folder: NodeDir, off: Annotated[bool, typer.Option("--off", help="Take part again.")] = False
) -> None:
    """Pause this site: it sits rounds out, and stops any training. Tagging and the gate go on."""
    from finer.node.rounds.availability import set_paused

    set_paused(open_node(folder), not off)
    say(
        "This site takes part again from the next round."
        if off
        else "Paused: no update or poll answer leaves this site until `finer node pause --off`."
    )


@contextmanager
def _changing(folder: Path) -> Iterator[tuple["NodeDirectory", "ReleaseManager"]]:
    """Open a node for a change, and say afterwards what is served and which types its callers lose."""
    from finer.node.admin.release_status import serving_lines, serving_status
    from finer.node.releases.promotion import ReleaseManager

    home = open_node(folder)

    def types() -> set[str]:
        try:
            return set(release.types) if (release := home.releases.current()) else set()
        except FinerError:  # damage is a reason for these commands, and must not stop them
            return set()

    before = types()
    yield home, ReleaseManager(home)
    say(*serving_lines(serving_status(home)))
    if lost := sorted(map(home.type_names.name, before - types())):
        say(f"It does not find or redact {', '.join(lost)}. Calls that name those types will fail.")
