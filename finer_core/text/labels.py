"""The order of a head's rows: O, then B and I for each type in the order the types were added."""

from collections.abc import Iterable
from dataclasses import dataclass

OUTSIDE = 0


@dataclass(frozen=True, slots=True)
class Labels:
    """The BIO labels of a head with these `types`. Its length is the number of rows."""

    types: tuple[str, ...]

    def __len__(self) -> int:
        return 1 + 2 * len(self.types)

    @property
    def names(self) -> tuple[str, ...]:
        """Each row's tag, such as O, B-DRUG and I-DRUG."""
        return ("O", *(f"{prefix}-{name}" for name in self.types for prefix in "BI"))

    def begin(self, name: str) -> int:
        """Return the row of B-`name`; I-`name` is the next one."""
        return 1 + 2 * self.types.index(name)

    def rows(self, types: Iterable[str]) -> list[int]:
        """Return the B and I rows, in order, of those of `types` that this head has."""
        wanted = set(types)
        return [
            1 + 2 * n + inside for n, name in enumerate(self.types) if name in wanted for inside in (0, 1)
        ]
