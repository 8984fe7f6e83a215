"""Which checks a node, an aggregator and a bare host get. None changes its folder."""

from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Literal

from finer.aggregator import backup_key
from finer.aggregator.settings import AggregatorSettings
from finer.doctor import credentials, host, libraries, route
from finer.doctor.findings import Finding, attempt, fail, from_error, ok, warn
from finer.node.admin.weaknesses import weaknesses
from finer.node.storage.directory import NodeDirectory
from finer.runtime.address import is_loopback, join_address, split_address
from finer.runtime.member import MemberDirectory, settings_file
from finer.runtime.settings import load_settings
from finer.runtime.weakness import Weakness
from finer_core.errors import FinerError
from finer_core.files import is_locked
from finer_core.inference.options import DeviceChoice

Subject = Literal["node", "aggregator", "host"]


def subject_of(folder: Path | None) -> Subject:
    """Return whose folder this is, or "host" for None. Raises FinerError if it is no member's."""
    if folder is None:
        return "host"
    if settings_file(folder, "site").exists():
        return "node"
    if settings_file(folder, "aggregator").exists():
        return "aggregator"
    raise FinerError(
        f"{folder}: has no node.toml or aggregator.toml. Check --dir, or leave it out to check the host."
    )


def run_checks(folder: Path | None, *, aggregator: str | None = None) -> Iterator[Finding]:
    """Yield the findings on a member's folder, or with None on the host alone.

    `aggregator` is an address to try from a host without a folder; a node's own is in its settings.
    """
    subject = subject_of(folder)
    yield from attempt("install", lambda: libraries.install(node=subject == "node"))
    yield from attempt("clock", host.clock)
    if folder is None:
        yield from attempt("runtime", lambda: libraries.runtimes({}))
        yield from attempt("disk", lambda: host.disk(Path.cwd()))
        if aggregator:
            yield route.connect(aggregator)
    else:
        yield from attempt("disk", lambda: host.writable(folder))
        yield from attempt("folder", lambda: (_node if subject == "node" else _aggregator)(folder))


def _node(folder: Path) -> Iterator[Finding]:
    home = NodeDirectory(folder)
    joined = yield from _member(home)
    try:
        settings, tagger = home.settings, home.tagger_settings
    except (FinerError, OSError) as error:
        yield from_error("settings", error)
        return
    yield ok("settings", f"{home.settings_file} is valid")
    yield from attempt("keys", lambda: credentials.sealing(home))
    yield from attempt("tagger", lambda: credentials.tagger(tagger))
    if tagger.rules or tagger.surrogate_key:
        yield from attempt("rules", lambda: credentials.site(tagger))
    if joined:
        yield from attempt("privacy", lambda: _warnings(weaknesses(home)))
    if joined and settings.base_model:  # otherwise the learner fetches it from the aggregator
        yield from attempt("base_model", lambda: _base_model(home, settings.base_model))
    by_precision: dict[str, DeviceChoice] = {"fp16": "cuda", "int8": "cpu"}
    tagging = by_precision.get(tagger.precision, "auto") if tagger.device == "auto" else tagger.device
    yield from attempt(
        "runtime", lambda: libraries.runtimes({"onnxruntime": tagging, "torch": settings.learner.device})
    )
    yield from attempt("disk", lambda: _node_disks(home))
    if not is_locked(home.lock):
        listening = {
            "learner.metrics_listen": settings.learner.metrics_listen,
            "tagger.listen": tagger.listen,
            "tagger.http_listen": tagger.http_listen,
        }
        yield from host.ports(listening | {"tagger.metrics_listen": tagger.metrics_listen})
    yield (reached := route.connect(settings.aggregator, proxy=settings.proxy))
    if joined and reached.status == "ok":
        yield from attempt(
            "route", lambda: route.call(home.identity, settings.aggregator, proxy=settings.proxy)
        )


def _node_disks(home: NodeDirectory) -> Iterator[Finding]:
    """Check that there is room for a round's model and release, each as large as the largest so far."""
    store = home.releases
    model = max(_sizes(home.models.glob("*")), default=0)
    release = max((sum(_sizes(each.folder.iterdir())) for each in store.releases()), default=0)
    if store.folder.exists() and store.folder.stat().st_dev != home.folder.stat().st_dev:
        yield from host.disk(home.folder, round_bytes=model)
        yield from host.writable(store.folder)
        yield from host.disk(store.folder, round_bytes=release)
    else:
        yield from host.disk(home.folder, round_bytes=model + release)


def _aggregator(folder: Path) -> Iterator[Finding]:
    member = MemberDirectory(folder, "aggregator")
    joined = yield from _member(member)
    sites = len(member.charter.sites) if joined else 0
    # Every site's upload may wait on the disk at once, beside the masked total and the new model.
    needed = (sites + 2) * max(_sizes(folder.glob("models/*")), default=0)
    yield from attempt("disk", lambda: host.disk(folder, round_bytes=needed))
    try:
        settings = load_settings(AggregatorSettings, member.settings_file)
    except (FinerError, OSError) as error:
        yield from_error("settings", error)
        return
    yield ok("settings", f"{member.settings_file} is valid")
    if joined:
        yield from attempt("privacy", lambda: _warnings(backup_key.weaknesses(member)))
        yield from attempt("base_model", lambda: _base_model(member, settings.base_model))
    listen, port = split_address(settings.listen)
    if is_loopback(listen) and not all(map(is_loopback, member.identity.request.hosts)):
        remedy = f'Set listen to "0.0.0.0:{port}", unless something on this host forwards to it.'
        yield warn("route", f"listen is {settings.listen}, which no other host can reach", remedy)
    if is_locked(folder / ".aggregator.lock"):
        yield route.connect(join_address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen, listen), port))
    else:
        yield from host.ports({"listen": settings.listen, "metrics_listen": settings.metrics_listen})


def _base_model(home: MemberDirectory, folder: Path | None) -> Iterator[Finding]:
    """Open the base model as the aggregator does, so one that is only on the hub is downloaded and cached."""
    charter = home.charter
    if folder is None and charter.encoder.name.startswith("/") and not Path(charter.encoder.name).is_dir():
        remedy = f"Copy it to this host, and name the copy as base_model in {home.settings_file}."
        yield fail(
            "base_model", f"it is the steward's folder {charter.encoder.name}, which is not here", remedy
        )
        return
    yield ok("base_model", f"{home.open_base_model(folder).folder} is the one that the charter pins")


def _member(home: MemberDirectory) -> Generator[Finding, None, bool]:
    """Check a member's keys, charter and certificate, and return whether it has a charter to go by."""
    yield from attempt("keys", lambda: credentials.keys(home.identity))
    try:
        identity = home.identity
    except (FinerError, OSError):
        return False  # reported with the keys
    if not identity.joined:
        remedy = (
            f"Send {identity.request_file} to the steward; its fingerprint is "
            f"{identity.request.fingerprint}. Then run `join` with the welcome file."
        )
        yield fail("charter", f"{identity.name} has not joined a federation", remedy)
        return False
    try:
        yield from credentials.charter(identity)
    except (FinerError, OSError) as error:
        yield from_error("charter", error)
        return False
    yield from attempt("certificate", lambda: credentials.certificate(identity))
    return True


def _warnings(found: Iterable[Weakness]) -> list[Finding]:
    return [warn("privacy", *weakness) for weakness in found]


def _sizes(paths: Iterable[Path]) -> list[int]:
    return [path.stat().st_size for path in paths]
