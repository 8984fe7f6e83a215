"""Time peers' bare models on length-sorted batches. Runs in the peers' environment; JSON lines in and out."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]
Runner = Callable[[list[Feed]], object]

_BATCH = 8  # windows; about as many tokens as one of our batches


def optimum(model: str, folder: Path, threads: int) -> Iterator[tuple[str, Runner]]:
    """Optimum's export with its O2 fusions, then dynamic int8, whose scales span the batch."""
    import onnxruntime as ort

    if not (folder / "model_optimized_quantized.onnx").exists():
        from onnxruntime.quantization import quantize_dynamic
        from optimum import onnxruntime as tools

        exported = tools.ORTModelForTokenClassification.from_pretrained(model, export=True)
        exported.save_pretrained(folder)
        tools.ORTOptimizer.from_pretrained(exported).optimize(tools.AutoOptimizationConfig.O2(), folder)
        # Optimum's own quantiser fails on its fused graph for want of the last option.
        quantize_dynamic(
            folder / "model_optimized.onnx",
            folder / "model_optimized_quantized.onnx",
            ["MatMul", "Attention"],
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": 1},
        )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    for precision, name in (("fp32", "model_optimized"), ("int8", "model_optimized_quantized")):
        session = ort.InferenceSession(folder / f"{name}.onnx", options)

        def run(feeds: list[Feed], session: Any = session) -> None:
            for feed in feeds:
                session.run(None, feed)

        yield f"optimum {precision}", run


def openvino(folder: Path, threads: int, examples: list[Feed]) -> Iterator[tuple[str, Runner]]:
    """Optimum's plain export, with a stream for each core, then with NNCF's static int8."""
    import openvino as ov

    if not (folder / "int8.xml").exists():
        import nncf

        full = ov.convert_model(folder / "model.onnx")
        ov.save_model(full, folder / "fp32.xml", compress_to_fp16=False)
        kind = nncf.ModelType.TRANSFORMER
        small = nncf.quantize(full, nncf.Dataset(examples), subset_size=len(examples), model_type=kind)
        ov.save_model(small, folder / "int8.xml", compress_to_fp16=False)
    settings = {"NUM_STREAMS": threads, "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    for precision in ("fp32", "int8"):
        queue = ov.AsyncInferQueue(ov.Core().compile_model(folder / f"{precision}.xml", "CPU", settings))

        def run(feeds: list[Feed], queue: Any = queue) -> None:
            for feed in feeds:
                queue.start_async(feed)
            queue.wait_all()

        yield f"openvino {precision}", run


def batches(windows: list[list[int]], size: int) -> list[Feed]:
    ordered = sorted(windows, key=len, reverse=True)
    feeds = []
    for group in (ordered[n : n + size] for n in range(0, len(ordered), size)):
        mask = np.arange(len(group[0])) < np.array([len(ids) for ids in group])[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(group)
        feeds.append({"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids})
    return feeds


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the libraries print
    task = json.loads(input())
    folder, threads, feeds = Path(task["folder"]), task["threads"], batches(task["windows"], _BATCH)
    runners = dict(optimum(task["model"], folder, threads)) | dict(openvino(folder, threads, feeds[::4]))
    for run in runners.values():
        run(feeds[-2:])
    print(json.dumps(list(runners)), file=answers, flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        runners[json.loads(line)](feeds)
        print(time.perf_counter() - started, file=answers, flush=True)


if __name__ == "__main__":
    main()
