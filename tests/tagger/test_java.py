import shutil
import subprocess
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "examples/java/run.sh"
JARS = [f"/usr/share/java/{name}.jar" for name in ("grpc-netty", "netty-handler", "perfmark-api")]
NEEDED = (*JARS, "/usr/bin/grpc_java_plugin", "/usr/bin/protoc")


@pytest.mark.skipif(
    not (shutil.which("javac") and all(Path(path).exists() for path in NEEDED)),
    reason="the packages named in examples/java/run.sh are not installed",
)
def test_the_java_example_slices_its_string_by_utf16_offsets(tagger):
    output = subprocess.check_output([RUN, tagger.address], input="🙂 Oriel Vask, 🙂 Zoe\u0301".encode())
    assert output.decode().splitlines() == ["3\t13\tNAME\tOriel Vask", "18\t22\tNAME\tZoe\u0301"]
