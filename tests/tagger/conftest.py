import pytest

from benchmarks.tagbench.process import running_tagger
from finer.client import Client
from tests.serving.models import lexicon_release
from tests.tagger.calls import SMALL, connected


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("tagger"))


@pytest.fixture(scope="session")
def tagger(release):
    with running_tagger(release.folder, *SMALL, "--threads", 2) as running:
        yield running


@pytest.fixture(scope="session")
def stub(tagger):
    with connected(tagger) as made:
        yield made


@pytest.fixture(scope="session")
def client(tagger):
    with Client(tagger.address, insecure=True) as made:
        yield made
