import pytest
import torch

from tests.learning.tiny import save_encoder


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    torch.set_num_threads(1)
    return save_encoder(tmp_path_factory.mktemp("encoder"))
