"""The set-up page's own commands, with each party on a host of its own."""

import json
import shutil

import pytest

from tests.manual.consortium import VARIABLES, Consortium
from tests.manual.namespaces import sandbox
from tests.manual.page import EACH, steps

FOUNDERS = ("north", "south", "east")
SECTIONS = ("1", "2", "3", "4", "5", "6", "A new hospital", "A new type")


def of(*sections, who=None):
    return [step for step in steps() if step.section in sections and who in (None, step.who)]


@pytest.fixture
def consortium(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("the page's trial certificate needs openssl")
    with sandbox(**VARIABLES) as box:
        yield Consortium(box, tmp_path)


def round_and_tag(consortium, hospitals, *, release, tagging):
    consortium.follow(of("6", who="aggregator"), hospitals)
    for hospital in tagging:
        consortium.wait_for_log(hospital, f'"serving model", "version": "{release}-')
    consortium.follow(of("6", who=EACH), tagging)
    for hospital in tagging:
        assert "\t17\t25\tDRUG\t" in consortium.said(hospital, "finer tag")


def test_no_command_of_the_page_is_left_out():
    assert {step.section for step in steps()} == set(SECTIONS)
    assert {step.who for step in steps()} == {"steward", "aggregator", EACH}


@pytest.mark.slow
def test_the_page_takes_a_hospital_on_another_host_as_far_as_mutual_tls(consortium):
    """All but the learners, whose start costs more than the rest of the page."""
    consortium.follow(of("1", "2", "3", "4"), FOUNDERS)
    consortium.follow([step for step in of("5") if "node run" not in step.command], ["north"])

    assert "the aggregator accepts this site" in consortium.said("north", "finer doctor")
    assert consortium.run("north", "ip route show default; ls ../hosts") == ""


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_whole_page_leads_to_four_hospitals_that_tag_a_later_type(consortium):
    consortium.follow(of("1", "2", "3", "4", "5"), FOUNDERS)
    round_and_tag(consortium, FOUNDERS, release=1, tagging=FOUNDERS)

    consortium.follow(of("2", who=EACH) + of("A new hospital") + of("3", "5", who=EACH), ["west"])
    everyone = (*FOUNDERS, "west")
    consortium.wait_for_log("west", '"serving model"')
    consortium.follow(of("A new type")[:-1], everyone)
    consortium.wait_for_charter(everyone)
    consortium.follow(of("A new type")[-1:], everyone)
    round_and_tag(consortium, everyone, release=2, tagging=everyone)

    cut_off = "finer doctor --aggregator hub.example.org:50050"
    assert "cannot be reached" in consortium.run("steward", cut_off, status=1)
    assert "is not known here" in consortium.run("west", cut_off.replace("hub", "hob"), status=1)
    status = json.loads(consortium.run("aggregator", "finer aggregator status --dir hub --json"))
    assert status["model"]["types"] == ["NAME", "DRUG", "DISEASE"]
    note = "echo 'seen with fever.' | finer tag --server west.example.org:50051 --ca west/tagger.pem"
    assert "\t10\t15\tDISEASE\t" in consortium.run("west", note)
    assert all(
        "fetched from the aggregator" in (consortium.folder / f"{h}.log").read_text() for h in everyone
    )
