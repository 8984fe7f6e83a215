"""The faults. Each is a generator: it strikes, yields while the fault lasts, and then removes it."""

import os
import random
import shutil
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, cycle
from pathlib import Path

from benchmarks.faultbench.lab import PRIVATE, SITES, Lab
from benchmarks.faultbench.members import AGGREGATOR
from benchmarks.faultbench.tripwire import STEPS

Strike = Generator[None, None, None]

_COPIES = ("backup", "snapshot")  # of the aggregator's folder
_NIGHTS = 5


@dataclass(frozen=True)
class Fault:
    number: int
    kind: str
    variant: str
    step: str
    site: str
    delay: float  # seconds after the step has begun; 0 strikes just before it
    lasting: bool  # until the round has ended or a deadline has passed, rather than for a second
    other: "Fault | None" = None  # one that strikes at the same moment

    @property
    def members(self) -> set[str]:
        """Those whose folder or processes it takes, and a second fault must leave alone."""
        if self.kind == "charter_change":
            return {AGGREGATOR, self.site}
        return {
            AGGREGATOR if AGGREGATOR in self.kind + self.variant or self.variant in _COPIES else self.site
        }


def _kill(lab: Lab, fault: Fault) -> Strike:
    part = fault.kind.removeprefix("kill_")
    if part == "tagger":
        lab.excused.add(fault.site)
    lab.kill(name := part if part == AGGREGATOR else f"{fault.site}.{part}")
    yield
    lab.down.remove(name)


def _bad_link(lab: Lab, fault: Fault) -> Strike:
    relays = list(lab.relays.values()) if fault.variant.endswith("all") else [lab.relays[fault.site]]
    for relay in relays:
        relay.set("slow" if fault.kind == "slow_link" else "silent" if "silent" in fault.variant else "reset")
    yield
    for relay in relays:
        relay.set("open")


def _stuck_site(lab: Lab, fault: Fault) -> Strike:
    pid = lab.processes[f"{fault.site}.learner"].pid
    assert pid
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _full_disk(lab: Lab, fault: Fault) -> Strike:
    folder = lab.folder / (AGGREGATOR if fault.variant == AGGREGATOR else fault.site)
    if not folder.is_mount():
        raise RuntimeError(f"{folder} is not a small disk of its own, and will not be filled")
    # A little room lets small writes through, so that a large one is the first to fail.
    room = lab.rng.choice([0, 0, 40_000, 80_000, 160_000])
    with (folder / "ballast").open("wb", buffering=0) as ballast:
        with suppress(OSError):
            while ballast.write(bytes(1 << 16)):
                pass
        ballast.truncate(ballast.tell() - room)
    yield
    (folder / "ballast").unlink()


