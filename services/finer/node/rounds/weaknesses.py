"""Where a site's charter or policy protects its updates less than a new one would."""

from collections.abc import Iterator

from finer.node.settings import NEW_POLICY
from finer.node.storage.directory import NodeDirectory
from finer.runtime.weakness import Weakness


def weaknesses(home: NodeDirectory) -> Iterator[Weakness]:
    """Yield each weakness with its remedy. A budget bounds what any of them could show, so it leaves none."""
    floor, policy = home.charter.privacy, home.settings.policy
    if floor.dp or policy.dp.budget:
        return
    if floor.min_sites_per_type < floor.fewest_to_hide:
        yield Weakness(
            f"the charter learns a type from {floor.min_sites_per_type} site(s), and it takes "
            f"{floor.fewest_to_hide} to hide this site's head rows and hold-out counts",
            f"Ask the steward to run `finer steward privacy --min-sites-per-type {floor.fewest_to_hide}`.",
        )
    where = f"in {home.settings_file}, and restart the node."
    if not policy.max_weight:
        yield Weakness(
            "only the aggregator caps this site's weight, so smaller sites may not hide its update",
            f"Set policy.max_weight, for which a new node has {NEW_POLICY['max_weight']}, {where}",
        )
    if not policy.min_steps:
        yield Weakness(
            "a plan may ask for a single step of training",
            f"Set policy.min_steps = {NEW_POLICY['min_steps']} {where}",
        )
    if unbounded := [name for name, ends in policy.recipe if not ends]:
        yield Weakness(
            f"a plan may ask for any {', '.join(unbounded)}",
            f"Copy the [policy.recipe] table from docs/settings.md {where.replace('in', 'into', 1)}",
        )
    if not policy.fixed_layout:
        yield Weakness(
            "a plan may change which tensors this site trains", f"Set policy.fixed_layout = true {where}"
        )
