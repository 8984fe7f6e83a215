import asyncio
import gc
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from finer.runtime.workers import WorkerError, Workers


class Table:
    pass


class Guest:
    def __init__(self, table, note=""):
        self.table, self.number = table, int(note or 0)

    def where(self):
        return os.getpid(), id(self.table)

    def tables(self):
        return sum(isinstance(each, Table) for each in gc.get_objects())

    def sleep(self):
        time.sleep(60)


@pytest.fixture
def with_workers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    async def start(scenario, size, options):
        with closing(Workers(size, **options)) as workers:
            await workers.start()
            await scenario(workers)

    return lambda scenario, size=1, **options: asyncio.run(start(scenario, size, options))


def test_work_goes_to_the_least_loaded_and_what_is_shared_goes_once_and_is_freed(with_workers):
    async def scenario(workers):
        old, new = Table(), Table()
        guests = [workers.host(load, Guest, [old]) for load in (10, 1, 1)]
        heavy, light, other = [await guest.call(Guest.where) for guest in guests]
        assert heavy[0] != light[0]
        assert light == other
        last = workers.host(1, Guest, [new])
        assert await last.call(Guest.tables) == 2
        for guest in guests:
            guest.close()
        del old
        await asyncio.sleep(0)
        assert await last.call(Guest.tables) == 1

    with_workers(scenario, 2)


def test_an_error_quotes_no_note_and_a_stuck_worker_is_killed(with_workers):
    async def scenario(workers):
        table = Table()
        with pytest.raises(WorkerError, match="unexpected ValueError") as caught:
            await workers.host(1, Guest, [table], "Quorn").call(Guest.where)
        assert "Quorn" not in str(caught.value)
        workers._ready[0]._patience = 0  # not from the start, which a busy host makes slow
        with pytest.raises(WorkerError, match="ended"):
            await workers.host(1, Guest, [table]).call(Guest.sleep)

    lost = []
    with_workers(scenario, on_lost=lost.append)
    assert lost == [-9]


def test_workers_end_with_a_parent_that_is_killed():
    code = (
        "import asyncio; from finer.runtime.workers import Workers\n"
        "async def main(): await (kept := Workers(1)).start(); print(flush=True); await asyncio.sleep(60)\n"
        "asyncio.run(main())"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    deadline = time.monotonic() + 20
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
