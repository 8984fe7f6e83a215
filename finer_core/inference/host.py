"""Find this host's usable cores and GPU, and give memory back to it."""

import ctypes
import math
import os
import re
from contextlib import suppress
from pathlib import Path

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # in the driver's CUdevice_attribute
# ONNX Runtime, torch, CUDA, cuBLAS and C++ tell a shortage from other failures only in words.
_SHORTAGE = re.compile(
    "Available memory of|Failed to allocate|can't allocate memory|out of memory|ALLOC_FAILED|bad_alloc"
)


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Count the cores that affinity and cgroup quotas allow this process.

    ONNX Runtime would count the host's, and then be throttled.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_quota(cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us")]
    group = Path()
    with suppress(OSError):
        group = Path(membership.read_text().partition("0::/")[2].partition("\n")[0])
    quotas += [_quota(cgroups / folder / "cpu.max") for folder in (group, *group.parents)]
    return max(1, int(min(cores, *quotas)))


def missing_gpu() -> str | None:
    """Return why the NVIDIA driver offers no GPU, or None if it offers one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this host has no NVIDIA driver (libcuda.so.1)"
    count = ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return (
            f"the NVIDIA driver offers no GPU (CUDA error {code}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return None if count.value else "the NVIDIA driver offers no GPU"


def why_gpu_fails(error: Exception, *, library: str, built_for: str) -> str:
    """Return the cause and remedy of a failed trial on the GPU, by a library built for CUDA `built_for`."""
    said = str(error).strip().partition("\n")[0]
    if missing := missing_gpu():
        return missing
    driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
    version, major, minor = (ctypes.c_int() for _ in range(3))
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGetName(name, len(name), 0)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, 0)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, 0)
    if version.value // 1000 < int(built_for.partition(".")[0]):
        return (
            f"the NVIDIA driver supports CUDA {version.value // 1000}.{version.value % 1000 // 10}, and "
            f"{library} is built for CUDA {built_for}; upgrade the driver"
        )
    gpu = f"{name.value.decode(errors='replace')} (compute capability {major.value}.{minor.value})"
    if "no kernel image" in str(error):
        return f"this build of {library} has no code for the {gpu}; docs/gpu.md lists the GPUs that it has"
    return f"a trial on the {gpu} failed ({said}); check nvidia-smi, and the GPU's free memory"


def is_shortage(error: Exception) -> bool:
    """Return whether a library failed for lack of memory, on the host or the GPU."""
    return isinstance(error, MemoryError) or bool(_SHORTAGE.search(str(error)))


def return_free_memory() -> None:
    """Hand freed memory back to the system. glibc would keep most of an unloaded model's."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _quota(*files: Path) -> float:
    try:
        allowed, period = map(int, " ".join(file.read_text() for file in files).split())
    except (OSError, ValueError):  # no such controller, or "max"
        return math.inf
    return allowed / period if allowed > 0 else math.inf
