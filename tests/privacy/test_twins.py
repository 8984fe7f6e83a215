"""A private site sends the same whether or not it has one more patient, and never trains without a charge."""

from unittest.mock import patch

import pytest

from finer.node.errors import Declined
from finer.node.privacy import attestation
from finer.node.process.adoption import Adoption
from finer.node.rounds.private_update import PrivateRound
from finer.node.storage.directory import NodeDirectory
from tests.privacy.twins import differences, found, odd_patient, transcript

pytestmark = [pytest.mark.xdist_group("twins"), pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")]


@pytest.fixture(scope="module")
def founded(tmp_path_factory, tiny_base):
    return found(tmp_path_factory.mktemp("twins") / "federation", tiny_base)


@pytest.fixture(scope="module")
def without(founded, tmp_path_factory):
    return transcript(founded, tmp_path_factory.mktemp("without") / "federation")


@pytest.mark.parametrize(("side", "more"), [("training", [1, 0]), ("holdout", [0, 1])])
def test_one_patient_changes_nothing_that_a_private_site_sends(founded, without, tmp_path, side, more):
    having = transcript(founded, tmp_path / "with", [odd_patient(side)])

    assert [a - b for a, b in zip(having["sides"], without["sides"], strict=True)] == more
    assert having["verdicts"] != without["verdicts"]
    assert differences(having, without) == []
    assert having["charged"] == list(range(1, len(having["charged"]) + 1))


def test_the_script_reaches_every_kind_of_message(without):
    replies = [request for rpc, request in without["sent"] if rpc == "Reply"]

    assert {field for reply in replies for field in reply} >= {
        *(
            "presence",
            "ready",
            "advertisement",
            "dealt",
            "confirmation",
            "revealed",
            "checkpoint",
            "keepsakes",
        )
    }
    assert {reply["declined"]["reason"] for reply in replies if "declined" in reply} == {
        *("not_held", "replayed_round", "not_prepared", "bad_model", "daily_limit")
    }
    assert {type(request) for rpc, request in without["sent"] if rpc == "Upload"} == {str, int}
    assert without["charged"] == [1, 2, 3, 4, 5]


def audit_length_in_the_clear():
    attest = attestation.attest

    def leaking(identity, *arguments):
        entries = NodeDirectory(identity.folder.parent).audit().head().entries
        return attest(identity, *arguments).model_copy(update={"audit_entries": entries})

    return patch.object(attestation, "attest", leaking)


def declining_a_task_without_notes():
    update = PrivateRound.update

    def leaking(self, plan, dp, documents, **options):
        if not documents:
            raise Declined("no_budget", "")
        return update(self, plan, dp, documents, **options)

    return patch.object(PrivateRound, "update", leaking)


def fetching_again_when_the_gate_fails():
    judge = Adoption.judge

    def leaking(self):
        version, self.version = self.version, None
        judge(self)
        self.version = version

    return patch.object(Adoption, "judge", leaking)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("leak", "side"),
    [
        (audit_length_in_the_clear, "holdout"),
        (declining_a_task_without_notes, "training"),
        (fetching_again_when_the_gate_fails, "holdout"),
    ],
)
def test_the_comparison_finds_a_planted_leak(founded, tmp_path, leak, side):
    with leak():
        pair = [transcript(founded, tmp_path / str(n), [odd_patient(side)] * n) for n in (0, 1)]

    assert differences(*pair)


@pytest.mark.slow
def test_the_script_finds_training_without_a_charge(founded, tmp_path):
    with patch.object(PrivateRound, "_charge"):
        assert set(transcript(founded, tmp_path / "free")["charged"]) == {0}
