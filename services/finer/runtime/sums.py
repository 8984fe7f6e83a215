"""The parameters of a secure sum, which the aggregator and each site work out for themselves."""

from collections.abc import Iterable

from finer_core.federation.plan import binding
from finer_core.secagg.parameters import SumParameters
from finer_core.trust.charter import SignedCharter


def sum_parameters(
    signed: SignedCharter, plan: bytes, *, attempt: str, cohort: Iterable[str], length: int
) -> SumParameters:
    """Return the terms on which `cohort`, all of them sites of the charter, sums its vectors for `plan`."""
    charter, keys = signed.charter, signed.charter.sites
    enforced = charter.privacy.enforce_type_floor
    return SumParameters(
        attempt=attempt,
        cohort={site: keys[site] for site in cohort},
        max_colluders=charter.privacy.max_colluders,
        length=length,
        binding=binding(plan, charter=signed.digest),
        type_floor=charter.privacy.min_sites_per_type if enforced else 0,
        types=charter.types if enforced else (),
    )
