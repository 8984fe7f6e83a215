"""`finer doctor`: check a host, a node or an aggregator."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finer.cli.options import DEFAULT_ENCODER, AsJson
from finer.cli.output import say
from finer.runtime.address import split_address
from finer.runtime.extras import require_node_packages
from finer_core.errors import FinerError

if TYPE_CHECKING:
    from finer.doctor.findings import Finding

_SYNTHETIC_NOTES = 300

app = typer.Typer()


@app.command()
def doctor(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir", envvar="FINER_DIR", help="A node's or aggregator's folder. Without it, the host."
        ),
    ] = None,
    aggregator: Annotated[
        str | None, typer.Option(metavar="H:P", help="Without --dir: try the route to this address.")
    ] = None,
    gpu_check: Annotated[
        bool,
        typer.Option("--gpu-check", help="Also train, check and time a model on the GPU. Takes minutes."),
    ] = False,
    encoder: Annotated[
        str | None,
        typer.Option(help="The base model for --gpu-check. By default the node's, or bert-base-cased."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="End with status 1 on a warning too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check this host, and give a remedy for each problem. Ends with status 1 if anything fails."""
    from finer.doctor.checks import run_checks, subject_of
    from finer.doctor.findings import attempt

    if aggregator:
        split_address(aggregator)
        if folder:
            raise FinerError(
                "--aggregator is for a host with no folder yet. With --dir, the settings name it."
            )
    if encoder and not gpu_check:
        raise FinerError("--encoder is for --gpu-check. Add that, or leave it out.")
    subject, findings = subject_of(folder), []
    checks = run_checks(folder, aggregator=aggregator)
    if gpu_check:
        checks = chain(
            checks, attempt("gpu", lambda: _gpu_check(folder if subject == "node" else None, encoder))
        )
    for finding in checks:
        findings.append(finding)
        if not as_json:
            status = "ok" if finding.status == "ok" else finding.status.upper()
            say(f"{status:<5} {finding.check:<12} {finding.found}")
            if finding.remedy:
                say(f"{'':<18} {finding.remedy}")
    counts = Counter(finding.status for finding in findings)
    if as_json:
        worst = "fail" if counts["fail"] else "warn" if counts["warn"] else "ok"
        listed = [finding.model_dump() for finding in findings]
        print(json.dumps({"format": 1, "subject": subject, "status": worst, "findings": listed}))
    else:
        say(f"Failures: {counts['fail']}. Warnings: {counts['warn']}.")
    if counts["fail"] or (strict and counts["warn"]):
        raise typer.Exit(1)


def _gpu_check(node: Path | None, encoder: str | None) -> Iterator["Finding"]:
    """Check the GPU with the node's encoder and tagger settings, or else with the defaults."""
    require_node_packages()
    from finer.demo.notes import generate
    from finer.doctor.gpu_check import gpu_check
    from finer.node.remote.base_model import local_base_model
    from finer.node.storage.directory import NodeDirectory
    from finer_core.inference.loading import choose_device
    from finer_core.inference.options import EngineOptions
    from finer_core.weights.checkpoint import open_checkpoint

    home = NodeDirectory(node) if node else None
    options = (home.settings.tagger if home else EngineOptions()).model_copy(update={"device": "cuda"})
    choose_device(options)  # before any download
    base = local_base_model(home) if home and home.identity.joined and not encoder else None
    if home and not (base or encoder):
        raise FinerError("this node has no base model yet. Run it once, or name one with --encoder.")
    notes = generate(_SYNTHETIC_NOTES, seed=0, split="train")
    return gpu_check(base or open_checkpoint(encoder or DEFAULT_ENCODER), notes, options)
