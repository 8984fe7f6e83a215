"""Time a peer's bare model on length-sorted batches. Runs in the peers' environment; JSON in, JSON out."""

import importlib.metadata
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]
Runner = Callable[[list[Feed]], object]


def optimum(model: str, folder: Path, threads: int, _: list[Feed]) -> Iterator[tuple[str, Runner]]:
    """Optimum's export with its O2 fusions, then its dynamic int8, whose scales span the batch."""
    import onnx
    import onnxruntime as ort
    from optimum.onnxruntime import (
        AutoOptimizationConfig,
        AutoQuantizationConfig,
        ORTModelForTokenClassification,
        ORTOptimizer,
        ORTQuantizer,
    )

    exported = ORTModelForTokenClassification.from_pretrained(model, export=True)
    ORTOptimizer.from_pretrained(exported).optimize(AutoOptimizationConfig.O2(), folder)
    quantising = AutoQuantizationConfig.avx2(is_static=False, per_channel=True, reduce_range=True)
    quantising.weights_dtype = ort.quantization.QuantType.QInt8  # the faster kernel
    ORTQuantizer.from_pretrained(folder, "model_optimized.onnx").quantize(quantising, folder)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    for precision, name in (("fp32", "model_optimized"), ("int8", "model_optimized_quantized")):
        onnx.checker.check_model(folder / f"{name}.onnx")
        session = ort.InferenceSession(folder / f"{name}.onnx", options)
        yield precision, lambda feeds, run=session.run: [run(None, feed) for feed in feeds]  # type: ignore[misc]


def openvino(model: str, folder: Path, threads: int, examples: list[Feed]) -> Iterator[tuple[str, Runner]]:
    """OpenVINO in its throughput mode, then with NNCF's static int8 calibrated on the very inputs timed."""
    import nncf  # type: ignore[import-not-found]
    import openvino as ov
    from optimum.exporters.onnx import main_export

    main_export(model, folder, task="token-classification", do_validation=False)
    full = ov.convert_model(folder / "model.onnx")
    small = nncf.quantize(
        full, nncf.Dataset(examples), subset_size=len(examples), model_type=nncf.ModelType.TRANSFORMER
    )
    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "NUM_STREAMS": threads,
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    for precision, graph in (("fp32", full), ("int8", small)):
        queue = ov.AsyncInferQueue(ov.Core().compile_model(graph, "CPU", settings))

        def run(feeds: list[Feed], queue: Any = queue) -> None:
            for feed in feeds:
                queue.start_async(feed)
            queue.wait_all()

        yield precision, run


def batches(windows: list[list[int]], size: int) -> list[Feed]:
    ordered = sorted(windows, key=len, reverse=True)
    feeds = []
    for group in (ordered[n : n + size] for n in range(0, len(ordered), size)):
        mask = np.arange(len(group[0])) < np.array([len(ids) for ids in group])[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(group)
        feeds.append({"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids})
    return feeds


def seconds(run: Runner, feeds: list[Feed]) -> float:
    run(feeds[:2])
    started = time.perf_counter()
    run(feeds)
    return round(time.perf_counter() - started, 3)


def main() -> None:
    task = json.load(sys.stdin)
    peer = {"optimum": optimum, "openvino": openvino}[task["peer"]]
    figures: dict[str, object] = {"version": importlib.metadata.version(task["peer"])}
    feeds = {size: batches(task["windows"], size) for size in (4, 8)}
    with tempfile.TemporaryDirectory() as folder:
        for precision, run in peer(task["model"], Path(folder), task["threads"], feeds[4][::8]):
            passes = {size: [seconds(run, feeds[size])] for size in feeds}
            best = min(passes, key=passes.__getitem__)
            passes[best] += [seconds(run, feeds[best]) for _ in range(task["passes"] - 1)]
            figures |= {f"{precision}_batch_{size}_seconds": taken for size, taken in passes.items()}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
