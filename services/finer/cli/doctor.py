"""`finer doctor`: check a host, a node or an aggregator."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from finer.cli.options import AsJson
from finer.cli.output import say
from finer.runtime.address import split_address
from finer_core.errors import FinerError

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
    strict: Annotated[bool, typer.Option("--strict", help="End with status 1 on a warning too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check this host, and give a remedy for each problem. Ends with status 1 if anything fails."""
    from finer.doctor.checks import run_checks, subject_of

    if aggregator:
        split_address(aggregator)
        if folder:
            raise FinerError(
                "--aggregator is for a host with no folder yet. With --dir, the settings name it."
            )
    subject, findings = subject_of(folder), []
    for finding in run_checks(folder, aggregator=aggregator):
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
