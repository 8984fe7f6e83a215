import pytest

from finer_core.text.windows import Windower
from tests.serving.models import save_lexicon_model


@pytest.fixture(scope="session")
def tokenizer_json(tmp_path_factory):
    return save_lexicon_model(tmp_path_factory.mktemp("text") / "model").tokenizer_json


@pytest.fixture(scope="session")
def windower(tokenizer_json):
    return Windower(tokenizer_json, max_tokens=32)
