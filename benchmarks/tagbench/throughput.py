"""Seconds to tag the same notes: through gRPC, in a bare session, in transformers' pipeline and in peers."""

import asyncio
import json
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from benchmarks.tagbench.setting import Figures, Setting, closed_loop, lines, timed
from finer_core.inference.host import usable_cores
from finer_core.release.manifest import TOKENIZER, Precision
from finer_core.text.windows import Window, Windower
from finer_core.weights.checkpoint import open_checkpoint

_PASSES = 3


def workload(setting: Setting) -> Figures:
    """The sample's size, with the operations in its layers' weight matrices."""
    config = open_checkpoint(setting.model).config
    hidden, wide = config["hidden_size"], config["intermediate_size"]
    windows = _windows(setting)
    tokens, words = (sum(len(getattr(w, part)) for w in windows) for part in ("input_ids", "first_pieces"))
    projections, rest = 3 * hidden**2, hidden**2 + 2 * hidden * wide
    layers = config["num_hidden_layers"]
    # The last layer's second half runs on words only.
    operations = 2 * (tokens * (layers * projections + (layers - 1) * rest) + words * rest)
    return {"notes": setting.notes, "tokens": tokens, "giga_operations": round(operations / 1e9)}


def peak(_: Setting) -> Figures:
    """The CPU's best rate on one large matrix product, in 10^9 operations a second."""
    size, rng = 2048, np.random.default_rng(0)
    figures = {}
    for name, operator, left, right, result in (
        ("fp32", "MatMul", np.float32, np.float32, TensorProto.FLOAT),
        ("int8", "MatMulInteger", np.uint8, np.int8, TensorProto.INT32),
    ):
        rows, weight = (rng.integers(0, 64, (size, size)).astype(kind) for kind in (left, right))
        graph = helper.make_graph(
            [helper.make_node(operator, ["x", "w"], ["y"])],
            "product",
            [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(rows.dtype), rows.shape)],
            [helper.make_tensor_value_info("y", result, rows.shape)],
            [numpy_helper.from_array(weight, "w")],
        )
        options = ort.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        best = min(timed(partial(session.run, None, {"x": rows})) for _ in range(20))
        figures[name] = round(2 * size**3 / best / 1e9)
    return figures


def ours(setting: Setting, precision: Precision | None = None) -> Figures:
    """The bare session gets all the windows at once, sorted by length, and its logits are not decoded."""
    engine = setting.engine(precision or setting.lower)
    windows = _windows(setting)
    served, bare = [], []
    with setting.tagger(engine.session.precision) as tagger:
        for _ in range(_PASSES):
            began, ended = zip(
                *asyncio.run(closed_loop(tagger.address, setting.sample, setting.callers)), strict=True
            )
            served.append(round(max(ended) - min(began), 3))
            bare.append(round(timed(partial(engine.logits, windows)), 3))
    return {"precision": engine.session.precision, "grpc_seconds": served, "bare_seconds": bare}


def pipeline(setting: Setting, *, by_line: bool) -> Figures:
    """Seconds by batch size, then twice more at the best. Whole notes are cut at 512 tokens, with overlap."""
    import torch
    import transformers

    torch.set_num_threads(usable_cores())
    tagger = transformers.pipeline(
        "token-classification", setting.model, device=setting.device, aggregation_strategy="first", stride=32
    )
    texts = lines(setting.sample) if by_line else setting.sample
    tagger(texts[:1])
    sizes = (1, 4, 16) if setting.device == "cpu" else (8, 32, 128)
    seconds = {size: [round(timed(partial(tagger, texts, batch_size=size)), 3)] for size in sizes}
    best = min(sizes, key=seconds.__getitem__)
    seconds[best] += [round(timed(partial(tagger, texts, batch_size=best)), 3) for _ in range(_PASSES - 1)]
    return {f"batch_{size}_seconds": passes for size, passes in seconds.items()}


def peer(setting: Setting, name: str) -> Figures:
    """A peer runs in its own environment, on the very token ids that our bare session gets."""
    if not setting.peer_python:
        return {}
    task = {
        "peer": name,
        "model": str(open_checkpoint(setting.model).folder),
        "threads": usable_cores(),
        "passes": _PASSES,
        "windows": [window.input_ids.tolist() for window in _windows(setting)],
    }
    command = [setting.peer_python, "-P", str(Path(__file__).with_name("peers.py"))]
    quiet = os.environ | {"CI": "true", "NNCF_CI": "1"}  # switches OpenVINO's and NNCF's telemetry off
    output = subprocess.check_output(command, input=json.dumps(task), text=True, env=quiet)
    return dict(json.loads(output.splitlines()[-1]))


def _windows(setting: Setting) -> list[Window]:
    windower = Windower((setting.release.folder / TOKENIZER).read_text(encoding="utf-8"))
    return [window for text in setting.sample for window in windower.split(text)]
