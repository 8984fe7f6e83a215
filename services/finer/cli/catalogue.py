"""How the steward's and a node's commands show the catalogue of types."""

import json
import textwrap

from finer.cli.output import say, show
from finer.runtime.terminal import type_label
from finer_core.trust.charter import SignedCharter
from finer_core.trust.type_changes import twins


def show_types(held: SignedCharter, *, as_json: bool) -> None:
    """Print each type with its earlier names and its definition, and warn of any that imports confuse."""
    types = held.type_names.described()
    if as_json:
        versions = {"charter_version": held.charter.version, "annex_version": held.annex_version or None}
        say(json.dumps(versions | {"types": types}))
    else:
        for row in types:
            say(type_label(row), *(f"    {line}" for line in textwrap.wrap(row["definition"], 96)))
    show(_warnings(held), err=True)


def _warnings(held: SignedCharter) -> list[str]:
    warnings = [
        f"WARNING: {one} and {other} differ only in letter case or separators, so imports confuse them. The "
        "steward mends that by retiring one, with `finer steward types --retire`."
        for one, other in twins(held.type_names)
    ]
    if 0 < held.annex_version < held.charter.version:
        warnings.append(
            f"These names and definitions are from version {held.annex_version} of the charter, since "
            f"version {held.charter.version} came without its annex. Give the steward's charter.txt to "
            "`finer node join`."
        )
    return warnings
