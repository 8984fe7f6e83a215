"""From a site's own labels to the types of the federation's catalogue."""

import difflib
import fnmatch
import glob
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from finer_core import limits
from finer_core.corpus.tables import read_pairs
from finer_core.decoding import read_text
from finer_core.errors import FinerError
from finer_core.text.type_names import fold

LEAVE_OUT = "-"
_SHOWN = 10
_NEAR = 0.75
"""How alike two names must be for one to pass for a slip: two letters of four changed places."""
_fold = lru_cache(maxsize=4 * limits.LABELS)(fold)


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
        raise FinerError(
            f"{place}: {_unknown(name, catalogue)}. Name one of its types: {_listed(catalogue)}."
        )
    return found


def resolve_labels(
    labels: Mapping[str, str],
    label_map: Mapping[str, str],
    catalogue: Sequence[str],
    covered: Collection[str] = (),
) -> dict[str, str | None]:
    """Return each label's type, or None if it is left out. `labels` gives the place where each was found.

    If types are `covered`, the labels of all others are left out. Otherwise every label that has no type is
    refused at once, so that one edit of the map can settle them all.
    """
    resolved: dict[str, str | None] = {}
    unknown: dict[str, str] = {}
    for label in labels:
        wanted = _mapped(label, label_map, covered)
        name = None if wanted is None else _spelling(wanted, catalogue)
        resolved[label] = name if not covered or name in covered else None
        if wanted is not None and name is None:
            unknown[label] = wanted
    if covered:
        _check_left_out(unknown, labels, covered, found=set(resolved.values()))
        return resolved
    problems = []
    for label, wanted in unknown.items():
        through = "" if wanted == label else f"the map turns {label} into {wanted}, and "
        cause = through + _unknown(wanted, catalogue) if wanted else f"the map gives no type for {label}"
        problems.append(f"{labels[label]}: {cause}.")
    if problems:
        more = [f"... and {len(problems) - _SHOWN} more."] if len(problems) > _SHOWN else []
        remedy = (
            "Name the types that you want with --covers TYPE, which leaves the others out. Or pass --map "
            f"with a CSV file of label,type rows (the type {LEAVE_OUT} leaves a label out), or ask the "
            "steward to add the type. Nothing was imported."
        )
        raise FinerError("\n".join([*problems[:_SHOWN], *more, remedy]))
    return resolved


def own_type(
    label: str, label_map: Mapping[str, str], known: Sequence[str], *, only_known: bool = False
) -> str | None:
    """Return the type of `label` where there is no catalogue, spelt as in `known` if it is there."""
    if not (wanted := _mapped(label, label_map, known if only_known else ())):
        return None
    return _spelling(wanted, known) or (None if only_known else wanted)


def extended(catalogue: Sequence[str], labels: Iterable[str], label_map: Mapping[str, str]) -> list[str]:
    """Return `catalogue`, and after it each type of `labels` that it has in no spelling."""
    names = list(catalogue)
    for label in labels:
        if (name := own_type(label, label_map, names)) and name not in names:
            names.append(name)
    return names


def _mapped(label: str, label_map: Mapping[str, str], covered: Collection[str]) -> str | None:
    """Return the name that the map gives `label`, which is its own if none does, or None to leave it out.

    Of the rows with a * the longest that fits applies, but not to a label that --covers names.
    """
    entry = _spelling(label, label_map)
    if entry is None and not _spelling(label, covered):
        fitting = (each for each in label_map if "*" in each and _fits(label, each))
        entry = max(fitting, key=len, default=None)
    if entry is None:
        return label
    return None if label_map[entry] == LEAVE_OUT else label_map[entry]


def _fits(label: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(_fold(label), "*".join(map(glob.escape, _fold(pattern).split("*"))))


def _check_left_out(
    unknown: Mapping[str, str], places: Mapping[str, str], covered: Collection[str], found: set[str | None]
) -> None:
    """Refuse to leave out what may be a covered type under another name. The notes would teach to miss it."""
    missing = sorted(set(covered) - found)
    remedy = (
        "If they are one type, correct --covers or pass --map with a CSV file of label,type rows. If not, "
        f"map the label, or * for all, to {LEAVE_OUT}."
    )
    for label, wanted in unknown.items():
        if near := _nearest(wanted, missing):
            raise FinerError(
                f"{places[label]}: {wanted} would be left out, while nothing is marked {near}, the nearest "
                f"name in --covers. {remedy}"
            )
    if unknown and not any(found):
        raise FinerError(
            f"{places[next(iter(unknown))]}: {_listed(unknown)} would be left out, while nothing is marked "
            f"with a type of --covers ({_listed(missing)}). {remedy}"
        )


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


def _spelling(name: str, names: Collection[str]) -> str | None:
    """`name` if it is among `names`, else the only one that differs just in letter case and separators."""
    if name in names:
        return name
    alike = [each for each in names if _fold(each) == _fold(name)]
    return alike[0] if len(alike) == 1 else None


def _nearest(name: str, names: Iterable[str]) -> str | None:
    spellings = {_fold(each): each for each in names}
    near = difflib.get_close_matches(_fold(name[: limits.LABEL_CHARACTERS]), spellings, n=1, cutoff=_NEAR)
    return spellings[near[0]] if near else None


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(sorted(names)[:_SHOWN]) + more


def _unknown(name: str, catalogue: Sequence[str]) -> str:
    near = _nearest(name, catalogue)
    hint = f" (the nearest name is {near})" if near else "" if catalogue else " (it is empty)"
    return f"{name[: limits.LABEL_CHARACTERS]} is not in the catalogue{hint}"
