import pytest

from finer_core.federation.gate import GateRules, check_types
from finer_core.text.scoring import Counts


@pytest.mark.parametrize(
    ("candidate", "best", "status"),
    [
        pytest.param(Counts(0, 0, 19), Counts(19, 19, 19), "unverified", id="too few mentions"),
        pytest.param(Counts(1, 9, 50), None, "passed", id="nothing to compare with"),
        pytest.param(Counts(860, 1000, 1000), Counts(900, 1000, 1000), "passed", id="within the tolerance"),
        pytest.param(Counts(840, 1000, 1000), Counts(900, 1000, 1000), "failed", id="beyond the tolerance"),
        pytest.param(Counts(830, 830, 1000), Counts(900, 1000, 1000), "failed", id="recall alone falls"),
        pytest.param(Counts(900, 1500, 1000), Counts(900, 1000, 1000), "failed", id="F1 alone falls"),
        pytest.param(Counts(14, 20, 20), Counts(16, 20, 20), "passed", id="two mentions of twenty are noise"),
        pytest.param(Counts(8, 20, 20), Counts(16, 20, 20), "failed", id="eight of twenty are not"),
    ],
)
def test_a_type_is_judged_against_its_best_release(candidate, best, status):
    (check,) = check_types({"NAME": candidate}, {"NAME": best} if best else {}, GateRules())

    assert check.status == status
