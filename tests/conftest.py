import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("finer", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("finer")


@pytest.fixture(scope="session")
def corpora():
    """The folder of public corpora, which the repository does not hold."""
    folder = os.environ.get("FINER_CORPORA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FINER_CORPORA does not name a folder of corpora")
    return Path(folder)
