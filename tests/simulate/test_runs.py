import pytest

from finer.simulate.federation import Federation
from finer.simulate.methods import METHODS
from finer.simulate.results import Experiment
from finer.simulate.runs import Watcher, Workspace
from finer.simulate.scenario import Scenario
from finer_core.errors import FinerError
from tests.learning.tiny import RECIPE, notes, save_encoder

TRAIN, TEST = notes(160), notes(40, seed=9)


def experiment(method, recipe=None, **changes):
    scenario = Scenario(**{"first": 2, "step": 2, "sites": 2, "joining": 0, "rounds": 2} | changes)
    recipe = RECIPE.model_copy(update={"review_sentences": 16, "epochs": 2} | (recipe or {}))
    return Experiment(method=method, scenario=scenario, recipe=recipe)


class Counter(Watcher):
    def __init__(self, stop_at=None):
        self.rounds, self.stop_at = 0, stop_at

    def round_done(self):
        self.rounds += 1
        if self.rounds == self.stop_at:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def workspace(base, tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("out"), base, TRAIN, TEST, "cpu")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_the_first_task_and_scores_each_step(workspace, method):
    first, second = workspace.run(experiment(method)).steps
    assert first.types == ("AGE", "CITY")
    assert second.types == ("AGE", "CITY", "DRUG", "SIGN")
    assert first.micro_f1 > 80
    assert second.per_type.keys() == set(second.types)


def test_fsl_keeps_what_finetuning_forgets_and_a_lone_site_never_learns(workspace):
    fsl, finetune, local = (workspace.run(experiment(name)) for name in ("fsl", "finetune", "local"))
    assert fsl.steps[-1].micro_f1 > 80
    assert fsl.first_task_loss < 5
    assert finetune.first_task_loss > 50
    assert sorted(local.steps[-1].per_type[name] > 0 for name in ("DRUG", "SIGN")) == [False, True]


def test_an_interrupted_run_resumes_at_its_task_and_ends_the_same(base, workspace, tmp_path):
    wanted, other = experiment("fsl", step=1), Workspace(tmp_path, base, TRAIN, TEST, "cpu")
    with pytest.raises(KeyboardInterrupt):
        other.run(wanted, Counter(stop_at=5))
    resumed, again = Counter(), Counter()
    assert other.run(wanted, resumed) == workspace.run(wanted) == other.run(wanted, again)
    assert (resumed.rounds, again.rounds) == (2, 0)


def test_a_first_task_is_shared_only_where_it_is_identical(base, tmp_path):
    def rounds(wanted):
        Workspace(tmp_path, base, TRAIN[:40], TEST, "cpu").run(wanted, counter := Counter())
        return counter.rounds

    assert rounds(experiment("finetune", rounds=1)) == 2
    assert rounds(experiment("extendner", rounds=1)) == 1
    assert rounds(experiment("fsl", {"kd_weight": 3, "freeze_uncovered": False}, rounds=1)) == 1
    assert rounds(experiment("finetune", {"epochs": 1}, rounds=1)) == 2
    assert rounds(experiment("finetune", rounds=1, seed=1)) == 2
    assert rounds(experiment("finetune", rounds=1, partial_first=True)) == 2
    assert rounds(experiment("fsl", rounds=1, partial_first=True)) == 2


def test_a_damaged_checkpoint_is_named_with_the_remedy(base, tmp_path):
    workspace = Workspace(tmp_path, base, TRAIN[:40], TEST, "cpu")
    workspace.run(experiment("finetune", rounds=1))
    next(tmp_path.glob("first-tasks/*/task-1/weights.safetensors")).write_bytes(b"cut")
    with pytest.raises(FinerError, match=r"task-1: damaged.*Delete this folder"):
        workspace.run(experiment("extendner", rounds=1))


def test_an_existing_classifier_keeps_its_types_and_teaches_the_first_task(tmp_path):
    classifier = save_encoder(tmp_path, labels=["B-SIGN", "O", "I-SIGN"])
    federation = Federation(experiment("fsl", {"keep_head": True}, rounds=1), classifier, TRAIN, device="cpu")
    assert federation.tasks == [("AGE", "CITY"), ("DRUG",)]
    learned = federation.learn(0, federation.start)
    assert learned.card.types == ("SIGN", "AGE", "CITY")
    assert learned.card.task.teacher == federation.start.card.ref
