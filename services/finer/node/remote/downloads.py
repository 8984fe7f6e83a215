"""Keeps a download that broke on disk, so that the next try goes on from there, also after a restart."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from finer.node.remote.client import AggregatorUnreachable
from finer_core.errors import FinerError
from finer_core.files import remove_partials, resumable_path

T = TypeVar("T")


class WrongDownload(FinerError):
    """What the aggregator sent, from its first byte on, failed the check."""


def download(folder: Path, digest: str, *, fetch: Callable[[Path], None], take: Callable[[Path], T]) -> T:
    """Have `fetch` complete a partial file or folder in `folder`, and return what `take` makes of it.

    `take` raises FinerError for content that is not `digest`'s. What an earlier try left may be to blame, so
    that is fetched afresh before WrongDownload is raised. Only a broken link leaves anything behind.
    """
    partial = resumable_path(folder, digest)
    while True:
        resumed, broken = partial.exists(), False
        try:
            fetch(partial)
            try:
                return take(partial)
            except FinerError as error:
                if not resumed:
                    raise WrongDownload(str(error)) from None
        except AggregatorUnreachable:
            broken = True
            raise
        finally:
            if not broken:
                remove_partials(folder)
