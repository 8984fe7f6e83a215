import pytest

from tests.node.lexicon import Site, save_base
from tests.privacy.conftest import empty, encoders_built_in_turn
from tests.services.conftest import federation, tiny_base
from tests.services.rig import Federation

__all__ = ["empty", "encoders_built_in_turn", "federation", "tiny_base"]


@pytest.fixture(scope="session")
def lexicon_base(tmp_path_factory):
    return save_base(tmp_path_factory.mktemp("lexicon") / "base")


@pytest.fixture
def site(tmp_path, lexicon_base):
    """Makes one annotated site with these settings, to which a test publishes models by hand."""

    def make(settings=None):
        quick = {"gate.min_support": 5, "tagger.precision": "fp32"}
        return Site(Federation(tmp_path, lexicon_base, sites=("a",), node=quick | (settings or {})))

    return make
