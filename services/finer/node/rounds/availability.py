"""When a site takes part in rounds."""

import math
import time
from datetime import UTC, datetime

from finer.node.errors import Declined
from finer.node.storage.directory import NodeDirectory
from finer.node.training_hours import within
from finer_core.federation.published import ModelRef

_FIRST_WAIT_HOURS = 12


def in_hours(home: NodeDirectory) -> bool:
    """Return whether it is now within the site's `learner.hours`."""
    settings = home.settings.learner
    return within(settings.hours, datetime.now(UTC), timezone=settings.timezone)


def set_paused(home: NodeDirectory, paused: bool) -> None:
    """Take the site out of rounds, or let it take part again."""
    with home.changing_serving_state() as state:
        if paused != state.paused:
            home.audit().append("paused" if paused else "resumed")
            home.journal.serving.record(state.replace(paused=paused))


def check_not_paused(home: NodeDirectory) -> None:
    """Raise Declined if the operator has paused the site."""
    if home.journal.serving.state().paused:
        raise Declined("paused", "this site is paused. `finer node pause --off` lets it take part again.")


def check_available(home: NodeDirectory) -> None:
    """Raise Declined if the site is paused, or outside its training hours."""
    check_not_paused(home)
    if not in_hours(home):
        raise Declined("outside_hours", "it is outside this site's learner.hours.")


def check_daily_limit(home: NodeDirectory, purpose: str) -> None:
    """Raise Declined if the site has joined as many sums of this kind in 24 hours as its policy allows.

    It goes by the site's own clock, since the aggregator can make new rounds and models at will.
    """
    if (sums := home.journal.updates.sums_today(purpose)) >= home.settings.policy.max_rounds_per_day:
        raise Declined(
            "daily_limit",
            f"this site has joined {sums} sums of this kind ({purpose}) in 24 hours. Ask the aggregator's "
            "operator why, before raising policy.max_rounds_per_day.",
        )


def check_may_train(home: NodeDirectory) -> None:
    """Raise Declined unless the site may train now, and could send the update.

    Trainings count towards the daily limit whether or not a sum followed.
    """
    check_available(home)
    check_daily_limit(home, "update")
    if (begun := home.journal.updates.trainings_today()) >= home.settings.policy.max_rounds_per_day:
        raise Declined(
            "daily_limit",
            f"this site has been asked to train {begun} times in 24 hours. Ask the aggregator's operator "
            "why, before raising policy.max_rounds_per_day.",
        )


def check_repeats(home: NodeDirectory, parent: ModelRef) -> None:
    """Raise Declined if too many totals with an update from this model could be compared with each other.

    Past the policy's number, each further update waits twice as long as the one before. So their count grows
    with the logarithm of time, and a site waits about as long as the trouble has lasted.
    """
    sent = home.journal.updates.unpublished(parent)
    if (extra := len(sent) - home.settings.policy.max_updates_per_model) < 0:
        return
    # Either way, since the clock may have been set back.
    if (hours := _FIRST_WAIT_HOURS * 2**extra - abs(time.time() - sent[-1]) / 3600) > 0:
        raise Declined(
            "too_many_updates",
            f"{len(sent)} updates from model {parent.version} have left this site with no new model "
            f"published. It sends another in {math.ceil(hours)} hours. Ask the aggregator's operator why.",
        )
