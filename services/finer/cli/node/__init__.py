"""`finer node`: a hospital's commands, each module's in a help panel."""

import typer

from finer.cli.node import data, privacy, recovery, serving, setup, suggest

app = typer.Typer(
    no_args_is_help=True, help="Run a hospital's node: store notes, train with others, and serve."
)

_PANELS = {
    setup: "Set up",
    data: "Data",
    suggest: "Data",
    serving: "Serving",
    privacy: "Privacy",
    recovery: "Recovery",
}
for _module, _panel in _PANELS.items():
    for _command in _module.app.registered_commands:
        _command.rich_help_panel = _panel
    app.add_typer(_module.app)
