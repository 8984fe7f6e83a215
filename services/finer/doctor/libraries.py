"""Checks of the install, and of whether ONNX Runtime and PyTorch can use the GPU."""

import importlib.metadata
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec

from finer.doctor import probe
from finer.doctor.findings import Finding, fail, ok, warn
from finer.doctor.probe import ProbeResult
from finer.runtime.extras import NODE_PACKAGES
from finer_core.errors import FinerError
from finer_core.inference.host import missing_gpu
from finer_core.inference.options import DeviceChoice

_JOBS = {"onnxruntime": "tagging", "torch": "training"}
_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")
_TRIAL_SECONDS = 300
_AFRESH = (
    "Run `pip uninstall onnxruntime onnxruntime-gpu`, then install FINER with one extra, `cpu` or `gpu`."
)
_GPU_BUILD = {
    "onnxruntime": "Run `pip uninstall onnxruntime`, then install FINER with its `gpu` extra.",
    "torch": "Run `pip uninstall torch`, then install a CUDA build of it.",
}


def install(*, node: bool) -> Iterator[Finding]:
    """Report the versions of FINER and Python. With `node`, fail if a package that it needs is missing."""
    versions = f"FINER {importlib.metadata.version('finer-fl')} on Python {platform.python_version()}"
    missing = [name for name in NODE_PACKAGES if find_spec(name) is None]
    if not missing:
        yield ok("install", f"{versions}, with all that a node needs")
    elif node:
        remedy = "Install FINER with its `cpu` extra, or `gpu` on a host that has an NVIDIA GPU."
        yield fail("install", f"{versions} lacks {', '.join(missing)}, which a node needs", remedy)
    else:
        yield ok("install", f"{versions}; a node would also need the `cpu` or `gpu` extra")


def runtimes(devices: Mapping[str, DeviceChoice]) -> Iterator[Finding]:
    """Try ONNX Runtime and PyTorch in child processes. `devices` has what the settings ask of each."""
    installed = [name for name in _RUNTIMES if any(importlib.metadata.distributions(name=name))]
    if len(installed) > 1:
        yield fail("runtime", "onnxruntime and onnxruntime-gpu are both installed, and share files", _AFRESH)
    elif installed and find_spec("onnxruntime") is None:
        yield fail("runtime", f"{installed[0]} has lost its files, as when the other is uninstalled", _AFRESH)
    trials = {library: _try(library) for library in _JOBS if find_spec(library)}
    yield from judge(trials, devices, no_gpu=missing_gpu())


def judge(
    trials: Mapping[str, ProbeResult], devices: Mapping[str, DeviceChoice], *, no_gpu: str | None
) -> Iterator[Finding]:
    """Turn the libraries' trials into findings. `no_gpu` says why the host has no GPU, or is None."""
    for library, trial in trials.items():
        if trial.broken:
            remedy = (
                _AFRESH if library == "onnxruntime" else "Run `pip uninstall torch`, and install FINER again."
            )
            yield fail("runtime", f"{library} does not load ({trial.broken})", remedy)
        else:
            yield _device(library, trial, devices.get(library, "auto"), no_gpu)
    majors = {library: trial.cuda_version.partition(".")[0] for library, trial in trials.items()}
    if len({major for major in majors.values() if major.isdecimal()}) > 1:
        built = " and ".join(f"{library} for CUDA {major}" for library, major in majors.items())
        remedy = "Install a build of torch for ONNX Runtime's CUDA: the learner loads both into one process."
        yield warn("runtime", f"the builds differ: {built}", remedy)


def _device(library: str, trial: ProbeResult, wanted: DeviceChoice, no_gpu: str | None) -> Finding:
    job = f"{_JOBS[library]} ({library} {trial.version})"
    if wanted == "cpu":
        return ok("gpu", f"{job} runs on the CPU, as the settings ask")
    if not trial.cuda_problem:
        return ok("gpu", f"{job} runs on the GPU, with CUDA {trial.cuda_version}")
    if no_gpu and wanted == "auto" and not (library == "onnxruntime" and trial.cuda_version):
        return ok("gpu", f"{job} runs on the CPU: {no_gpu}")
    if no_gpu:
        cause = no_gpu
        remedy = "Check nvidia-smi, and start a container with the GPU; or set the device to cpu."
    elif not trial.cuda_version:
        cause, remedy = "it is a CPU build, although this host has a GPU", _GPU_BUILD[library]
    else:
        cause = trial.cuda_problem
        remedy = (
            f"It needs a GPU that docs/gpu.md lists, and a driver for CUDA {trial.cuda_version} or later."
        )
    if wanted == "cuda":
        return fail("gpu", f"{job} is set to the GPU, and cannot use it: {cause}", remedy)
    return warn("gpu", f"{job} falls back to the CPU: {cause}", remedy)


def _try(library: str) -> ProbeResult:
    command = [sys.executable, "-Pm", probe.__name__, library]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return ProbeResult(broken=f"no answer in {_TRIAL_SECONDS} seconds")
    try:
        return ProbeResult.decode(done.stdout.strip().rpartition(b"\n")[2], place=library)
    except FinerError:
        return ProbeResult(broken=f"it crashed, with status {done.returncode}")
