"""Recovers from the sites what the aggregator has lost, to an old backup or to a damaged disk.

Sites are not believed. Tickets and cards bear the aggregator's own signature, charters the steward's, and
weights must match their card.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

from finer.aggregator import metrics
from finer.aggregator.rollback import is_usable
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.runtime import logs
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.coordinator import rollback_card
from finer_core.federation.published import CARD_DOMAIN, ModelCard, ModelRef, decode_weights
from finer_core.records import Record, added_field
from finer_core.trust.charter import SignedCharter
from finer_core.trust.members import SIGNATURE_BYTES
from finer_core.trust.signatures import verify
from finer_core.weights.model import Model

_TICKET_DOMAIN = "round ticket"
_HEAD_ROOM_BYTES = 64 << 20

# Asks a site for a version's weights, of the size that it stated. None if they do not come.
Fetch = Callable[[str, int, int], bytes | None]


class _Ticket(Record):
    format: Literal[1] = 1
    round: int
    nonce: str  # tells this round from one that had its number before a restore
    model: int = added_field(0)  # the newest when the round opened
    tasks_paused: bool = added_field(False)


@dataclass
class _Offer:
    card: ModelCard
    holders: dict[str, int] = field(default_factory=dict)  # the size of each site's file


class Recovery:
    """Rebuilds the aggregator's lost state from what the sites report at one check-in.

    `ticket` is this round's, for the sites to keep. `found` says in words what was taken back, and what is
    lost.
    """

    def __init__(self, home: AggregatorDirectory, round: int) -> None:
        self._home = home
        self._registry = home.registry
        self._round = round
        state = {"model": home.registry.latest().ref.version, "tasks_paused": "tasks_paused" in home.flags}
        content = _Ticket.model_validate({"round": round, "nonce": secrets.token_hex(8), **state}).encode()
        self.ticket = home.identity.sign(_TICKET_DOMAIN, content) + content
        self.found: list[str] = []
        # Set if this round must give way to another, with a number above this one.
        self.last_round: int | None = None

    def recover(self, caches: Mapping[str, pb.Keepsakes], fetch: Fetch) -> None:
        """Take any newer charter, round number and cards, and missing weights, from the sites' caches.

        A newest model whose weights no site holds is rolled back, if enough sites answered. Raises FinerError
        if the aggregator cannot go on with what it has.
        """
        self._take_charter({(c.signed_charter, c.signed_annex) for c in caches.values() if c.signed_charter})
        offers = self._offers(caches)
        tickets = self._tickets({cache.ticket for cache in caches.values()} - {self.ticket})
        rounds = [*(offer.card.round for offer in offers.values()), *(ticket.round for ticket in tickets)]
        if (last := max(rounds, default=0)) >= self._round:
            self.last_round = last
            self._note("round", f"the sites have seen round {last}")
        taken = self._take_cards(
            offers.values(), max(tickets, key=attrgetter("model", "round"), default=None)
        )
        quorum = len(caches) >= self._home.identity.charter().charter.privacy.max_colluders + 2
        self._take_weights(offers, fetch, also=taken, may_withdraw=quorum)
        if quorum and "restored" in self._home.flags:
            self._home.flags.discard("restored")

    def _take_charter(self, offered: Iterable[tuple[bytes, bytes]]) -> None:
        for signed, annex in offered:
            held = self._home.identity.held_charter()
            try:
                newer = SignedCharter.parse(signed, annex, place="a site's charter")
                newer.check_follows(held)
                newer.charter.check_unexpired()
            except FinerError:
                continue
            if newer.digest == held.digest:
                self._home.accept_charter(signed, annex)  # the copy taken first may have lacked the annex
                continue
            path, version = self._home.uploads / "charter.txt", newer.charter.version
            path.write_bytes(newer.file_content)
            try:
                self._home.join(path, fingerprint=None)
            except FinerError:
                raise FinerError(
                    f"the sites hold version {version} of the charter, which certifies a key that this "
                    "folder lacks. Run `finer aggregator renew`, and have the steward grant the request."
                ) from None
            finally:
                path.unlink()
            self.last_round = self._round
            self._note("charter", f"took version {version} of the charter from the sites")

    def _tickets(self, tickets: Iterable[bytes]) -> list[_Ticket]:
        parts = ((ticket[:SIGNATURE_BYTES], ticket[SIGNATURE_BYTES:]) for ticket in tickets)
        return [
            _Ticket.decode(content, place="a site's ticket")
            for signature, content in parts
            if verify(self._home.identity.public_key, _TICKET_DOMAIN, content, signature)
        ]

    def _offers(self, caches: Mapping[str, pb.Keepsakes]) -> dict[ModelRef, _Offer]:
        federation = self._home.charter.federation
        offers: dict[ModelRef, _Offer] = {}
        for site, cache in caches.items():
            for held in cache.models:
                if verify(self._home.identity.public_key, CARD_DOMAIN, held.card, held.signature):
                    card = ModelCard.decode(held.card, place=f"a card that {site} holds")
                    if card.federation == federation:
                        offer = offers.setdefault(card.ref, _Offer(card))
                        # An earlier release holds the card without the fields that it cannot read.
                        offer.card = max(offer.card, card, key=lambda card: len(card.encode()))
                        offer.holders |= {site: held.weights_bytes} if held.weights_bytes else {}
        return offers

    def _take_cards(self, offers: Iterable[_Offer], ticket: _Ticket | None) -> list[ModelRef]:
        """Record the cards that are newer than the registry's, and return their models.

        This comes before any weights, so that whatever happens next, no version is used twice.
        """
        taken = []
        for offer in sorted(offers, key=lambda offer: (offer.card.ref.version, -len(offer.holders))):
            card, latest = offer.card, self._registry.latest()
            if card.ref.version <= latest.ref.version:
                continue
            if gap := range(latest.ref.version + 1, card.ref.version):
                names = f"model {gap[0]}" if len(gap) == 1 else f"models {gap[0]} to {gap[-1]}"
                self._lose(gap, f"no site still holds {names}, which came before model {card.ref.version}")
            # A ticket says whether tasks were paused after a rollback. Without one, only the operator can.
            pausing = any(
                ticket is None or ticket.tasks_paused or ticket.model <= last
                for _, last in set(card.withdrawn) - set(latest.withdrawn)
            )
            self._registry.recover_card(card, pausing_tasks=pausing)
            if card.task.teacher:
                self._registry.accept(card.task.teacher)
            taken.append(card.ref)
        return taken

    def _take_weights(
        self, offers: Mapping[ModelRef, _Offer], fetch: Fetch, *, also: list[ModelRef], may_withdraw: bool
    ) -> None:
        latest = self._registry.latest()
        needed = [ref for ref in (latest.ref, latest.task.teacher) if ref]
        missing = []
        for ref in dict.fromkeys([*needed, self._registry.accepted().ref, *also]):
            if self._registry.is_whole(ref):
                continue
            if self._fetch(ref, offers.get(ref), fetch):
                self._note("model", f"took back model {ref.version}")
            elif ref in needed:
                missing.append(ref)
            else:
                self._registry.unaccept(ref)  # the next task takes an earlier teacher
        if missing:
            name = f"model {missing[0].version}"
            if not may_withdraw or any(offers[ref].holders for ref in missing if ref in offers):
                raise FinerError(
                    f"{self._registry.weights_path(missing[0].version)}: is missing or damaged, and no site "
                    f"handed {name} back. The next round asks again; or copy it from a backup, or roll back."
                )
            self._withdraw(latest, offers, fetch, why=f"no site holds the weights of {name}")

    def _withdraw(
        self, latest: ModelCard, offers: Mapping[ModelRef, _Offer], fetch: Fetch, *, why: str
    ) -> None:
        """Roll back to the newest model whose weights can still be had."""
        for version in range(latest.ref.version - 1, -1, -1):
            if latest.withdraws(version) or not (card := self._registry.card(version)):
                continue
            for ref in (card.ref, card.task.teacher):
                if ref and not self._registry.is_whole(ref):
                    self._fetch(ref, offers.get(ref), fetch)
            if is_usable(self._registry, card):
                self._registry.publish(again := rollback_card(card, latest), self._registry.load(card.ref))
                self._lose([latest.ref.version], f"{why}, so model {again.ref.version} restores {version}")
                return
        raise FinerError(f"{why}, or of any before it. Restore the aggregator from a backup.")

    def _fetch(self, ref: ModelRef, offer: _Offer | None, fetch: Fetch) -> bool:
        card = self._registry.card(ref.version)
        if card is None or card.ref != ref:
            return False
        if ref.version == 0:
            model = self._home.first_model_again(ref)
        else:
            model = self._from_sites(card, offer.holders if offer else {}, fetch)
        if model:
            self._registry.restore_weights(card, model)
        return model is not None

    def _from_sites(self, card: ModelCard, holders: Mapping[str, int], fetch: Fetch) -> Model | None:
        paths = (self._registry.weights_path(kept.ref.version) for kept in self._registry.kept())
        sizes = [path.stat().st_size for path in paths]
        with suppress(FinerError):  # a base model stored in 16 bits doubles in size when it is trained in 32
            sizes.append(2 * (self._home.base_model().folder / "model.safetensors").stat().st_size)
        largest = max(sizes, default=0) + _HEAD_ROOM_BYTES
        for site, size in holders.items():
            if size <= largest and (data := fetch(site, card.ref.version, size)):
                with suppress(FinerError):
                    return decode_weights(card, data, place=site)
        return None

    def _note(self, kind: Literal["charter", "round", "model"], words: str) -> None:
        self.found.append(words)
        metrics.RECOVERIES.labels(kind).inc()
        logs.warning("taken back from the sites", round=self._round, kind=kind, detail=words)
        self._home.audit().append("taken_back", kind=kind, detail=words)

    def _lose(self, versions: range | list[int], words: str) -> None:
        self.found.append(words)
        metrics.LOST_MODELS.inc(len(versions))
        logs.warning("models lost", round=self._round, detail=words)
        self._home.audit().append("models_lost", first=versions[0], last=versions[-1], detail=words)
