import pytest

from benchmarks.tagbench.process import running_tagger
from finer.client import Client
from tests.clinical.site import clinical_release, write_site
from tests.tagger.calls import SMALL


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return clinical_release(tmp_path_factory.mktemp("clinical"))


@pytest.fixture(scope="session")
def site_flags(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="session")
def tagger(release, site_flags):
    flags = (*SMALL, *site_flags, "--http-listen", "127.0.0.1:0", "--max-note-characters", 100_000)
    with running_tagger(release.folder, *flags) as running:
        running.wait_for(lambda: running.events("serving model"))
        yield running


@pytest.fixture(scope="session")
def client(tagger):
    with Client(tagger.address, insecure=True) as made:
        yield made
