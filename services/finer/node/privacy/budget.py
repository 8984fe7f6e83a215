"""A site under differential privacy: which units may train, at what noise, and what they have spent."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from finer.node.settings import DpPolicy, NodeSettings
from finer.node.storage.directory import NodeDirectory
from finer.node.storage.example_codec import NoteKeys
from finer.runtime.settings import load_settings
from finer_core.privacy.accounting import allowance, epsilon_spent, units_needed
from finer_core.privacy.attestation import Charge, histories
from finer_core.privacy.config import DpConfig, stricter
from finer_core.text.spans import Document

NO_BUDGET = "no note here can train under differential privacy. `finer node status` says why."


def dp_config(home: NodeDirectory) -> DpConfig | None:
    """Return the stricter of the charter's and the site's budgets, with the site's recipe.

    None means no differential privacy. It is read anew each time, so switching it on needs no restart.
    """
    own = _dp_policy(home)
    budget = stricter(home.charter.privacy.dp, own.budget)
    if budget is None:
        return None
    # A patient's notes could otherwise be forgotten, and added again as documents with a whole budget.
    if any(charge.unit == "patient" for charge in home.ledger.charges()):
        budget = budget.model_copy(update={"unit": "patient"})
    return DpConfig(budget, own)


def dp_lapsed(home: NodeDirectory) -> bool:
    """Return whether this site has had a budget and has none now, without its operator having said so."""
    return bool(home.ledger.charges()) and not dp_config(home) and not _dp_policy(home).abandon


def _dp_policy(home: NodeDirectory) -> DpPolicy:
    return load_settings(NodeSettings, home.settings_file).policy.dp


@dataclass(frozen=True)
class PendingCharge:
    """What a prepared update will cost, and whom."""

    number: int
    charge: Charge
    units: tuple[bytes, ...] = field(repr=False)


@dataclass(frozen=True)
class BudgetStatus:
    """How much of the privacy budget is spent, and which notes cannot train.

    `epsilon` is the most that any unit has spent. `rounds_left` counts live units by rounds to go, and
    `units_needed` is about how many it takes to teach anything.
    """

    epsilon: float
    rounds: int
    noise: float
    rounds_left: dict[int, int]
    spent_units: int
    without_patient: int
    without_covers: int
    units_needed: int


class BudgetTracker:
    """Works out which notes may train and at what cost, from the ledger and the store at one moment.

    Whether a note may train depends on that note's unit alone.
    """

    def __init__(self, home: NodeDirectory, dp: DpConfig, *, upto: int | None = None) -> None:
        self._budget, self._recipe, self._examples = dp.budget, dp.recipe, home.examples
        self._histories, self._groups = histories(home.ledger.charges()), home.ledger.groups()
        self._notes = self._examples.training_keys(upto=upto)
        self._next = allowance(self._histories, budget=dp.budget, recipe=dp.recipe)

    def can_train(self) -> bool:
        """Return whether any note with declared coverage has budget left."""
        return any(declared and self._is_live(keys) for keys, declared in self._notes.items())

    def cost(self, documents: Sequence[Document]) -> tuple[PendingCharge, list[list[Document]]]:
        """Return the next round's cost, and those of `documents` that may be in it, by unit."""
        units: dict[bytes, list[Document]] = defaultdict(list)
        for document in documents:
            keys = self._examples.keys(document)
            if self._notes.get(keys) and self._is_live(keys) and (unit := self._unit(keys)):
                units[unit].append(document)
        charge = Charge(
            id=secrets.token_bytes(8),
            oldest=self._next.oldest,
            unit=self._budget.unit,
            **vars(self._next.mechanism),
        )
        return PendingCharge(len(self._histories) + 1, charge, tuple(units)), list(units.values())

    def status(self) -> BudgetStatus:
        """Sum up the epsilon spent and the rounds left, over all units."""
        usable = {
            keys: unit for keys, declared in self._notes.items() if declared and (unit := self._unit(keys))
        }
        live = {unit for keys, unit in usable.items() if self._is_live(keys)}
        rounds_left: Counter[int] = Counter()
        for unit in live:
            used = len(self._histories[self._groups[unit] - 1]) if unit in self._groups else 0
            rounds_left[self._recipe.rounds - used] += 1
        paid = {self._histories[group - 1] for group in set(self._groups.values())}
        return BudgetStatus(
            epsilon=max((epsilon_spent(history, delta=self._budget.delta) for history in paid), default=0.0),
            rounds=len(self._histories),
            noise=self._next.mechanism.noise,
            rounds_left=dict(sorted(rounds_left.items(), reverse=True)),
            spent_units=len(set(usable.values()) - live),
            without_patient=sum(self._unit(keys) is None for keys in self._notes),
            without_covers=sum(not declared for declared in self._notes.values()),
            units_needed=units_needed(self._next.mechanism, rounds=self._recipe.rounds),
        )

    def _unit(self, keys: NoteKeys) -> bytes | None:
        return keys.patient if self._budget.unit == "patient" else keys.content

    def _is_live(self, keys: NoteKeys) -> bool:
        unit = self._unit(keys)
        # The two kinds of unit have separate accounts, so a note that has paid into one cannot use the other.
        other = keys.content if self._budget.unit == "patient" else keys.patient
        if unit is None or other in self._groups:
            return False
        return self._groups.get(unit, self._next.oldest) >= self._next.oldest
