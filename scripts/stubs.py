"""Generate the gRPC stubs from proto/, or with --check fail if the committed ones differ."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMITTED = ROOT / "services/finer/v1"


def generate() -> dict[str, bytes]:
    protos = sorted(str(path) for path in (ROOT / "proto").rglob("*.proto"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # protoc finds plugins on PATH
    with tempfile.TemporaryDirectory() as out:
        outputs = [f"--{kind}_out={out}" for kind in ("python", "grpc_python")]
        outputs += [f"--{kind}_out=quiet:{out}" for kind in ("mypy", "mypy_grpc")]
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *protos]
        subprocess.run(command, check=True, env={**os.environ, "PATH": path})
        return {file.name: file.read_bytes() for file in Path(out, "finer/v1").iterdir()}


def main() -> None:
    fresh = generate()
    present = {file.name: file.read_bytes() for file in COMMITTED.glob("*_pb2*")}
    stale = sorted(name for name in fresh | present if fresh.get(name) != present.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"{', '.join(stale)}: not what proto/ generates. Run `make stubs`.")
    for name in stale:
        if name in fresh:
            (COMMITTED / name).write_bytes(fresh[name])
        else:
            (COMMITTED / name).unlink()


if __name__ == "__main__":
    main()
