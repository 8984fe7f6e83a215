"""ONNX Runtime on a GPU: whether it works there, the thread that runs it, and a captured graph."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

from finer_core.inference.batches import Feed
from finer_core.inference.host import is_shortage, missing_gpu, why_gpu_fails
from finer_core.text.decode import Logits

PROVIDER = "CUDAExecutionProvider"
FATAL_ONLY = 4  # ONNX Runtime's own log bypasses ours, and an error in it can quote a token id

# Attention may take the flash (1), memory-efficient (2) or plain (16) kernel, and not TensorRT's closed one.
CAPTURING = {"enable_cuda_graph": 1, "sdpa_kernel": 1 | 2 | 16}

GPU_THREAD = ThreadPoolExecutor(1, "gpu")
"""Runs every batch. A captured graph belongs to its thread, and other work would spoil a capture."""


@cache
def cuda_problem() -> str | None:
    """Return why CUDA cannot be used here, or None if it can.

    It tries a small model, since ONNX Runtime lists the provider even when it cannot load.
    """
    if problem := missing_gpu():
        return problem
    if PROVIDER not in ort.get_available_providers():
        return "this ONNX Runtime is the CPU build; install FINER's `gpu` extra in place of `cpu`"
    with redirect_stdout(io.StringIO()) as printed:  # it prints its failures, and raises none
        ort.preload_dlls()
    if failures := [line for line in printed.getvalue().splitlines() if line.startswith("Failed")]:
        return f"{failures[0]}; install FINER's `gpu` extra again"
    ort.set_default_logger_severity(FATAL_ONLY)
    try:
        trial = ort.InferenceSession(get_example("sigmoid.onnx"), providers=[PROVIDER], enable_fallback=False)
        if PROVIDER not in trial.get_providers():
            return "ONNX Runtime cannot load its CUDA provider; install FINER's `gpu` extra again"
        trial.run(None, {given.name: np.zeros(given.shape, np.float32) for given in trial.get_inputs()})
    except Exception as error:  # ONNX Runtime's errors share no base class
        if not is_shortage(error):  # a full GPU may have room by the time that a model loads
            return why_gpu_fails(error, library="ONNX Runtime", built_for=ort.cuda_version)
    return None


class CapturedGraph:
    """Runs a session on buffers that never move, so that each run after the first is one launch."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self._session, self._binding = session, session.io_binding()
        self._buffers: dict[str, ort.OrtValue] = {}

    def run(self, feed: Feed) -> Logits:
        """Return every token's logits. Call it on `GPU_THREAD`, and always with the same shapes."""
        if not self._buffers:
            self._bind(feed)
        for name, array in feed.items():
            self._buffers[name].update_inplace(array)
        self._session.run_with_iobinding(self._binding)
        logits: Logits = self._buffers["logits"].numpy()
        return logits

    def _bind(self, feed: Feed) -> None:
        buffers = {name: ort.OrtValue.ortvalue_from_numpy(array, "cuda") for name, array in feed.items()}
        for name, buffer in buffers.items():
            self._binding.bind_ortvalue_input(name, buffer)
        shape = (len(feed["input_ids"]), self._session.get_outputs()[0].shape[1])
        buffers["logits"] = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, "cuda")
        self._binding.bind_ortvalue_output("logits", buffers["logits"])
        self._buffers = buffers
