"""`finer steward types`: list the catalogue of types, and change it."""

from collections.abc import Collection
from typing import Annotated

import typer

from finer.cli.membership import AllowSimilar, StewardDir, next_install
from finer.cli.options import AsJson
from finer.cli.output import say
from finer_core.errors import FinerError


def types_command(
    folder: StewardDir,
    names: Annotated[list[str] | None, typer.Argument(metavar="[TYPE...]", help="Types to add.")] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Give a type a new name. The old one is still accepted."),
    ] = None,
    define: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPE=TEXT", help="Tell the sites what to mark as this type. No text clears it."
        ),
    ] = None,
    retire: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE", help="Take a type out of use: imports, polls and gates leave it out."),
    ] = None,
    reinstate: Annotated[
        list[str] | None, typer.Option(metavar="TYPE", help="Put a retired type back in use.")
    ] = None,
    allow_similar: AllowSimilar = False,
    as_json: AsJson = False,
) -> None:
    """List the entity types, or add, rename, define and retire some. Repeat an option for each type."""
    from finer.cli.catalogue import show_types
    from finer_core.trust.steward import Steward
    from finer_core.trust.type_changes import TypeChanges

    steward = Steward(folder)
    known = {*steward.current().type_names.keys_by_name(), *(names or ())}
    renamed = [_pair(text, known, "--rename", "OLD=NEW") for text in rename or ()]
    known.update(new for _, new in renamed)
    defined = [_pair(text, known, "--define", '"TYPE=what to mark"') for text in define or ()]
    if changing := any((names, rename, define, retire, reinstate)):
        steward.change_types(
            TypeChanges(
                retire=retire or (),
                rename=renamed,
                reinstate=reinstate or (),
                add=names or (),
                define=defined,
                allow_similar=allow_similar,
            )
        )
    show_types(held := steward.current(), as_json=as_json)
    if changing and not as_json:
        if retire:
            say("Later models may stop finding a retired type, so no site should rely on it for redaction.")
        if any((rename, define, retire, reinstate)):
            say(
                "Members on release 0.1.0 go on under the types' first names. If the aggregator is one, "
                "also send the charter to the other sites, for `finer node join`."
            )
        say(next_install(steward, held.charter))


def _pair(text: str, known: Collection[str], flag: str, form: str) -> tuple[str, str]:
    """Split an option's value after the type that it names, which may itself hold an equals sign."""
    if "=" not in text:
        raise FinerError(f"{flag} {text}: has no equals sign. Write it as {flag} {form}.")
    named = (name for name in known if text.startswith(f"{name}="))
    name = max(named, key=len, default=text.partition("=")[0])
    return name, text[len(name) + 1 :]
