"""Which columns of a WebAnno TSV 3 file hold mentions."""

from collections.abc import Sequence
from dataclasses import dataclass

from finer_core.corpus.formats.inception import choose_layers, is_default
from finer_core.corpus.raw_documents import ReadContext

_FIRST_COLUMN = 3


@dataclass(frozen=True, slots=True)
class Column:
    """A column of labels: its position, its layer and its feature."""

    index: int
    layer: str
    feature: str
    """Empty if the layer's name is the label."""

    @property
    def name(self) -> str:
        """The column as `--layer` names it."""
        return f"{self.layer}.{self.feature}".rstrip(".")


def choose_columns(headers: Sequence[str], context: ReadContext, *, place: str) -> tuple[list[Column], int]:
    """Return the columns to read, and a row's width. A header is like T_SP=webanno.custom.Drug|kind|dose.

    Unless the user chose some, the candidates are the named entity layer and the project's own layers.
    """
    offered, candidates = [], []
    index = _FIRST_COLUMN
    for header in headers:
        kind, _, declaration = header.partition("=")
        path, *features = (part.strip() for part in declaration.split("|"))
        layer, features = path.rpartition(".")[2], [feature for feature in features if feature] or [""]
        # A link to other spans takes two columns: its role, and the dotted name of its target.
        plain = [
            Column(index + n, layer, feature)
            for n, feature in enumerate(features)
            if "." not in feature and not feature.startswith("ROLE_")
        ]
        if kind.upper() == "T_SP":
            whole = Column(plain[0].index if plain else index, layer, "")
            offered += [whole, *plain] if plain else []
            candidates += [column for column in plain if is_default(path, column.feature)]
        index += len(features)
    chosen = choose_layers([c.name for c in offered], [c.name for c in candidates], context, place=place)
    return list(
        dict.fromkeys(c for c in (offered if context.options.layers else candidates) if c.name in chosen)
    ), index
