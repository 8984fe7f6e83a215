import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest

from finer.v1 import federation_pb2
from finer_core.secagg import messages


@pytest.mark.skipif(not shutil.which("buf"), reason="buf is not installed")
def test_the_protos_pass_buf_lint():
    lint = subprocess.run(["buf", "lint"], cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert lint.returncode == 0, lint.stdout


@pytest.mark.parametrize("kind", [k for k in vars(messages).values() if dataclasses.is_dataclass(k)])
def test_each_secure_sum_message_is_mirrored_field_for_field(kind):
    mirror = getattr(federation_pb2, kind.__name__).DESCRIPTOR

    assert [field.name for field in mirror.fields] == [field.name for field in dataclasses.fields(kind)]
