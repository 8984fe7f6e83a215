"""The values of a site's vector that speak of one type, which only that type's other annotators hide."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Self

from finer_core.federation.averaging import wide_tensors
from finer_core.federation.poll import holdout_cells
from finer_core.federation.quantiser import Quantiser, Vector
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import Model


@dataclass(frozen=True)
class Coverage:
    """Where a vector holds each type's values, and the types for which they come from this site's notes."""

    cells: Mapping[str, tuple[slice, ...]] = field(default_factory=dict)
    types: tuple[str, ...] = ()

    @classmethod
    def of_poll(cls, vector: Vector, catalogue: tuple[str, ...]) -> Self:
        """Locate the hold-out counts. A site that sends none for a type hides nobody's."""
        cells = holdout_cells(catalogue)
        counted = (name for name in catalogue if vector[cells[name]].any())
        return cls({name: (cell,) for name, cell in cells.items()}, tuple(sorted(counted)))

    @classmethod
    def of_update(cls, vector: Vector, start: Model, quantiser: Quantiser) -> Self:
        """Locate each type's flag and head rows, in a vector from `encode_update`."""
        types, names = start.labels.types, wide_tensors(start, quantiser)
        sizes = (start.tensors[name].size for name in names)
        offsets = dict(zip(names, accumulate(sizes, initial=1 + len(types)), strict=False))

        def rows(tensor: str, type: str) -> slice:
            width = start.tensors[tensor][0].size
            first = offsets[tensor] + width * start.labels.begin(type)
            return slice(first, first + 2 * width)

        cells = {
            name: (slice(flag, flag + 1), rows(HEAD_WEIGHT, name), rows(HEAD_BIAS, name))
            for flag, name in enumerate(types, start=1)
        }
        return cls(cells, tuple(sorted(name for name in types if vector[cells[name][0]].any())))

    def only(self, types: Collection[str], vector: Vector) -> Vector:
        """Return a copy of `vector` with zeros for every other type."""
        kept = vector.copy()
        for name in self.cells.keys() - set(types):
            for cell in self.cells[name]:
                kept[cell] = 0
        return kept
