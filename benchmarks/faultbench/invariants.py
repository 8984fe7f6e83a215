"""What must hold after every fault, checked from the members' folders alone."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from finer.aggregator.storage.directory import AggregatorDirectory
from finer.node.releases.gate import release_name
from finer.node.storage.directory import NodeDirectory
from finer.runtime.member import MemberDirectory
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard
from finer_core.trust.audit import AuditEntry, read_verified


class Witness:
    """Remembers what it has seen, since a restore makes a member forget."""

    def __init__(self, aggregator: Path, sites: Mapping[str, Path], *, private: Collection[str] = ()) -> None:
        self._aggregator, self._sites, self._private = aggregator, sites, private
        self._cards: dict[int, ModelCard] = {}
        self._verdicts: dict[str, dict[str, bool]] = {}  # by release and site
        self._lost: set[int] = set()
        self._charges: dict[str, set[bytes]] = {site: set() for site in sites}
        self._sent: dict[str, dict[str, tuple[int, int]]] = {site: {} for site in sites}  # round and model
        self._withholding, self._barred = private, dict[str, int]()
        self._broken: list[str] = []
        self.first_good = 0  # before it, a first model may be refused and trained on
        self.superseded: set[int] = set()  # versions that a restore could not bring back

    def watch_models(self) -> None:
        for card in _cards(AggregatorDirectory(self._aggregator)):
            if self._cards.setdefault(card.ref.version, card) != card:
                self._broken.append(f"models: version {card.ref.version} was published twice")
                self._cards[card.ref.version] = card

    def watch_site(self, site: str) -> None:
        for entry in _audit(NodeDirectory(self._sites[site])):
            if entry.event == "masked_vector_sent" and entry.fields["purpose"] == "update":
                self._sent[site][entry.nonce] = entry.fields["round"], entry.fields["model"]
            elif entry.event == "model_judged":
                self._verdicts.setdefault(entry.fields["release"], {})[site] = entry.fields["accepted"]

    def has_lost_charges(self, site: str) -> bool:
        """Call after a restore. If it has, the site must send no further update."""
        if lost := len(NodeDirectory(self._sites[site]).ledger.charges()) < len(self._sent[site]):
            self._private = [other for other in self._private if other != site]
            self._barred[site] = len(self._sent[site])
        return lost

    def refused(self) -> set[str]:
        """The releases that every site with a verdict in the poll refused."""
        voters = set(self._sites) - set(self._withholding)
        return {name for name, by in self._verdicts.items() if not any(by.get(site, True) for site in voters)}

    def violations(self, notes: Mapping[str, Collection[str]]) -> list[str]:
        """Call between rounds. `notes` holds the texts that each site was given."""
        try:
            self.watch_models()
            for site in self._sites:
                self.watch_site(site)
            found = [
                *self._broken,
                *self._models(),
                *self._rounds(),
                *self._examples(notes),
                *self._privacy(),
            ]
        except FinerError as error:
            return [f"records: {error}"]
        self._broken = []
        return found

    def _models(self) -> Iterator[str]:
        """Only a model that a later one was trained from may go missing, and only with a record of it."""
        home = AggregatorDirectory(self._aggregator)
        held = {card.ref.version: card for card in _cards(home)}
        latest = held[max(held)]
        lost = [entry.fields for entry in _audit(home) if entry.event == "models_lost"]
        refused = self.refused()
        self._lost |= {version for f in lost for version in range(f["first"], f["last"] + 1)}
        for _, last in latest.withdrawn:
            verdicts = (
                self._verdicts.get(release_name(card.ref), {}) if (card := self._cards.get(last)) else {}
            )
            if card and last not in self._lost and all(verdicts.values()):
                yield f"models: model {last} was withdrawn, though no site refused it and it was not lost"
        for version, card in self._cards.items():
            trained_from = release_name(card.parent) if card.parent and not card.restores else None
            if version > self.first_good and trained_from in refused:
                yield f"models: model {version} was trained from a model that the sites refused"
            if version not in held and not latest.withdraws(version):
                self.superseded.add(version)
                if version > latest.ref.version or not any(f["first"] <= version <= f["last"] for f in lost):
                    yield f"models: model {version} is gone, and nothing says so"
            if card.parent and (parent := self._cards.get(card.parent.version)) and parent.ref != card.parent:
                yield f"models: model {version} does not descend from model {card.parent.version}"
        for release in sorted(self._verdicts):
            number, digest = release.split("-")
            if (seen := self._cards.get(int(number))) and not seen.ref.digest.startswith(digest):
                yield f"models: a site judged {release}, and another model has its version"
        for ref in (latest.ref, latest.task.teacher):
            if ref and not home.registry.is_whole(ref):
                yield f"models: the weights of model {ref.version} are missing or damaged"

    def _rounds(self) -> Iterator[str]:
        trained = [card for _, card in sorted(self._cards.items()) if card.parent and not card.restores]
        for before, card in pairwise(trained):
            if card.round <= before.round:
                yield f"rounds: model {card.ref.version} comes from round {card.round}, which is not new"
        sent = Counter(update for updates in self._sent.values() for update in updates.values())
        for card in trained:
            if sent[card.round, card.ref.version - 1] < card.contributors:
                yield f"rounds: model {card.ref.version} holds updates that were not sent for it"
        for site, updates in self._sent.items():
            rounds = Counter(round for round, _ in updates.values())
            yield from (f"rounds: {site} sent {n} updates in round {r}" for r, n in rounds.items() if n > 1)

    def _examples(self, notes: Mapping[str, Collection[str]]) -> Iterator[str]:
        for site, texts in notes.items():
            store = NodeDirectory(self._sites[site]).examples
            if missing := set(texts) - {document.text for document in store.training() + store.holdout()}:
                yield f"examples: {site} lost {len(missing)}"

    def _privacy(self) -> Iterator[str]:
        for site in self._private:
            charges = {charge.id for charge in NodeDirectory(self._sites[site]).ledger.charges()}
            if missing := self._charges[site] - charges:
                yield f"privacy: {site} lost {len(missing)} charges"
            if len(charges) < len(self._sent[site]):
                yield f"privacy: {site} sent {len(self._sent[site])} updates, and paid for {len(charges)}"
            self._charges[site] |= charges
        for site, sent in self._barred.items():
            if len(self._sent[site]) > sent:
                yield f"privacy: {site} sent an update after it lost its ledger"


def _cards(home: AggregatorDirectory) -> list[ModelCard]:
    versions = range(home.registry.latest().ref.version + 1)
    return [card for version in versions if (card := home.registry.card(version))]


def _audit(home: MemberDirectory) -> list[AuditEntry]:
    path = home.folder / "audit.log"
    return [entry for entry, _ in read_verified(path, home.identity.public_key)] if path.exists() else []
