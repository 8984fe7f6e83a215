import json

from finer.simulate.federation import Federation
from finer.simulate.results import Experiment
from finer.simulate.scenario import Scenario
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.weights.recipe import NEW_FEDERATION
from tests.learning.tiny import RECIPE, notes
from tests.simulate.test_commands import finer

SCENARIO = Scenario(
    first=2, step=2, rounds=1, sites=3, joining=0, holding="documents", unequal=True, keep_examples=True
)


def trained_on(base, method, scenario=SCENARIO, **options):
    """What each site's trainer is given in the second task."""
    federation = Federation(
        Experiment(method=method, scenario=scenario, recipe=RECIPE), base, notes(122), **options
    )
    given = []
    federation.trainer.train = lambda documents, *, model, **_: given.append(documents) or model.tensors
    first = federation.learn(0, federation.start)
    given.clear()
    federation.learn(1, first)
    return given


def test_unequal_sites_keep_their_notes_and_pooled_has_those_very_annotations(base):
    sites, (pooled,) = trained_on(base, "fsl"), trained_on(base, "pooled")
    assert sorted(map(len, sites)) == [20, 30, 60]
    assert {note for held in sites for note in held} == set(pooled) and len({n.id for n in pooled}) == 110
    deleting = SCENARIO.model_copy(update={"keep_examples": False})
    assert sorted(map(len, trained_on(base, "fsl", deleting))) == [10, 15, 30]
    assert trained_on(base, "pooled", deleting) == [pooled]


def test_each_site_reads_unannotated_notes_of_its_own(base):
    sites = trained_on(base, "fsl", unannotated=notes(300, seed=7, types=()))
    plain = [{note.id for note in held if not note.types} for held in sites]
    assert all(plain) and sum(map(len, plain)) == len(set().union(*plain)) < 70


def test_the_flag_sets_a_hospitals_defaults_and_options_override_them(base, tmp_path):
    write_jsonl(corpus := tmp_path / "notes.jsonl", notes(60))
    options = (
        f"--train {corpus} --test {corpus} --unannotated {corpus} --out {tmp_path} --encoder {base.folder}"
    )
    finer(
        *f"simulate {options} --first 2 --step 2 --rounds 1 --hospitals --delete-examples --sites 2".split()
    )

    result = json.loads((tmp_path / "result.json").read_text())
    scenario = result["experiment"]["scenario"]
    assert (scenario["sites"], scenario["unequal"], scenario["holding"]) == (2, True, "documents")
    assert "keep_examples" not in scenario
    assert (NEW_FEDERATION | {"learning_rate": 6e-4}).items() <= result["experiment"]["recipe"].items()
    assert result["sources"]["unannotated"]
