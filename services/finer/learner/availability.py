"""When a site takes part in rounds."""

from datetime import UTC, datetime

from finer.learner.declined import Declined
from finer.learner.home import NodeHome
from finer.learner.hours import within


def in_hours(home: NodeHome) -> bool:
    settings = home.settings.learner
    return within(settings.hours, datetime.now(UTC), timezone=settings.timezone)


def check_not_paused(home: NodeHome) -> None:
    if home.journal().controls().paused:
        raise Declined("paused", "this site is paused. `finer node pause --off` lets it take part again.")


def check_available(home: NodeHome) -> None:
    check_not_paused(home)
    if not in_hours(home):
        raise Declined("outside_hours", "it is outside this site's learner.hours.")


def check_daily_limit(home: NodeHome, purpose: str) -> None:
    """By the site's own clock, since the aggregator can make new rounds and models at will."""
    if (sums := home.journal().sums_today(purpose)) >= home.settings.policy.max_rounds_per_day:
        raise Declined(
            "daily_limit",
            f"this site has joined {sums} sums of this kind ({purpose}) in 24 hours. Ask the aggregator's "
            "operator why, before raising policy.max_rounds_per_day.",
        )
