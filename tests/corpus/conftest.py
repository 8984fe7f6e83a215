import pytest

from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import read_corpus


@pytest.fixture
def read(tmp_path):
    """Save files, given by name as text or bytes, and read the first (or, of several, their folder)."""

    def save_and_read(files, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_corpus(
            tmp_path if len(files) > 1 else tmp_path / next(iter(files)), options=ReadOptions(**options)
        )

    return save_and_read
