"""Generate docs/commands.md from the command line's help, or with --check fail if the page differs."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import typer
from typer.core import TyperCommand, TyperGroup

from finer.cli.main import build

PAGE = Path(__file__).resolve().parent.parent / "docs/commands.md"
HEAD = """\
# Commands

Every command of `finer`, with the help that `--help` prints. `python scripts/commands.py` writes this
page, so change the help and not the page."""

Command = TyperGroup | TyperCommand


def generate(app: typer.Typer) -> str:
    root = typer.main.get_group(app)
    return "\n\n".join([HEAD, *_blocks(root, typer.Context(root, info_name="finer"))]) + "\n"


def _blocks(command: Command, context: typer.Context) -> Iterator[str]:
    """A command's section, and then those of the commands under it."""
    path = context.command_path
    yield f"{'#' * max(len(path.split()), 2)} {path}"
    yield from map(_prose, _paragraphs(command))
    if isinstance(command, TyperCommand):
        yield f"```\n{path} {' '.join(command.collect_usage_pieces(context))}\n```"
    records = [(param, record) for param in command.params if (record := param.get_help_record(context))]
    yield from _tables("Argument or option", [(param, _code(name), text) for param, (name, text) in records])
    if isinstance(command, TyperGroup):
        children = {
            name: c for name, c in command.commands.items() if isinstance(c, Command) and not c.hidden
        }
        links = {name: f"[`{name}`](#{'-'.join([*path.split(), name])})" for name in children}
        rows = [(child, links[name], "".join(_paragraphs(child)[:1])) for name, child in children.items()]
        yield from _tables("Command", rows)
        for name, child in children.items():
            yield from _blocks(child, typer.Context(child, parent=context, info_name=name))


def _paragraphs(command: Command) -> list[str]:
    return [part for text in (command.help, command.epilog) if text for part in text.split("\n\n")]


def _tables(heading: str, rows: Iterable[tuple[object, str, str]]) -> Iterator[str]:
    """A table for each help panel, from rows of a command or a parameter, its name and its meaning."""
    panels: dict[str, list[str]] = {heading: []}
    for item, name, meaning in rows:
        panel = getattr(item, "rich_help_panel", None)
        cells = (cell.replace("|", r"\|") for cell in (name, _prose(meaning)))
        panels.setdefault(panel if isinstance(panel, str) else heading, []).append(f"| {' | '.join(cells)} |")
    for title, lines in panels.items():
        if lines:
            yield "\n".join([f"| {title} | Meaning |", "|---|---|", *lines])


def _code(name: str) -> str:
    """Typer names a repeatable option's value as a Python list."""
    return "`" + re.sub(r"<list\[(\w+)\]>", lambda found: f"<{found[1].lower()}>...", name) + "`"


def _prose(text: str) -> str:
    """One line, with nothing outside backticks that Markdown would take for a tag or for emphasis."""
    line = " ".join(text.replace(r"\[", "[").split())
    return re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or f"\\{found[0]}", line)


def main() -> None:
    fresh = generate(build())
    if "--check" not in sys.argv:
        PAGE.write_text(fresh, encoding="utf-8")
    elif not PAGE.exists() or PAGE.read_text(encoding="utf-8") != fresh:
        sys.exit("docs/commands.md: not what the commands' help says. Run `python scripts/commands.py`.")


if __name__ == "__main__":
    main()
