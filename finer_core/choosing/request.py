"""What a user asks of a choice of notes."""

from dataclasses import dataclass
from typing import Literal

Strategy = Literal["doubt", "random"]


@dataclass(frozen=True, slots=True)
class Request:
    """Asks for `count` notes for `types`, out of a random `sample` of that many, which `seed` draws."""

    count: int = 20
    types: tuple[str, ...] = ()
    by: Strategy = "doubt"
    sample: int = 2000
    seed: int = 0
