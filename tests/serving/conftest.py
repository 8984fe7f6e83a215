import pytest

from tests.serving.models import lexicon_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("serving"))


@pytest.fixture(autouse=True)
def _own_export_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
