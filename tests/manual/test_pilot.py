"""The pilot page's own commands, and the arithmetic behind what it says of two hospitals."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.federation.quantiser import Quantiser
from finer_core.secagg.parameters import threshold
from tests.learning.tiny import save_encoder
from tests.manual.consortium import VARIABLES, Consortium, cache_model, page_notes
from tests.manual.namespaces import sandbox
from tests.manual.page import DOCS, EACH, steps

PAIR = ("north", "south")


def blocks(page, heading):
    section = (DOCS / page).read_text().partition(f"## {heading}\n")[2].partition("\n##")[0]
    return [block.replace("\\\n", "") for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)]


def setup_steps(*sections, who=None):
    """Those of setup.md, with the pilot's commands and the paper's weights in place of its own."""
    changes = "".join(blocks("pilot.md", "Two hospitals") + blocks("learning.md", "The paper's weights"))
    by_name = {tuple(line.split()[:3]): line for line in changes.splitlines()}
    return [
        replace(step, command=by_name.get(tuple(step.command.split()[:3]), step.command))
        for step in steps()
        if step.section in sections and who in (None, step.who)
    ]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_pilot_on_one_host_tags_a_note_and_stops(tmp_path):
    cache_model(save_encoder(tmp_path / "encoder").folder, tmp_path, "sentence-transformers/all-MiniLM-L6-v2")
    for seed, name in enumerate(("site1", "site2", "site3", "test")):
        write_jsonl(tmp_path / f"{name}.jsonl", page_notes(seed, "CITY", "DRUG"))
    start, train, use, stop = blocks("pilot.md", "One host")
    wait = "timeout 300 sh -c 'until grep -q \"{}\" {}; do sleep 0.2; done'\n".format
    script = start + wait("listening", "hub.log") + train + wait("serving model", "site1.log") + use + stop

    with sandbox(**VARIABLES, HOME=tmp_path) as box:
        printed = box.run("bash", "-eo", "pipefail", "-c", f"cd {tmp_path}\n{script}")
        listening = box.run("ss", "--no-header", "--listening", "--tcp")

    assert "\t17\t25\tDRUG\t" in printed
    assert "micro" in printed
    assert listening == ""


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_two_hospitals_learn_two_tasks_with_the_papers_weights(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("the page's trial certificate needs openssl")
    with sandbox(**VARIABLES) as box:
        consortium = Consortium(box, tmp_path)
        consortium.follow(setup_steps("1", "2", "3", "4", "5") + setup_steps("6", who="aggregator"), PAIR)
        consortium.follow(setup_steps("A new type")[:-1], PAIR)
        consortium.wait_for_charter(PAIR)
        consortium.follow(setup_steps("A new type")[-1:] + setup_steps("6", who="aggregator"), PAIR)
        consortium.wait_for_log("south", '"serving model", "version": "2-')
        consortium.follow(setup_steps("6", who=EACH), ["south"])
        status = json.loads(consortium.run("aggregator", "finer aggregator status --dir hub --json"))

    assert "\t17\t25\tDRUG\t" in consortium.said("south", "finer tag")
    assert status["model"]["types"] == ["NAME", "DRUG", "DISEASE"]
    assert "\npseudo_label_weight = 1" in (tmp_path / "hosts/aggregator/hub/aggregator.toml").read_text()


def test_two_sites_can_sum_only_with_no_colluder_and_no_drop_out():
    assert threshold(2, max_colluders=0) == 2
    assert threshold(2, max_colluders=1) > 2


def test_from_three_sites_on_the_threshold_is_that_of_the_default_charter():
    assert all(threshold(n, max_colluders=0) == threshold(n, max_colluders=1) for n in range(3, 1001))


def test_one_of_two_hospitals_works_out_the_others_weight_and_update_from_the_models():
    quantiser, rng = Quantiser(sites=2, max_weight=200_000), np.random.default_rng(0)
    before, own, other = rng.normal(0, [[0.05], [0.003], [0.003]], (3, 20_000)).astype(np.float32)
    sent = quantiser.quantise(own, weight=3000)
    after = before + quantiser.mean(sent + quantiser.quantise(other, weight=5000), weight=8000)

    # Only the true total weight makes the change a whole number of the sum's units.
    change = after.astype(np.float64) - before
    unit = float(quantiser.mean(np.ones(1, np.uint32), weight=1)[0])
    totals = np.arange(3001, 20_000)
    units = np.outer(totals, change[:200]) / unit
    total = totals[np.abs(units - units.round()).mean(axis=1).argmin()]

    assert total == 8000
    assert np.allclose((total * change - 3000 * own) / (total - 3000), other, atol=1e-5)
