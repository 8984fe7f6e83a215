"""Global models as a site gets them: downloaded, and trusted only once they match a signed card."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from finer.node.errors import Declined
from finer.node.remote.client import AggregatorError, AggregatorUnreachable, Downloads
from finer.node.remote.downloads import WrongDownload, download
from finer.node.remote.recovery_cache import RecoveryCache
from finer.node.storage.directory import NodeDirectory
from finer.runtime import logs
from finer_core.errors import FinerError
from finer_core.federation.change import apply_change
from finer_core.federation.published import CARD_DOMAIN, ModelCard, ModelRef, decode_weights, write_weights
from finer_core.files import atomic_path, is_resumable, remove_partials, write_atomic
from finer_core.trust.signatures import verify
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import Model, check_tensors

_HEAD_ROOM_BYTES = 64 << 20


class ModelCache:
    """Fetches and verifies published models, and keeps copies of their weights in the node's folder."""

    def __init__(self, home: NodeDirectory, base: BaseCheckpoint, client: Callable[[], Downloads]) -> None:
        self._home = home
        self._base = base
        self._client = client
        self._spares = home.models / "served"
        self._refused: tuple[int, str] | None = None
        # A base model stored in 16 bits doubles in size when it is trained in 32.
        self._max_bytes = 2 * (base.folder / "model.safetensors").stat().st_size + _HEAD_ROOM_BYTES

    def card(self, version: int) -> ModelCard:
        """Fetch a model's card and keep it.

        Raises Declined unless its signature and contents fit the charter.
        """
        charter = self._home.identity.charter().charter
        signed = self._client().card(version)
        if not charter.aggregator or not verify(
            charter.aggregator.signing_key, CARD_DOMAIN, signed.card, signed.signature
        ):
            raise self._refuse(version, "is not signed by the charter's aggregator")
        card = ModelCard.decode(signed.card, place=f"the card of model {version}")
        if (card.federation, card.base, card.ref.version) != (
            charter.federation,
            charter.encoder.digest,
            version,
        ):
            raise self._refuse(version, "names another federation, base model or version")
        RecoveryCache(self._home).keep_card(version, signed)
        return card

    def card_of(self, ref: ModelRef) -> ModelCard:
        """Fetch the card of exactly this model. Raises Declined if that version has another digest."""
        if (card := self.card(ref.version)).ref != ref:
            raise self._refuse(ref.version, "is not the one that the plan names")
        return card

    def held(self, card: ModelCard) -> Model | None:
        """Return a card's model if the site's own copy is whole. It never calls the aggregator."""
        return _read(card, self._path(card.ref))

    def load(self, card: ModelCard) -> Model:
        """Return a card's model: from the site's own copy if that is whole, else from the aggregator."""
        if model := self.held(card):
            return model
        if model := self._from_parent(card):
            write_weights(self._path(card.ref), model)
        else:
            model, data = self._download(card)
            write_atomic(self._path(card.ref), data)
        return model

    def recover(self, card: ModelCard) -> Model:
        """Return a card's model, to build a damaged release again.

        It leaves what `load` will download unchanged.
        """
        return _read(card, self._spare(card.ref)) or self.held(card) or self._download(card)[0]

    def keep_spares(self, refs: Collection[ModelRef]) -> None:
        """Keep spare copies of these models for `recover`, and delete any other spares.

        They are out of `load`'s reach, or a plan that names an old model could find out what this site
        serves.
        """
        for path in set(self._spares.glob("*")) - set(map(self._spare, refs)):
            path.unlink()
        for ref in refs:
            if self._path(ref).exists() and not self._spare(ref).exists():
                with atomic_path(self._spare(ref)) as partial:
                    shutil.copyfile(self._path(ref), partial)

    def keep_only(self, refs: Collection[ModelRef | None]) -> None:
        """Delete the cached weights of all other models. Spares stay."""
        for path in set(self._home.models.glob("*.safetensors")) - {self._path(ref) for ref in refs if ref}:
            path.unlink()
        remove_partials(self._home.models)

    def _from_parent(self, card: ModelCard) -> Model | None:
        """Build a card's model from its parent and its change, or return None if it must be fetched whole.

        A spare is never the parent, or the request would show what this site serves.
        """
        if not card.parent or not (parent := self._path(card.parent)).exists():
            return None
        if is_resumable(self._home.models, card.ref.digest):  # which another download would delete
            return None

        def fetch(path: Path) -> None:
            self._client().change(card.ref.version, path, max_bytes=self._max_bytes)

        def take(path: Path) -> Model:
            change = path.read_bytes() if path.exists() else b""
            model = apply_change(card, change, parent=parent.read_bytes())
            check_tensors(self._base, model)
            return model

        try:
            return download(self._home.models, f"{card.ref.digest}.change", fetch=fetch, take=take)
        except AggregatorUnreachable:
            raise
        except AggregatorError:  # it keeps no change to this model, or is too old to have any
            return None
        except WrongDownload as error:
            logs.failure("a change is unusable, so the whole model is fetched", error, model=card.ref.version)
            return None

    def _download(self, card: ModelCard) -> tuple[Model, bytes]:
        def fetch(path: Path) -> None:
            self._client().weights(card.ref.version, path, max_bytes=self._max_bytes)

        def take(path: Path) -> tuple[Model, bytes]:
            data = path.read_bytes() if path.exists() else b""
            model = decode_weights(card, data, place="the aggregator's download")
            check_tensors(self._base, model)
            return model, data

        try:
            return download(self._home.models, card.ref.digest, fetch=fetch, take=take)
        except WrongDownload as error:
            raise self._refuse(card.ref.version, f"comes with unusable weights ({error})") from None

    def _spare(self, ref: ModelRef) -> Path:
        return self._spares / f"{ref.digest}.safetensors"

    def _path(self, ref: ModelRef) -> Path:
        return self._home.models / f"{ref.version}.safetensors"

    def _refuse(self, version: int, problem: str) -> FinerError:
        if self._refused != (version, problem):  # the learner tries again several times a minute
            self._home.audit().append("model_refused", version=version, problem=problem)
            self._refused = (version, problem)
        return Declined("bad_model", f"the card of model {version} {problem}. Tell the steward.")


def _read(card: ModelCard, path: Path) -> Model | None:
    with suppress(FileNotFoundError, FinerError):
        return decode_weights(card, path.read_bytes(), place=path)
    return None
