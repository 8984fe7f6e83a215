"""A small site's gate, and what its operator sees of it."""

import json
import re

import pytest
from prometheus_client import REGISTRY

from finer.node import metrics
from finer.node.privacy.attestation import sign_attestation
from finer.node.process import collectors
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.text.scoring import Counts
from tests.node.lexicon import FAIR, GOOD, POOR, WITH_DRUG, Site, notes
from tests.services.rig import Federation, finer


@pytest.fixture
def small(tmp_path, lexicon_base):
    """Makes a site with the default gate and this many notes."""
    return lambda count: Site(Federation(tmp_path, lexicon_base, sites=("a",)), count=count)


def test_a_site_of_ten_notes_refuses_a_ruined_model_and_says_on_what_evidence(small):
    site = small(10)
    good, ruined = site.publish(GOOD), site.publish(POOR)

    assert site.states() == {good: "serving", ruined: "refused"}
    said = site.run("status")
    assert f"Gate: REFUSED {ruined}" in said
    assert re.search(r"CITY .* failed +other notes: (\d+) of (\d+), and the best \2\n", said)


def test_a_first_model_that_finds_nothing_is_not_served(small):
    site = small(10)
    site.publish(GOOD, blind=True)

    assert site.home.releases.current() is None
    assert "finds next to nothing" in site.run("status")
    assert site.publish(GOOD) == site.served


def test_what_the_gate_cannot_tell_shows_until_a_gold_set_verifies_it(small, tmp_path):
    site = small(3)
    collectors.watch(site.home)
    release = site.publish(WITH_DRUG)
    metrics.show_report(site.home.journal.gate.last_report())

    def gauges():
        return [
            REGISTRY.get_sample_value(f"finer_learner_{n}") for n in ("gate_unverified", "unverified_types")
        ]

    assert gauges() == [1, 2]
    assert f"Gate: UNVERIFIED, passed {release}" in site.run("status")
    assert "UNVERIFIED in the served release: CITY, DRUG." in site.run("status")
    assert "serving, UNVERIFIED" in site.run("releases")

    held = len(site.home.examples.holdout())
    write_jsonl(tmp_path / "gold.jsonl", notes(range(100, 110)))
    site.run("add", tmp_path / "gold.jsonl", "--holdout")
    site.gate.measure_served()
    assert site.status()["gate"]["served_unverified"] == ["DRUG"] and gauges()[1] == 1
    assert site.home.releases.scores(release)["DRUG"] == Counts(*[held + 10] * 3)


def test_releases_shows_scores_and_charts_them_with_names_kept_as_text(site, tmp_path):
    site = site()
    fair, good, poor = (site.publish(words) for words in (FAIR, GOOD, POOR))
    report = site.home.journal.gate.last_report()
    odd = tuple(check.model_copy(update={"type": '<b x="y">'}) for check in report.checks)
    site.home.journal.gate.record_report(report.model_copy(update={"release": "4-0", "checks": odd}), {})

    rows = json.loads(site.run("releases", "--json", "--html", tmp_path / "chart.html"))["releases"]

    assert {row["release"]: row["scores"]["CITY"]["f1"] for row in rows} == {fair: 80, good: 100, poor: 50}
    assert re.search(r"\nCITY +80.0 +100.0 +50.0", site.run("releases"))
    page = (tmp_path / "chart.html").read_text()
    assert re.search(rf"{poor}: F1 50.0 on \d+ mentions, refused", page) and "Served: F1 100.0" in page
    assert "&lt;b x=&quot;y&quot;&gt;" in page and "<b " not in page and "Oriel" not in page


def test_evaluate_scores_any_model_on_a_nodes_hold_out(site):
    site = site()
    folder = ("--dir", site.home.folder)
    with pytest.raises(FinerError, match="serves no release yet"):
        finer("evaluate", *folder)
    good, poor = site.publish(GOOD), site.publish(POOR)

    def scored(*flags):
        models = json.loads(finer("evaluate", *folder, "--type", "CITY", "--json", *flags))["models"]
        return [(model["model_version"], model["micro"]["f1"], model["micro"]["support"]) for model in models]

    mentions = 3 * len(site.home.examples.holdout())
    assert scored() == [(good, 100, mentions)]
    by_name_and_path = ("--model", poor, "--model", site.home.releases.folder / good, "--missed")
    assert scored(*by_name_and_path) == [(poor, 50, mentions), (good, 100, mentions)]
    assert [entry["text_shown"] for entry in site.audit("holdout_evaluated")] == [False, True]


def test_a_privacy_attestation_does_not_show_the_verdict(site):
    site, seen = site(), []
    for words in (GOOD, POOR, GOOD):
        site.publish(words)
        content = json.loads(sign_attestation(site.home).content)
        seen.append(content | {"sealed_head": len(content["sealed_head"])})

    assert seen[0] == seen[1] == seen[2]
    assert sign_attestation(site.home).content != sign_attestation(site.home).content
