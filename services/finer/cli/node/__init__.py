"""`finer node`: a hospital's commands, in one help panel for each module here."""

import typer

from finer.cli.node import data, privacy, recovery, serving, setup

app = typer.Typer(
    no_args_is_help=True, help="Run a hospital's node: store notes, train with others, and serve."
)

_PANELS = {"Set up": setup, "Data": data, "Serving": serving, "Privacy": privacy, "Recovery": recovery}
for _panel, _module in _PANELS.items():
    for _command in _module.app.registered_commands:
        _command.rich_help_panel = _panel
    app.add_typer(_module.app)
