"""Published models: their references, cards, digests and stored weights."""

import hashlib
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save, save_file

from finer_core.errors import FinerError, StorageError
from finer_core.files import atomic_path
from finer_core.records import Record, added_field, canonical
from finer_core.text.labels import Labels
from finer_core.text.windows import WindowLayout
from finer_core.weights.model import Model

CARD_DOMAIN = "model card"

Cause = Literal["start", "types", "entropy", "examples"]


class ModelRef(Record):
    """A published model's version, and the `model_digest` of its content."""

    version: int = Field(ge=0)
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")


class Task(Record):
    """A stretch of rounds with one set of types and one teacher. Task 0 is the state before any round."""

    number: int = Field(ge=0)
    cause: Cause
    teacher: ModelRef | None = None


class ModelCard(Record):
    """The aggregator's signed record of a published model.

    A task, its head and its teacher exist only through their first card.

    A rollback's card `restores` an earlier model's weights, labels and task under a new version. `withdrawn`
    holds the first and last version of each stretch that rollbacks cut out of this model's descent. Later
    cards inherit it, so a site that missed the rollback's own card still learns of it.
    """

    format: Literal[1] = 1
    federation: str
    base: str
    ref: ModelRef
    parent: ModelRef | None
    round: int = Field(ge=0)
    task: Task
    task_rounds: int = Field(ge=0)
    types: tuple[str, ...]
    folded: tuple[str, ...]
    contributors: int = Field(ge=0)
    restores: ModelRef | None = None
    withdrawn: tuple[tuple[int, int], ...] = ()
    windows: WindowLayout = added_field("sentences")

    def withdraws(self, version: int) -> bool:
        """Return whether a rollback cut model `version` out of this model's descent."""
        return any(first <= version <= last for first, last in self.withdrawn)

    @property
    def trained_types(self) -> tuple[str, ...]:
        """The types that are not folded, in the head's order."""
        return tuple(name for name in self.types if name not in self.folded)


def model_digest(model: Model) -> str:
    """Return the hex SHA-256 of the label order, the folded types and every tensor as it lies in memory."""
    names = sorted(model.tensors)
    layout = [[name, model.tensors[name].dtype.str, model.tensors[name].shape] for name in names]
    digest = hashlib.sha256(canonical([model.labels.types, sorted(model.folded), layout]))
    for name in names:
        digest.update(np.ascontiguousarray(model.tensors[name]).data)
    return digest.hexdigest()


def encode_weights(model: Model) -> bytes:
    """Return the model's tensors as safetensors bytes. Its labels are in its card."""
    return bytes(save({name: np.ascontiguousarray(tensor) for name, tensor in model.tensors.items()}))


def write_weights(path: Path, model: Model) -> None:
    """Write the model's tensors atomically as safetensors, with no second copy of them in memory."""
    with atomic_path(path) as partial:
        try:
            save_file({name: np.ascontiguousarray(tensor) for name, tensor in model.tensors.items()}, partial)
        except SafetensorError as error:
            raise StorageError(f"{path}: cannot be written ({error}). Check the disk's free space.") from None


def decode_weights(card: ModelCard, data: bytes, *, place: object) -> Model:
    """Return the model that `card` describes, from safetensors bytes. Raises FinerError on a mismatch."""
    damaged = FinerError(
        f"{place}: not the weights that model {card.ref.version}'s card names: damaged, cut short or "
        "altered. At its next round, the aggregator takes a whole copy back from a site that has one."
    )
    try:
        # safetensors gives its tensors in a random order, which would reach the rounding of gradient norms.
        tensors = dict(sorted(load(data).items()))
        model = Model(Labels(card.types), tensors, frozenset(card.folded), card.windows)
    except (SafetensorError, KeyError, TypeError):
        raise damaged from None
    if model_digest(model) != card.ref.digest:
        raise damaged
    return model
