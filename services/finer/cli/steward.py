"""`finer steward`: the charter and the certificates."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli import public_start
from finer.cli.membership import AllowSimilar, StewardDir, next_install
from finer.cli.options import DEFAULT_ENCODER, Encoding, LabelMap
from finer.cli.output import say
from finer.cli.steward_types import types_command
from finer.runtime.terminal import table, type_label
from finer_core.errors import FinerError
from finer_core.privacy.config import Budget, Unit
from finer_core.records import refusing

if TYPE_CHECKING:
    from finer_core.trust.charter import Charter, SignedCharter
    from finer_core.trust.members import Request
    from finer_core.trust.steward import Steward

app = typer.Typer(no_args_is_help=True, help="Sign the charter: who is in the federation, and on what terms.")
app.add_typer(public_start.app)

Epsilon = Annotated[
    float | None, typer.Option(help="Require differential privacy at every site, with this total epsilon.")
]
Delta = Annotated[float | None, typer.Option(help="The privacy budget's delta; at first 1e-6.")]
DpUnit = Annotated[Unit | None, typer.Option(help="What the budget protects; at first the patient.")]
SitesPerType = Annotated[
    int | None,
    typer.Option(
        min=1, help="Sites that must annotate a type before it is learned; at first max-colluders + 2."
    ),
]
EnforceTypeFloor = Annotated[
    bool,
    typer.Option(
        "--enforce-type-floor",
        help="Have sites hold every sum to that number. It shows the aggregator and all sites which types "
        "each site annotates, and members on release 0.1.0 cannot read the charter.",
    ),
]


@app.command()
def init(
    folder: StewardDir,
    name: Annotated[str, typer.Option(help="The federation's name.")],
    types: Annotated[list[str], typer.Option("--type", help="An entity type; repeat for each.")],
    encoder: Annotated[
        str, typer.Option(help="The base model that every site must load: a hub name or a folder.")
    ] = DEFAULT_ENCODER,
    max_colluders: Annotated[
        int, typer.Option(min=0, help="Sites that may side with the aggregator without exposing another.")
    ] = 1,
    min_sites_per_type: SitesPerType = None,
    enforce_type_floor: EnforceTypeFloor = False,
    days: Annotated[int, typer.Option(help="Days until the charter expires.")] = 365,
    epsilon: Epsilon = None,
    delta: Delta = None,
    unit: DpUnit = None,
    allow_similar: AllowSimilar = False,
) -> None:
    """Make the steward's keys and the first charter."""
    from finer_core.trust.charter import BaseModelRef, PrivacyFloor
    from finer_core.trust.steward import Steward
    from finer_core.weights.checkpoint import open_checkpoint

    dp = None if (epsilon, delta, unit) == (None, None, None) else _budget(None, epsilon, delta, unit)
    with refusing("no charter was signed (", ")."):
        floor = PrivacyFloor(
            max_colluders=max_colluders,
            min_sites_per_type=min_sites_per_type or PrivacyFloor(max_colluders=max_colluders).fewest_to_hide,
            enforce_type_floor=enforce_type_floor,
            dp=dp,
        )
    source = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
    steward = Steward.create(
        folder,
        name=name,
        types=types,
        encoder=BaseModelRef(name=source, digest=open_checkpoint(source).digest()),
        privacy=floor,
        days=days,
        allow_similar=allow_similar,
    )
    charter = steward.current().charter
    _describe(steward.current())
    say(
        _successor_advice(steward, charter),
        "Next: the coordinator runs `finer aggregator init` and each hospital `finer node init`. Give the "
        "request files that they send you to `finer steward admit`.",
    )


@app.command()
def admit(
    files: Annotated[
        list[Path], typer.Argument(metavar="REQUEST...", help="The new members' request files.")
    ],
    folder: StewardDir,
) -> None:
    """Add sites or the aggregator, and write a welcome file for each."""
    steward, requests = _open(folder), _read(files)
    charter = steward.admit(requests)
    _welcome(steward, charter, requests)
    say(_tolerance(charter))
    if all(request.role == "site" for request in requests):  # an aggregator's welcome file is the charter
        say(next_install(steward, charter))


