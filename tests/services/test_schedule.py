"""In 2027, Madrid's clocks go from 02:00 to 03:00 on 28 March, and back on 31 October, at 01:00 UTC."""

from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import REGISTRY

from finer.aggregator.schedule import Scheduler
from finer.aggregator.settings import Schedule
from finer.aggregator.storage.round_store import RoundStore
from finer.aggregator.storage.schema import open_database

SPRING, AUTUMN = datetime(2027, 3, 28, tzinfo=UTC), datetime(2027, 10, 31, tzinfo=UTC)


def openings(folder, cron, midnight, *, down=(), restarting=False, catch_up=True):
    """When rounds are queued before 04:00 UTC, with a look every ten minutes but those that are `down`."""
    ledger = RoundStore(open_database(folder / "db"))
    schedule = Schedule(cron=cron, timezone="Europe/Madrid", catch_up=catch_up)
    now, times = midnight, []

    def steady():
        return now.timestamp()

    scheduler = Scheduler(schedule, ledger, now=now, steady=steady)
    for minute in range(10, 240, 10):
        now = midnight + timedelta(minutes=minute)
        if minute in down:
            continue
        if restarting and minute - 10 in down:
            scheduler = Scheduler(schedule, ledger, now=now, steady=steady)
        scheduler.tick(now)
        if round := ledger.unfinished():
            ledger.end(round.number, "idle", "")
            times.append(f"{now:%H:%M}")
    return times


@pytest.mark.parametrize(
    ("cron", "midnight", "expected"),
    [
        ("30 2 * * *", SPRING, ["01:00"]),
        ("30 2 * * *", AUTUMN, ["00:30"]),
        ("0 4 * * *", SPRING, ["02:00"]),
        ("0 4 * * *", AUTUMN, ["03:00"]),
        ("0 * * * *", SPRING, ["01:00", "02:00", "03:00"]),
        ("0 * * * *", AUTUMN, ["01:00", "02:00", "03:00"]),
    ],
)
def test_a_change_of_clocks_neither_skips_nor_repeats_a_round(tmp_path, cron, midnight, expected):
    assert openings(tmp_path, cron, midnight) == expected


@pytest.mark.parametrize(
    ("restarting", "catch_up", "expected"),
    [(False, True, ["01:10"]), (True, True, ["01:10"]), (True, False, [])],
)
def test_a_round_missed_before_the_repeated_hour_runs_at_most_once_in_it(
    tmp_path, restarting, catch_up, expected
):
    options = {"down": range(20, 70), "restarting": restarting, "catch_up": catch_up}

    assert openings(tmp_path, "30 2 * * *", AUTUMN, **options) == expected


START, DAY = datetime(2027, 5, 1, tzinfo=UTC), 24 * 60


def jumped(folder, wrong_by, *, cron="0 2 * * *", catch_up=True):
    """The true day and time of each round in three days. `wrong_by` maps a minute to the clock's error."""
    ledger, minute, error, times = RoundStore(open_database(folder / "db")), 0, 0, []
    scheduler = Scheduler(
        Schedule(cron=cron, catch_up=catch_up), ledger, now=START, steady=lambda: 60 * minute
    )
    for minute in range(30, 3 * DAY, 30):
        error = wrong_by.get(minute, error)
        scheduler.tick(START + timedelta(minutes=minute + error))
        if round := ledger.unfinished():
            ledger.end(round.number, "idle", "")
            times.append(f"{START + timedelta(minutes=minute):%d %H:%M}")
    return times


NIGHTLY = ["01 02:00", "02 02:00", "03 02:00"]


@pytest.mark.parametrize(
    ("wrong_by", "catch_up", "extra"),
    [
        ({600: 90 * DAY, 660: 0}, True, ["01 10:00"]),
        ({600: 90 * DAY, 660: 0}, False, []),
        ({600: 90 * DAY}, True, ["01 10:00"]),
        ({600: -90 * DAY}, True, []),
        ({600: -90 * DAY, 660: 0}, True, ["01 11:00"]),
        ({150: -60, 300: 0}, True, []),
        ({minute: 90 * DAY * (minute % 60 == 0) for minute in range(600, 1200, 30)}, True, ["01 10:00"]),
    ],
    ids=["ahead and back", "no catching up", "ahead", "back", "back and ahead", "over a round", "flapping"],
)
def test_rounds_go_on_after_the_clock_jumps_with_at_most_one_more(tmp_path, wrong_by, catch_up, extra):
    assert jumped(tmp_path, wrong_by, catch_up=catch_up) == sorted(NIGHTLY + extra)


def test_each_jump_is_logged_and_counted_and_steady_time_is_not(tmp_path, caplog):
    def counted():
        name = "finer_aggregator_clock_jumps_total"
        return [REGISTRY.get_sample_value(name, {"direction": way}) for way in ("ahead", "back")]

    before = counted()

    jumped(tmp_path, {600: 90 * DAY, 660: 0}, cron="")

    assert counted() == [count + 1 for count in before]
    assert [(record.msg, record.fields["seconds"]) for record in caplog.records] == [
        ("clock jumped", 7_776_000),
        ("clock jumped", -7_776_000),
    ]
