"""One graph of a release, loaded on one device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnxruntime as ort

from finer_core.errors import FinerError, MemoryShortage
from finer_core.inference import cuda
from finer_core.inference.batches import by_window, fill, join, pack, pack_tight
from finer_core.inference.host import is_shortage, usable_cores
from finer_core.inference.options import Device, EngineOptions
from finer_core.release.manifest import PACKED, TENSORS, Precision, Release, graph_file, precisions_of
from finer_core.text.decode import Logits
from finer_core.text.windows import ModelInput

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": cuda.PROVIDER}
_BATCH_TOKENS = {"cpu": 256, "cuda": 2048}


def lanes(device: Device, options: EngineOptions) -> int:
    """Return how many batches may run at once: one for each CPU thread, or one on a GPU."""
    return 1 if device == "cuda" else options.threads or usable_cores()


class Session:
    """Runs one graph: a batch on all threads, which is soonest done, or one on each of `lanes` threads.

    Lanes get through a backlog faster, as no thread waits for another. Both ways give the same logits.
    """

    def __init__(
        self,
        release: Release,
        device: Device,
        precision: Precision,
        options: EngineOptions,
        *,
        packed: bool = False,
    ) -> None:
        """Load the release's graph for `precision`, or with `packed` its fp16 graph for a GPU."""
        if precision not in precisions_of(release.manifest.graph):
            raise FinerError(
                f"release {release.version} is a stock export, with no {precision} graph. Use fp32."
            )
        self.device, self.precision, self.packed = device, precision, packed
        self._release, self._options = release, options
        self._path = release.folder / (PACKED if packed else graph_file(precision))
        self.lanes = lanes(device, options)
        self.batch_tokens = max(options.batch_tokens or _BATCH_TOKENS[device], release.manifest.max_tokens)
        self._all_threads = self._one_thread = self._load(self.lanes)
        self._captured = cuda.CapturedGraph(self._all_threads) if packed else None

    def open_lanes(self) -> None:
        """Load the one-thread session that lanes run on.

        ONNX Runtime fixes threads at load, so lanes take a second copy of the layers' weights.
        """
        if self.lanes > 1:
            self._one_thread = self._load(1)

    def fills_lanes(self, tokens: int) -> bool:
        """Return whether there are several lanes, and `tokens` would give each a full batch."""
        return self.lanes > 1 and tokens >= self.lanes * self.batch_tokens

    def run(self, windows: Sequence[ModelInput], *, lane: bool = False) -> list[Logits]:
        """Run one batch, and return each window's (words, labels) logits.

        The windows hold at most `batch_tokens` tokens together. With `lane`, the batch takes one thread.
        """
        if self.device == "cuda":
            return cuda.GPU_THREAD.submit(self._run, self._all_threads, windows).result()
        return self._run(self._one_thread if lane else self._all_threads, windows)

    @contextmanager
    def explaining(self, failure: str) -> Iterator[None]:
        """Quote a failure in the block as FinerError or MemoryShortage. No note may be in play."""
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no base class
            if not is_shortage(error):
                raise FinerError(f"{self._path}: {failure} on {self.device}: {error}") from None
            cap = f", raise gpu_memory_mb from {self._options.gpu_memory_mb:,}" * (self.device == "cuda")
            raise MemoryShortage(
                f"{self._path}: out of memory on {self.device}. Free some{cap}, or lower batch_tokens from "
                f"{self.batch_tokens:,}."
            ) from None

    def _run(self, session: ort.InferenceSession, windows: Sequence[ModelInput]) -> list[Logits]:
        width = self._release.manifest.max_tokens
        if self._captured:
            _, wanted, lengths = join(windows)
            found = self._captured.run(pack_tight(windows, tokens=self.batch_tokens, width=width))
            return by_window(found[wanted], wanted, lengths)
        if self._release.manifest.graph == "stock":
            feeds = ({"input_ids": window.input_ids, "wanted": window.first_pieces} for window in windows)
            return [session.run(["logits"], feed)[0] for feed in feeds]
        on_gpu = self.device == "cuda"
        # cuBLAS picks its order of additions by shape, so only one shape gives a note one answer.
        feed = pack(windows, width=width if on_gpu else None)
        binding = session.io_binding()
        for name, array in (fill(feed, self.batch_tokens) if on_gpu else feed).items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits", self.device)
        session.run_with_iobinding(binding)
        (logits,) = binding.copy_outputs_to_cpu()
        return by_window(logits, feed["wanted"], feed["lengths"])

    def _load(self, threads: int) -> ort.InferenceSession:
        path, layers = self._path, self._release.manifest.layers
        provider = _PROVIDERS[self.device]
        on_gpu = {"gpu_mem_limit": self._options.gpu_memory_mb << 20, "use_tf32": 0}
        on_gpu |= cuda.CAPTURING if self.packed else {}
        providers = [(provider, on_gpu if self.device == "cuda" else {})]
        ort.set_default_logger_severity(cuda.FATAL_ONLY)
        # Given the bytes, ONNX Runtime copies them. Left to itself it would keep the file mapped, and damage
        # to the file would then change a running model's answers or kill the process.
        settings, tensors = _settings(threads), np.memmap(self._release.folder / TENSORS, np.uint8, "r")
        settings.add_external_initializers_from_files_in_memory([TENSORS], [tensors], [tensors.size])
        with self.explaining("ONNX Runtime cannot load it"):
            session = ort.InferenceSession(path, settings, providers, enable_fallback=False)
        if provider not in session.get_providers():
            raise FinerError(
                f"{path}: ONNX Runtime fell back from {self.device}. Check nvidia-smi, and restart."
            )
        fused = sum(
            node.op_type in ("Attention", "PackedMultiHeadAttention")
            for part in session.get_provider_graph_assignment_info()
            if part.ep_name == provider
            for node in part.get_nodes()
        )
        if self._release.manifest.graph == "tuned" and fused != layers:
            raise FinerError(
                f"{path}: {fused} of {layers} layers have fused attention on {self.device}. "
                "Export the model again, with the ONNX Runtime version that FINER asks for."
            )
        return session


def _settings(threads: int) -> ort.SessionOptions:
    settings = ort.SessionOptions()
    settings.log_severity_level = cuda.FATAL_ONLY
    settings.intra_op_num_threads = threads
    settings.enable_mem_pattern = False  # it would keep a plan for every batch shape ever seen
    # Threads spin only within a run, and briefly, so they take no core from a learner on the same host.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    settings.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return settings
