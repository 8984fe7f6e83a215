"""Both trees' taggers, serving a release store that the released code made, and both trees' callers."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.compat.federation import PLAIN, scrape
from tests.compat.growth import losses
from tests.compat.trees import free_addresses

pytestmark = pytest.mark.xdist_group("compat")

NOTES = (
    "the patient was seen with fever in oslo today .",
    "😀 é sixty and lima after zelvamol . no rash with torvexin and forty .",
    "some cough was seen after quandrel and quito with ninety . " * 60,
)


@pytest.fixture(scope="module")
def taggers(released, today, original, tmp_path_factory):
    """Where each tree's tagger listens, and what the released client got from it."""
    store = original.copy(tmp_path_factory.mktemp("tagging") / "federation").folder / PLAIN / "releases"

    def serve(tree):
        address, metrics = free_addresses(2)
        flags = ["--listen", address, "--metrics-listen", metrics, "--insecure", "--threads", "1"]
        flags += ["--precision", "fp32", "--max-note-characters", "5000"]
        process = stack.enter_context(tree.start("serve", "--model", store, *flags))
        process.wait_until(lambda: any(series[0] == "finer_tagger_model_info" for series in scrape(metrics)))
        return SimpleNamespace(
            address=address, metrics=metrics, answers=released.program("caller", address, *NOTES)
        )

    with ExitStack() as stack:
        yield serve(released), serve(today)


def test_the_released_client_gets_from_todays_tagger_what_it_got_from_the_released_one(taggers):
    before, now = taggers

    assert all(any(result["entities"] for result in batch) for batch in before.answers["batches"].values())
    assert all(before.answers["failures"].values())
    assert losses(before.answers, now.answers) == []


def test_a_program_written_for_the_released_client_gets_the_same_from_todays(today, taggers):
    before, _ = taggers

    assert losses(before.answers, today.program("caller", before.address, *NOTES)) == []


@pytest.mark.parametrize("flags", [["--json", "--redact"], ["--mask"], ["--type", "CITY"]], ids=" ".join)
def test_the_tag_command_prints_to_a_pipe_what_it_did(released, today, taggers, tmp_path, flags):
    (note := tmp_path / "note.txt").write_text(NOTES[1], encoding="utf-8")
    command = ["tag", note, "--server", taggers[0].address, "--insecure", *flags]
    before, now = (tree.finer(*command) for tree in (released, today))
    read = json.loads if "--json" in flags else str

    assert before.strip() not in ("", NOTES[1])
    assert losses(read(before), read(now)) == []


def test_the_tagger_still_has_every_series_that_it_had(taggers):
    before, now = (set(scrape(tagger.metrics)) for tagger in taggers)

    assert ("finer_tagger_requests_total", ("code", "INVALID_ARGUMENT"), ("method", "Tag")) in before
    assert sorted(before - now) == []
