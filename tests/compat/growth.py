"""Compares what the released code gives with what today's does, which may hold more but nothing less."""

import math

ACCOUNTED = ("epsilon_spent", "noise")
"""Today's tighter accountant gives less for the rounds so far, and for the next round's noise."""


def losses(released, today, *, ignoring=(), path=""):
    """Each key of `released` that `today` lacks, and each value that differs, at any depth.

    A key in `ignoring` must still be there, with any value.
    """
    if isinstance(released, dict) and isinstance(today, dict):
        found = [f"{path}.{key} is gone" for key in released if key not in today]
        for key in (key for key in released if key in today and key not in ignoring):
            found += losses(released[key], today[key], ignoring=ignoring, path=f"{path}.{key}")
        return found
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [loss for n, pair in pairs for loss in losses(*pair, ignoring=ignoring, path=f"{path}[{n}]")]
    if isinstance(released, float) and isinstance(today, float):
        same = math.isclose(released, today, rel_tol=0, abs_tol=2e-4)
    else:
        same = released == today and type(released) is type(today)
    return [] if same else [f"{path} was {released!r}, and is {today!r}"]
