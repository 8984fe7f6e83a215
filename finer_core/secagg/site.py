"""A site's side of one secure sum."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from finer_core.secagg import messages
from finer_core.secagg.errors import ProtocolViolation, Reason
from finer_core.secagg.masks import MaskedInput, Vector
from finer_core.secagg.parameters import SumParameters
from finer_core.secagg.site_states import Advertised, Confirmed, Dealt, Masked, Revealed
from finer_core.trust.signatures import Signer

_State = TypeVar("_State")


class SiteSum:
    """Answers the aggregator in one attempt at a sum. Call the five steps in order.

    Repeating a step with the same request gives the same reply. Any other request, or any broken rule, raises
    `ProtocolViolation`; the secrets are then let go, and every later call raises too. The caller must make at
    most one `SiteSum` for an attempt id, across restarts as well.

    `types` are those that the site's vector speaks of. They are declared only under a type floor.
    """

    def __init__(
        self, parameters: SumParameters, name: str, signer: Signer, types: tuple[str, ...] = ()
    ) -> None:
        self.parameters = parameters
        self._signer = signer
        self._states: list[object] = [Advertised(parameters, name, signer, types)]
        self._requests: dict[type, object] = {}
        self._refused: tuple[Reason, str, str | None] | None = None

    def advertise(self) -> messages.Advertisement:
        """Return this attempt's signed public keys and seed commitment (step 1)."""
        with self._guard():
            return self._state(Advertised).reply

    def deal(self, key_list: messages.KeyList) -> messages.DealtShares:
        """Check the key list, and return encrypted shares for every site in it (step 2)."""
        with self._guard():
            if self._is_new(key_list):
                self._states.append(self._state(Advertised).deal(key_list))
            return self._state(Dealt).reply

    def summed_types(self) -> frozenset[str]:
        """Return the types that the key list has enough annotators of, once `deal` has checked it."""
        with self._guard():
            return self._state(Dealt).roster.summed_types

    def mask(self, delivery: messages.ShareDelivery, vector: Vector) -> MaskedInput:
        """Mask a copy of `vector`, which the caller is then free to change or drop (step 3)."""
        with self._guard():
            is_new = self._is_new(delivery)
            masked = self._state(Dealt).mask(delivery, vector)
            if is_new:
                self._states.append(masked)
            elif not np.array_equal(masked.reply.words, self._state(Masked).reply.words):
                raise ProtocolViolation(
                    Reason.CHANGED_MESSAGE, "a second input under the same masks would expose both"
                )
            return self._state(Masked).reply

    def confirm(self, survivors: messages.SurvivorSet) -> messages.Confirmation:
        """Check the survivor set, which must include this site, and sign it (step 4)."""
        with self._guard():
            if self._is_new(survivors):
                self._states.append(self._state(Masked).confirm(survivors, self._signer))
            return self._state(Confirmed).reply

    def unmask(self, request: messages.UnmaskRequest) -> messages.RevealedShares:
        """Check the confirmations, and reveal one of the two shares from each dealer (step 5)."""
        with self._guard():
            if self._is_new(request):
                self._states.append(self._state(Confirmed).unmask(request))
            return self._state(Revealed).reply

    def _state(self, kind: type[_State]) -> _State:
        for state in self._states:
            if isinstance(state, kind):
                return state
        raise ProtocolViolation(Reason.OUT_OF_ORDER, "a step was asked for before the one that precedes it")

    def _is_new(self, request: object) -> bool:
        kind = type(request)
        if kind not in self._requests:
            self._requests[kind] = request
            return True
        if self._requests[kind] != request:
            raise ProtocolViolation(
                Reason.CHANGED_MESSAGE, f"the aggregator sent a second, different {kind.__name__}"
            )
        return False

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._refused:
            raise ProtocolViolation(*self._refused)
        try:
            yield
        except BaseException as error:
            self._states.clear()
            if isinstance(error, ProtocolViolation):
                self._refused = (error.reason, error.detail, error.site)
            else:
                self._refused = (Reason.ABORTED, "an earlier step failed on this site", None)
            raise
