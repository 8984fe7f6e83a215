"""Writes a note with each identifier kept, replaced by its type, masked, given a stand-in or shifted."""

from collections.abc import Mapping, Sequence

from finer_core.clinical.dates import day_comes_first, shifted
from finer_core.clinical.findings import Find
from finer_core.clinical.phrases import fold
from finer_core.clinical.rules import Site
from finer_core.clinical.rules_file import Action
from finer_core.clinical.surrogates import Surrogates
from finer_core.text.offsets import Unit, length

_SURROGATES: dict[str | None, Action] = {
    kind: "shift" if kind == "date" else "surrogate"
    for kind in ("date", "name", "place", "number", "email", "url")
}


def action_for(type: str, style: str, site: Site) -> Action:
    """Return what happens to a type when a caller asks for placeholders, masks or surrogates.

    Only the site's rules can keep a type. A caller's masks overrule the rest, so that offsets still hold.
    """
    action = site.rules.action(type)
    if style == "mask" and action != "keep":
        return "mask"
    action = action or (_SURROGATES.get(site.rules.kind(type)) if style == "surrogate" else None)
    if action in ("surrogate", "shift") and site.key is None:
        return "placeholder"
    return action or "placeholder"


def deidentify(
    text: str,
    finds: Sequence[Find],
    style: str,
    site: Site,
    *,
    patient: str | None,
    unit: Unit,
    names: Mapping[str, str],
) -> tuple[str, list[tuple[int, int]]]:
    """Return the note with the sorted, disjoint `finds` replaced, and their offsets in it in `unit`."""
    surrogates = Surrogates(site.key, patient, text) if site.key else None
    day_first = bool(surrogates) and day_comes_first(text, otherwise=site.rules.day_first)
    parts, offsets, read, end = [], [], 0, 0
    for find in finds:
        written, action = text[find.start : find.end], action_for(find.type, style, site)
        masked, placeholder = "*" * length(written, unit), f"[{names.get(find.type) or find.type}]"
        if surrogates and action == "shift":
            cover = shifted(written, surrogates.days, day_first=day_first) or masked
        elif surrogates and action == "surrogate":
            cover = surrogates.of(site.rules.kind(find.type), written)
        else:
            cover = written if action == "keep" else masked if action == "mask" else placeholder
        if action in ("shift", "surrogate") and fold(cover) == fold(written):
            cover = placeholder
        parts += [text[read : find.start], cover]
        start = end + length(parts[-2], unit)
        end, read = start + length(cover, unit), find.end
        offsets.append((start, end))
    return "".join([*parts, text[read:]]), offsets
