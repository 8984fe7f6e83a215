import pytest

from tests.serving.models import lexicon_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("backfill"))
