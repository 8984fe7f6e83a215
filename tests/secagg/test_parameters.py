import itertools
from dataclasses import replace

import pytest

from finer_core.secagg.errors import Reason
from finer_core.secagg.parameters import digest, threshold
from finer_core.secagg.site import SiteSum
from finer_core.trust.signatures import SigningKey
from tests.secagg.rig import Rig, refused


@pytest.mark.parametrize(
    ("sites", "colluders", "needed"), [(3, 1, 3), (4, 1, 3), (10, 1, 7), (100, 1, 67), (10, 6, 9), (5, 3, 5)]
)
def test_threshold(sites, colluders, needed):
    assert threshold(sites, max_colluders=colluders) == needed


def test_any_two_quorums_share_an_honest_site_and_each_holds_two():
    for sites, colluders in itertools.product(range(2, 101), range(40)):
        needed = threshold(sites, max_colluders=colluders)
        assert (needed <= sites) == (sites >= colluders + 2)
        assert 2 * needed - sites > colluders
        assert needed - colluders >= 2


@pytest.mark.parametrize(("sites", "colluders"), [(0, 1), (1, 0), (2, 1), (4, 3)])
def test_too_small_a_cohort_is_refused(sites, colluders):
    with refused(Reason.COHORT_TOO_SMALL):
        Rig(sites, max_colluders=colluders)


@pytest.mark.parametrize("change", [{"attempt": ""}, {"binding": b""}, {"length": 0}, {"max_colluders": -1}])
def test_unset_terms_are_refused(change):
    with refused(Reason.BAD_TERMS):
        replace(Rig().parameters, **change)


def test_one_key_cannot_count_as_two_sites():
    parameters = Rig().parameters
    with refused(Reason.BAD_TERMS):
        replace(parameters, cohort={**parameters.cohort, "twin": parameters.cohort["s0"]})


def test_a_site_outside_the_cohort_does_not_start():
    with refused(Reason.LEFT_OUT):
        SiteSum(Rig().parameters, "other", SigningKey())


def test_the_order_of_the_cohort_does_not_matter():
    parameters = Rig().parameters
    assert replace(parameters, cohort=dict(reversed(parameters.cohort.items()))).context == parameters.context


def test_digest_tells_where_its_parts_end():
    assert digest("ab", "c") != digest("a", "bc")
