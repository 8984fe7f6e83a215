import threading

import pytest

from finer.aggregator.mailbox import InstructionMailbox
from finer.node.rounds import plan_executor
from finer.simulate.consortium import dither_key
from finer_core.federation.site import update_vector
from finer_core.learning.trainer import LocalTrainer
from tests.learning.tiny import save_encoder
from tests.services.rig import OLD, Federation


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("base"))


@pytest.fixture
def federation(tmp_path, tiny_base, monkeypatch):
    """Makes a federation whose sites have annotated the first task's types. Nothing is started."""
    # Learners that are threads share torch's generator, so they take turns.
    lock, train = threading.Lock(), LocalTrainer.train

    def train_alone(*arguments, **options):
        with lock:
            return train(*arguments, **options)

    monkeypatch.setattr(LocalTrainer, "train", train_alone)
    made = []

    def make(*, count=60, **options):
        made.append(federation := Federation(tmp_path, tiny_base, **options))
        for site in federation.sites:
            federation.annotate(site, OLD, count=count)
        return federation

    yield make
    for federation in made:
        federation.close()


@pytest.fixture
def simulated_dither(monkeypatch):
    """Makes learners that are threads round a 16-bit update as the simulator does."""

    def seeded(plan, *arguments, site, **options):
        return update_vector(plan, *arguments, site=site, dither_key=dither_key(plan, site), **options)

    monkeypatch.setattr(plan_executor, "update_vector", seeded)


@pytest.fixture
def tamper(monkeypatch):
    """Makes the aggregator lie: `change(site, instruction)` may alter each instruction before it is sent."""

    def install(change):
        ask = InstructionMailbox.ask

        def altered(self, instructions, **options):
            for site, instruction in instructions.items():
                change(site, instruction)
            return ask(self, instructions, **options)

        monkeypatch.setattr(InstructionMailbox, "ask", altered)

    return install