def _damaged_model(lab: Lab, fault: Fault) -> Strike:
    how, _, where = fault.variant.partition(" ")
    if where == "release":
        release = lab.members.node(fault.site).releases.current()
        path = max(release.folder.iterdir() if release else (), key=lambda path: path.stat().st_size)
    else:
        folder = lab.folder / (AGGREGATOR if where == AGGREGATOR else fault.site) / "models"
        path = max(folder.glob("[0-9]*.safetensors"), key=lambda path: int(path.stem))
    whole = path.read_bytes()
    at = lab.rng.randrange(len(whole) // 2, len(whole))
    path.write_bytes(
        whole[:at] if how == "truncated" else whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    )
    yield


def _restore(lab: Lab, fault: Fault) -> Strike:
    name = AGGREGATOR if fault.variant in _COPIES else PRIVATE if "private" in fault.variant else fault.site
    parts = [name] if name == AGGREGATOR else [f"{name}.learner", f"{name}.tagger"]
    lab.excused |= {name} & set(SITES)
    lab.kill(*parts)
    if name != AGGREGATOR:
        lab.witness.watch_site(name)
        lab.members.notes[name] = list(lab.backed_up[name])
    if fault.variant == "private notes":  # its ledger outlives them
        (lab.folder / name / "examples.sqlite").write_bytes(b"damaged")
        lab.members.command(name, "restore", _backup(lab, name), "--replace")
    else:
        lab.empty(name)
        if fault.variant == "snapshot":
            shutil.copytree(lab.folder / "backups" / "snapshot", lab.folder / name, dirs_exist_ok=True)
        else:
            lab.members.command(name, "restore", _backup(lab, name))
        if name == PRIVATE:
            lab.held_back = lab.witness.has_lost_charges(name)
    yield
    lab.down -= set(parts)


def _harmful_update(lab: Lab, fault: Fault) -> Strike:
    orders = lab.orders[fault.site]
    orders.give("harm", fault.variant)
    yield
    for _ in range(_NIGHTS - 1 if fault.variant == "blind for nights" else 0):
        lab.wait("a round to end", lab.is_idle)
        lab.run_round()
    orders.give("harm", "")


def _slow_site(lab: Lab, fault: Fault) -> Strike:
    orders, what = lab.orders[fault.site], fault.variant.split()[0]
    orders.give(what, lab.deadline + 1)
    yield
    if "nights" in fault.variant:  # with one more site out, each of those rounds fails
        lab.members.command(PRIVATE, "pause")
        for _ in range(_NIGHTS):
            lab.wait("a round to end", lab.is_idle)
            lab.run_round()
        lab.members.command(PRIVATE, "pause", "--off")
    orders.give(what, "")


def _clock_jump(lab: Lab, fault: Fault) -> Strike:
    way, _, where = fault.variant.partition(" ")
    orders = lab.orders[AGGREGATOR if where == AGGREGATOR else fault.site]
    orders.give("jump", 90 * 86_400 * (1 if way == "ahead" else -1))
    yield
    lab.wait_for(lambda: False, seconds=1)
    orders.give("jump", 0)
    lab.wait_for(lambda: False, seconds=1)


def _charter_change(lab: Lab, fault: Fault) -> Strike:
    members = lab.members
    if fault.variant == "certificate":
        members.command(fault.site, "renew")
        members.steward("renew", members.request(fault.site))
        members.command(fault.site, "join", members.charter)
        back_up(lab, fault.site)  # the earlier one lacks the new key
    elif fault.variant == "revoke":
        members.steward("revoke", fault.site)
    else:
        members.steward(*(["types", f"TYPE{fault.number}"] if fault.variant == "type" else ["renew"]))
    members.command(AGGREGATOR, "charter", members.charter)
    yield
    if fault.variant == "revoke":
        members.steward("admit", members.request(fault.site))
        members.command(AGGREGATOR, "charter", members.charter)


_DAMAGE = [f"{how} {where}" for how in ("truncated", "altered") for where in (AGGREGATOR, "site", "release")]

KINDS: dict[str, tuple[Callable[[Lab, Fault], Strike], list[str]]] = {
    "kill_aggregator": (_kill, [""]),
    "kill_learner": (_kill, [""]),
    "kill_tagger": (_kill, [""]),
    "cut_link": (_bad_link, ["reset", "silent", "reset all", "silent all"]),
    "slow_link": (_bad_link, ["one", "all"]),
    "stuck_site": (_stuck_site, [""]),
    "full_disk": (_full_disk, [AGGREGATOR, "site"]),
    "damaged_model": (_damaged_model, _DAMAGE),
    "restore": (_restore, [*_COPIES, "site", "private notes", "private folder"]),
    "charter_change": (_charter_change, ["renew", "type", "certificate", "revoke"]),
    "harmful_update": (_harmful_update, ["noise", "blind", "lost type", "unbounded", "blind for nights"]),
    "slow_site": (_slow_site, ["training", "upload", "upload for nights"]),
    "clock_jump": (_clock_jump, [f"{way} {at}" for way in ("ahead", "back") for at in (AGGREGATOR, "site")]),
}
# Of each 100 faults: a kill of each kind of process at each of the 16 steps, and 52 others.
_SHARES = dict(zip(KINDS, (16, 16, 16, 4, 2, 2, 6, 6, 7, 4, 12, 3, 6), strict=True))
_IN_TRAINING = ("harmful_update", "slow_site")  # the private site trains by another path
_PAIRED = 0.45  # the chance that a second fault is drawn


def plan(seed: int, kinds: list[str]) -> Iterator[Fault]:
    """Without end. Each kind comes once before any comes twice, and goes through its steps and variants."""
    rng, numbers = random.Random(seed), count(1)

    def shuffled(values: Sequence[str]) -> Iterator[str]:
        return cycle(rng.sample(values, len(values)))

    def decks(kind: str) -> list[Iterator[str]]:
        steps = STEPS[: STEPS.index("update.prepare") + 1] if kind in _IN_TRAINING else STEPS
        sites = [site for site in SITES if site != PRIVATE or kind not in (*_IN_TRAINING, "restore")]
        return [shuffled(KINDS[kind][1]), shuffled(steps), shuffled(sites)]

    def draw(number: int, kind: str, deck: list[Iterator[str]]) -> Fault:
        variant, step, site = map(next, deck)
        delay = round(rng.choice([0, rng.uniform(0, 0.03), rng.uniform(0, 0.3)]), 3)
        lasting = kind in ("stuck_site", "slow_link", *_IN_TRAINING) or rng.random() < 0.3
        site = PRIVATE if "private" in variant else site
        return Fault(number, kind, variant, step, site, 0 if kind in _IN_TRAINING else delay, lasting)

    def paired(fault: Fault) -> Fault:
        other = draw(fault.number, kind := rng.choice(kinds), decks(kind))
        alone = not fault.members.isdisjoint(other.members) or "nights" in fault.variant + other.variant
        return fault if alone else replace(fault, other=replace(other, step=fault.step))

    dealt = {kind: decks(kind) for kind in kinds}
    while True:
        rest = [kind for kind in kinds for _ in range(_SHARES[kind] - 1)]
        for kind in rng.sample(kinds, len(kinds)):
            yield draw(next(numbers), kind, dealt[kind])
        for kind in rng.sample(rest, len(rest)):
            fault = draw(next(numbers), kind, dealt[kind])
            yield paired(fault) if rng.random() < _PAIRED else fault


def back_up(lab: Lab, name: str) -> None:
    _backup(lab, name).unlink(missing_ok=True)
    lab.members.command(name, "backup", _backup(lab, name))
    lab.backed_up[name] = list(lab.members.notes.get(name, ()))


def snapshot(lab: Lab) -> None:
    """The aggregator's folder as it lies, as a virtual machine's snapshot has it. Call while it is held."""
    shutil.rmtree(target := lab.folder / "backups" / "snapshot", ignore_errors=True)
    shutil.copytree(lab.folder / AGGREGATOR, target, ignore=shutil.ignore_patterns("*-shm"))


def _backup(lab: Lab, name: str) -> Path:
    return lab.folder / "backups" / f"{name}.tar"
