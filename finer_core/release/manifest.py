"""A release: a folder that never changes and holds all that tagging needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from finer_core.errors import FinerError
from finer_core.files import file_hash
from finer_core.records import Record, added_field
from finer_core.text.labels import Labels
from finer_core.text.windows import WindowLayout

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")
Graph = Literal["tuned", "stock"]
VERSION_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


def graph_file(precision: Precision) -> str:
    """Return the name of a release's ONNX graph for `precision`."""
    return f"{precision}.onnx"


MANIFEST = "manifest.json"
PACKED = "packed.onnx"  # the fp16 graph that is shaped for a GPU; stock exports and older releases have none
TENSORS = "tensors.bin"
TOKENIZER = "tokenizer.json"


def precisions_of(graph: Graph) -> tuple[Precision, ...]:
    """Return the precisions in which a kind of graph is exported."""
    return PRECISIONS if graph == "tuned" else ("fp32", "int8")


def files_of(graph: Graph) -> tuple[str, ...]:
    """Return the names of the files that every release with this kind of graph has, its manifest aside."""
    return (TENSORS, TOKENIZER, *map(graph_file, precisions_of(graph)))


class ReleaseManifest(Record):
    """A release's manifest.json: the model's shape and labels, and the hash of each file."""

    format: Literal[1] = 1
    version: str = Field(pattern=f"^{VERSION_PATTERN}$")
    created: AwareDatetime
    task: int
    family: str
    layers: int
    max_tokens: int  # of a window
    types: tuple[str, ...]  # in the order of the logits
    folded: tuple[str, ...]  # types that nobody has trained yet, which count as O
    inside_begins: bool  # see finer_core.text.decode
    files: dict[str, str]  # SHA-256 by name
    windows: WindowLayout = added_field("sentences")
    graph: Graph = added_field("tuned")


@dataclass(frozen=True)
class Release:
    """A release's folder with its manifest. The other files are unchecked until `verify`."""

    folder: Path
    manifest: ReleaseManifest

    @property
    def version(self) -> str:
        """The release's name, such as `12-9cdad466`."""
        return self.manifest.version

    @property
    def labels(self) -> Labels:
        """The labels in the order of the logits, folded types included."""
        return Labels(self.manifest.types)

    @property
    def types(self) -> tuple[str, ...]:
        """The types that this release can find."""
        return tuple(name for name in self.manifest.types if name not in self.manifest.folded)

    @property
    def files(self) -> tuple[str, ...]:
        """The names of its files, the manifest aside."""
        # A copy that release 0.1.0 made can list a packed graph, and lack it.
        packed = PACKED in self.manifest.files and (self.folder / PACKED).exists()
        return (*files_of(self.manifest.graph), *[PACKED] * packed)

    def verify(self) -> None:
        """Check every file against the manifest's hash. Raises FinerError if one is missing or changed."""
        for name in self.files:
            path = self.folder / name
            if not path.is_file() or file_hash(path) != self.manifest.files.get(name):
                raise FinerError(
                    f"{path}: missing, or changed since it was exported. Restore the release from a copy, or "
                    "delete its folder and export it again."
                )


def open_release(folder: Path) -> Release:
    """Open a release by reading only its manifest; `Release.verify` reads the rest."""
    try:
        data = (folder / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise FinerError(f"{folder}: not a release, as it has no {MANIFEST}. Check the name.") from None
    return Release(folder, ReleaseManifest.decode(data, place=folder / MANIFEST))
