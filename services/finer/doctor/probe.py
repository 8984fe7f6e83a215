"""Tries one library on this host. It runs as a process of its own, because a broken one can crash."""

import sys

from finer_core.records import Record


class ProbeResult(Record):
    """What trying one library showed. An empty `cuda_problem` means that it can use the GPU, if it loads."""

    version: str = ""
    broken: str = ""  # why it cannot run at all
    cuda_version: str = ""  # empty for a CPU build
    cuda_problem: str = ""


def _onnxruntime() -> ProbeResult:
    import onnxruntime as ort

    from finer_core.inference.cuda import cuda_problem

    built = "CUDAExecutionProvider" in ort.get_available_providers()
    return ProbeResult(
        version=ort.__version__,
        cuda_version=str(getattr(ort, "cuda_version", "") or "unknown") if built else "",
        cuda_problem=cuda_problem() or "",
    )


def _torch() -> ProbeResult:
    import torch

    from finer_core.learning.hardware import cuda_problem

    return ProbeResult(
        version=str(torch.__version__),
        cuda_version=torch.version.cuda or "",
        cuda_problem=cuda_problem() or "",
    )


def main(library: str) -> None:
    """Try "onnxruntime" or "torch", and print the result as JSON on the last line."""
    try:
        trial = {"onnxruntime": _onnxruntime, "torch": _torch}[library]()
    except Exception as error:  # no note is in play, so the library's own words are safe
        trial = ProbeResult(broken=f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
    print(f"\n{trial.model_dump_json()}")


if __name__ == "__main__":
    main(sys.argv[1])
