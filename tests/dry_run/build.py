"""Installs onnxruntime-gpu in a folder, and builds cuda.cc under the names of the libraries that it links."""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PACKAGES = ("onnxruntime-gpu", "nvidia-cuda-runtime==13.0.*", "nvidia-cuda-crt==13.0.*")


def output_of(*command):
    return subprocess.check_output([str(part) for part in command], text=True)


def build(folder):
    """Return the environment variables under which Python runs onnxruntime-gpu on the stand-in."""
    packages, libraries = folder / "packages", folder / "libraries"
    if not packages.exists():
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", packages)
        output_of(*pip, "--constraint", ROOT / "constraints.txt", *PACKAGES)
        (packages / "nvidia").rename(folder / "toolkit")  # or ONNX Runtime would load the real runtime
    libraries.mkdir(exist_ok=True)
    provider = packages / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    imports = re.findall(r" U (_*cu\w+)(?:@(\S+))?", output_of("nm", "--dynamic", provider))
    # Weak, so that cuda.cc's definitions win. The loader also wants each name under its library's version.
    defaults = (f'extern "C" [[gnu::weak]] int {name}() {{ return 0; }}\n' for name, _ in imports)
    (folder / "defaults.cc").write_text("".join(defaults))
    (folder / "versions").write_text(
        "".join(
            f"{version} {{ {''.join(f'{name};' for name, of in imports if of == version)} }};\n"
            for version in {version for _, version in imports} - {""}
        )
    )
    sources, built = (HERE / "cuda.cc", folder / "defaults.cc"), libraries / "libdry.so"
    flags = ("-std=c++17", "-shared", "-fPIC", f"-Wl,--version-script={folder / 'versions'}")
    output_of("g++", *flags, "-I", folder / "toolkit/cu13/include", *sources, "-o", built)
    for name in re.findall(r"NEEDED.*\[(libcu.*)\]", output_of("readelf", "--dynamic", provider)):
        (libraries / name).unlink(missing_ok=True)
        (libraries / name).symlink_to(built)
    return {"LD_LIBRARY_PATH": str(libraries), "PYTHONPATH": str(packages)}
