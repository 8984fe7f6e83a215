"""From a site's own labels to the types of the federation's catalogue."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from finer_core import limits
from finer_core.corpus.tables import read_pairs
from finer_core.decoding import read_text
from finer_core.errors import FinerError

LEAVE_OUT = "-"
_SHOWN = 10


def read_label_map(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read CSV rows of label and type, or a JSON object. The type `-`, or JSON's null, leaves a label out."""
    found: dict[str, str] = {}
    for place, label, name in _entries(path, read_text(path, encoding)):
        if found.setdefault(label, name) != name:
            raise FinerError(f"{place}: maps a label that an earlier entry maps to another type. Keep one.")
    return found


def catalogue_type(name: str, catalogue: Sequence[str], *, place: str) -> str:
    """Return the catalogue's spelling of `name`, or refuse a name that it lacks."""
    if (found := _spelling(name, catalogue)) is None:
        raise FinerError(f"{place}: {_unknown(name, catalogue)}. Name a type of the catalogue.")
    return found


def resolve_labels(
    labels: Mapping[str, str], label_map: Mapping[str, str], catalogue: Sequence[str]
) -> dict[str, str | None]:
    """Return each label's type, or None if it is left out. `labels` gives the place where each was found.

    Every label that has no type is refused at once, so that one edit of the map can settle them all.
    """
    resolved: dict[str, str | None] = {}
    problems = []
    for label, place in labels.items():
        entry = _spelling(label, list(label_map))
        wanted = label if entry is None else label_map[entry]
        if entry is not None and wanted == LEAVE_OUT:
            resolved[label] = None
        elif name := _spelling(wanted, catalogue):
            resolved[label] = name
        elif not wanted:
            problems.append(f"{place}: the map gives no type for {label}.")
        else:
            through = "" if entry is None else f"the map turns {label} into {wanted}, and "
            problems.append(f"{place}: {through}{_unknown(wanted, catalogue)}.")
    if problems:
        more = [f"... and {len(problems) - _SHOWN} more."] if len(problems) > _SHOWN else []
        remedy = (
            f"Pass --map with a CSV file of label,type rows (the type {LEAVE_OUT} leaves a label out), or "
            "ask the steward to add the type. Nothing was imported."
        )
        raise FinerError("\n".join([*problems[:_SHOWN], *more, remedy]))
    return resolved


def extended(catalogue: Sequence[str], labels: Iterable[str], label_map: Mapping[str, str]) -> list[str]:
    """Return `catalogue`, and after it each type of `labels` that it has in no spelling."""
    names = list(catalogue)
    for label in labels:
        entry = _spelling(label, list(label_map))
        wanted = label if entry is None else label_map[entry]
        if wanted not in ("", LEAVE_OUT) and not _spelling(wanted, names):
            names.append(wanted)
    return names


def _entries(path: Path, text: str) -> Iterator[tuple[str, str, str]]:
    if not text.lstrip().startswith("{"):
        keys, values = "label|local.*|from|source.*", "type|catalog.*|to|target.*"
        for pair in read_pairs(text, place=path, keys=keys, values=values):
            yield f"{path} line {pair.line}", pair.key, pair.value
        return
    remedy = 'Write it like {"DOCTOR": "NAME", "OTHER": null}.'
    try:
        entries = json.loads(text, object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        raise FinerError(f"{path} line {getattr(error, 'lineno', 1)}: not valid JSON. {remedy}") from None
    for label, name in entries:
        if not isinstance(name, str | None):
            raise FinerError(f"{path}: a label is mapped to something other than a name or null. {remedy}")
        yield str(path), label.strip(), LEAVE_OUT if name is None else name.strip()


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _spelling(name: str, names: Sequence[str]) -> str | None:
    """`name` if it is among `names`, else the only one that differs just in letter case and separators."""
    if name in names:
        return name
    alike = [each for each in names if _fold(each) == _fold(name)]
    return alike[0] if len(alike) == 1 else None


def _unknown(name: str, catalogue: Sequence[str]) -> str:
    name = name[: limits.LABEL_CHARACTERS]
    spellings = {_fold(each): each for each in catalogue}
    nearest = difflib.get_close_matches(_fold(name), spellings, n=1, cutoff=0)
    hint = f"the nearest name is {spellings[nearest[0]]}" if nearest else "it is empty"
    return f"{name} is not in the catalogue ({hint})"
