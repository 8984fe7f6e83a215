import pytest

from finer.node.storage.examples import ExampleStore
from finer_core.files import write_atomic
from finer_core.trust.sealing import Sealer, SealingKeys


@pytest.fixture
def open_store(tmp_path):
    """Open a store under a fixed key, so that its hold-out is the same in every run."""

    def opened(name="store", key=1):
        keys = SealingKeys(fingerprint_key=bytes([key]) * 32, keys=(bytes([key + 1]) * 32,))
        write_atomic(tmp_path / f"key{key}", keys.encode(), private=True)
        return ExampleStore(tmp_path / name / "examples.db", Sealer.load(tmp_path / f"key{key}"))

    return opened


@pytest.fixture
def store(open_store):
    return open_store()