@app.command()
def renew(
    folder: StewardDir,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[REQUEST...]", help="Members' requests for new keys or hosts."),
    ] = None,
    days: Annotated[
        int | None, typer.Option(help="Days from now until the charter expires; 365 if no request is given.")
    ] = None,
    new_signing_key: Annotated[
        bool, typer.Option("--new-signing-key", help="Grant a request from a member that lost its identity.")
    ] = False,
) -> None:
    """Extend the charter, or replace the certificates of the members whose requests are given."""
    steward, requests = _open(folder), _read(files or [])
    charter = steward.renew(requests, days=days, new_signing_key=new_signing_key)
    if requests:
        _welcome(steward, charter, requests)
    say(f"The charter expires on {charter.expires:%Y-%m-%d}.", next_install(steward, charter))


@app.command()
def revoke(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The members to remove.")],
    folder: StewardDir,
) -> None:
    """Remove members. The aggregator turns them away as soon as it has the new charter."""
    steward = _open(folder)
    charter = steward.revoke(names)
    say(f"Revoked {', '.join(names)}.", _tolerance(charter), next_install(steward, charter))


app.command("types")(types_command)


@app.command()
def privacy(
    folder: StewardDir,
    epsilon: Epsilon = None,
    delta: Delta = None,
    unit: DpUnit = None,
    min_sites_per_type: SitesPerType = None,
    enforce_type_floor: EnforceTypeFloor = False,
) -> None:
    """Require differential privacy, or more sites for a type. Neither can be loosened again."""
    steward, dp = _open(folder), None
    about_types = min_sites_per_type or enforce_type_floor
    if not about_types or (epsilon, delta, unit) != (None, None, None):
        dp = _budget(steward.current().charter.privacy.dp, epsilon, delta, unit)
    charter = steward.tighten(
        dp=dp, min_sites_per_type=min_sites_per_type, enforce_type_floor=enforce_type_floor
    )
    if dp:
        say(
            f"Every site must train within {dp}. Updates sent before without it are not covered.",
            "Sites train only on notes that were added with --covers; `finer node status` counts the others.",
        )
    if about_types:
        say(f"A type needs {charter.privacy.min_sites_per_type} sites, {_type_floor_scope(charter)}.")
    if enforce_type_floor:
        say("Upgrade every member first: one on release 0.1.0 cannot read this charter, and drops out.")
    say(next_install(steward, charter))


@app.command("check-set")
def check_set(
    folder: StewardDir,
    path: Annotated[
        Path | None,
        typer.Argument(help="Annotated PUBLIC text, never patients' notes: the aggregator will hold it."),
    ] = None,
    label_map: LabelMap = None,
    off: Annotated[bool, typer.Option("--off", help="Take the check set away.")] = False,
    encoding: Encoding = None,
) -> None:
    """Pin a small public corpus, on which the aggregator tries each model before it publishes it."""
    from finer_core.corpus.catalogued import read_catalogued
    from finer_core.text.type_names import under_keys
    from finer_core.trust.check_set import MAX_CHARACTERS

    if off == (path is not None):
        raise FinerError("give either the check set's PATH or --off.")
    steward, documents = _open(folder), []
    if path:
        keys = steward.current().type_names.imported_as()
        named = read_catalogued(path, list(keys), label_map, encoding, max_characters=MAX_CHARACTERS)
        documents = [under_keys(document, keys) for document in named]
        if not any(document.spans for document in documents):
            raise FinerError(f"{path}: mentions only retired types. Check the file and --map.")
    pinned = steward.pin_check_set(documents)
    if documents:
        names = steward.current().type_names
        mentions = Counter(names.name(span.type) for document in documents for span in document.spans)
        say(f"Check set {pinned.digest[:12]}: {len(documents):,} texts. The aggregator will read them.")
        say(*(f"  {line}" for line in table([("type", "mentions"), *sorted(mentions.items())], "<>")))
    say(
        f"Next: send {steward.check_set_file} to the aggregator's operator, for `finer aggregator check-set`."
    )


