from contextlib import ExitStack

import pytest

from tests.learning.conftest import base
from tests.services.conftest import federation, tamper, tiny_base
from tests.services.rig import Federation

__all__ = ["base", "federation", "tamper", "tiny_base"]


@pytest.fixture
def empty(tmp_path, tiny_base):
    """Makes a federation whose sites have no notes yet. Nothing is started."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Federation(tmp_path, tiny_base, **options))
