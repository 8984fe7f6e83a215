import threading
from contextlib import ExitStack

import pytest

from finer_core.learning import network
from tests.learning.conftest import base
from tests.services.conftest import federation, tamper, tiny_base
from tests.services.rig import Federation

__all__ = ["base", "federation", "tamper", "tiny_base"]


@pytest.fixture(autouse=True)
def encoders_built_in_turn(monkeypatch):
    """Building one patches torch's initialisers for a moment. Two at once would leave them patched."""
    lock, build = threading.Lock(), network._encoder

    def build_alone(base):
        with lock:
            return build(base)

    monkeypatch.setattr(network, "_encoder", build_alone)


@pytest.fixture
def empty(tmp_path, tiny_base):
    """Makes a federation whose sites have no notes yet. Nothing is started."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Federation(tmp_path, tiny_base, **options))