@app.command()
def rotate(
    folder: StewardDir,
    successor: Annotated[
        Path | None, typer.Option(help="The successor's key file, if it was moved out of the folder.")
    ] = None,
) -> None:
    """Retire the steward's key, even a lost or stolen one, in favour of its successor."""
    steward = _open(folder)
    charter = steward.rotate(successor)
    say(
        f"Key {charter.generation} now signs. The steward's fingerprint is {charter.fingerprint}.",
        _successor_advice(steward, charter),
        next_install(steward, charter),
    )


@app.command()
def show(folder: StewardDir) -> None:
    """Print the current charter."""
    _describe(_open(folder).current())


def _open(folder: Path) -> "Steward":
    from finer_core.trust.steward import Steward

    return Steward(folder)


def _budget(held: Budget | None, epsilon: float | None, delta: float | None, unit: Unit | None) -> Budget:
    given = {"epsilon": epsilon, "delta": delta, "unit": unit}
    with refusing("no charter was signed (", "). Check --epsilon and --delta."):
        return Budget.model_validate(dict(held or {}) | {k: v for k, v in given.items() if v is not None})


def _read(files: list[Path]) -> list["Request"]:
    from finer_core.trust.members import read_request

    requests: dict[str, Request] = {}
    for path in files:
        request = read_request(path)
        if requests.setdefault(request.name, request) != request:
            raise FinerError(
                f"{path}: a second, different request for {request.name}. Ask which one is meant."
            )
    return list(requests.values())


def _describe(held: "SignedCharter") -> None:
    charter, privacy = held.charter, held.charter.privacy
    rows = [
        ("steward's fingerprint", charter.fingerprint),
        ("base model", f"{charter.encoder.name} ({charter.encoder.digest[:12]})"),
        ("types", ", ".join(map(type_label, held.type_names.described()))),
        (
            "privacy floor",
            f"max_colluders {privacy.max_colluders}, min_sites_per_type {privacy.min_sites_per_type} "
            f"({_type_floor_scope(charter)})",
        ),
        ("differential privacy", privacy.dp or "left to each site"),
        *((member.role, " ".join((member.name, *member.hosts))) for member in charter.members),
    ]
    say(
        f"{charter.name}: charter version {charter.version}, expires {charter.expires:%Y-%m-%d}",
        *(f"  {line}" for line in table(rows, "<<")),
        _tolerance(charter),
    )


def _type_floor_scope(charter: "Charter") -> str:
    return "in every sum" if charter.privacy.enforce_type_floor else "when it is added"


def _welcome(steward: "Steward", charter: "Charter", requests: list["Request"]) -> None:
    for request in requests:
        hosts = f" at {', '.join(request.hosts)}" if request.hosts else ""
        say(
            f"{request.name} ({request.role}{hosts})",
            f"  request's fingerprint  {request.fingerprint}",
            f"  welcome file           {steward.welcome(request.name)}",
        )
    say(
        "Before the charter goes to anyone, ask each sender by telephone for its request's fingerprint, and "
        f"read out yours: {charter.fingerprint}. Then send each its welcome file, for `finer node join` or "
        "`finer aggregator join`."
    )


def _tolerance(charter: "Charter") -> str:
    from finer_core.secagg.parameters import threshold

    def spare(sites: int) -> int:
        return sites - threshold(sites, max_colluders=charter.privacy.max_colluders)

    sites, fewest = len(charter.sites), charter.privacy.fewest_to_hide
    if sites >= fewest:
        return (
            f"With {sites} sites, a round can start with {sites - fewest} absent; if all start, "
            f"{spare(sites)} can drop out during a sum."
        )
    examples = ", ".join(f"{spare(n)} of {n}" for n in (fewest, fewest + 1, fewest + 4, fewest + 7))
    return (
        f"A round needs {fewest} sites, and the charter has {sites}. Drop-outs a sum tolerates: {examples}."
    )


def _successor_advice(steward: "Steward", charter: "Charter") -> str:
    return (
        f"Move {steward.key_file(charter.generation + 1)} to a separate safe place. It is the successor key: "
        "the only way back if this folder's key is lost or stolen."
    )
