"""Seconds to tag the same notes: through gRPC, in a bare session, in transformers' pipeline and in peers."""

import asyncio
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from benchmarks.tagbench.setting import Figures, Setting, closed_loop, lines, timed
from finer_core.inference.host import usable_cores
from finer_core.release.manifest import TOKENIZER, Precision
from finer_core.text.windows import Window, Windower
from finer_core.weights.checkpoint import open_checkpoint

Timer = Callable[[], float]

_ROUNDS = 3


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


def pipeline_sizes(setting: Setting) -> Figures:
    """Seconds for each way of feeding the pipeline, to find its best. A few of the notes are enough."""
    run = _pipeline(replace(setting, notes=min(setting.notes, 8)))
    sizes = (1, 4, 16) if setting.device == "cpu" else (8, 32, 128)
    ways = [f"{unit} {size}" for unit in ("notes", "lines") for size in sizes]
    return {way: round(run(way), 3) for way in ways}


def throughput(setting: Setting) -> Figures:
    """Each contender's seconds in each round. They take turns, so a noisy neighbour slows all of them."""
    sizes = setting.results["pipeline-sizes"]
    best = min(sizes, key=sizes.get)
    with ExitStack() as stack:
        contenders: dict[str, Timer] = {f"pipeline {best}": partial(_pipeline(setting), best)}
        for precision in ("fp32", setting.lower):
            address = stack.enter_context(setting.tagger(precision)).address
            contenders[f"grpc {precision}"] = partial(_served, setting, address)
            # All the windows at once, sorted by length; nothing is tokenised or decoded.
            bare = partial(setting.engine(precision).logits, _windows(setting))
            contenders[f"bare {precision}"] = partial(timed, bare)
            if setting.device == "cpu":
                contenders[f"peak {precision}"] = _peak(precision, workload(setting)["giga_operations"])
        if setting.peer_python:
            contenders |= stack.enter_context(_peers(setting, setting.peer_python))
        rounds = [{name: round(run(), 3) for name, run in contenders.items()} for _ in range(_ROUNDS)]
    return {name: [seconds[name] for seconds in rounds] for name in contenders}


def student(setting: Setting) -> Figures:
    """Seconds in each round for the trained model through gRPC, and for the pipeline with its teacher."""
    if not setting.trained:
        return {}
    sizes = setting.results["pipeline-sizes"]
    teacher = partial(_pipeline(setting), min(sizes, key=sizes.get))
    with setting.tagger(setting.lower, Path(setting.trained)) as tagger:
        rounds = [(teacher(), _served(setting, tagger.address)) for _ in range(_ROUNDS)]
    return {"pipeline": [round(r[0], 3) for r in rounds], "student": [round(r[1], 3) for r in rounds]}


def _served(setting: Setting, address: str) -> float:
    calls = asyncio.run(closed_loop(address, setting.sample, setting.callers))
    return calls[-1][1] - min(began for began, _ in calls)


def _pipeline(setting: Setting) -> Callable[[str], float]:
    """It takes whole notes, cut at 512 tokens with overlap, or their lines."""
    import torch
    import transformers

    torch.set_num_threads(usable_cores())
    tagger = transformers.pipeline(
        "token-classification", setting.model, device=setting.device, aggregation_strategy="first", stride=32
    )
    texts = {"notes": setting.sample, "lines": lines(setting.sample)}
    tagger(texts["lines"][:2])
    return lambda way: timed(partial(tagger, texts[way.split()[0]], batch_size=int(way.split()[1])))


def _peak(precision: Precision, giga_operations: float) -> Timer:
    """The seconds that the sample's operations would take at the rate of large products on every core."""
    size, rng, cores = 1024, np.random.default_rng(0), usable_cores()
    operator, left, right, result = {
        "fp32": ("MatMul", np.float32, np.float32, TensorProto.FLOAT),
        "int8": ("MatMulInteger", np.uint8, np.int8, TensorProto.INT32),
    }[precision]
    rows, weight = (rng.integers(0, 64, (size, size)).astype(kind) for kind in (left, right))
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(rows.dtype), rows.shape)],
        [helper.make_tensor_value_info("y", result, rows.shape)],
        [numpy_helper.from_array(weight, "w")],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    product = partial(
        ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run, None
    )

    def run() -> float:
        with ThreadPoolExecutor(cores) as pool:
            seconds = list(pool.map(lambda _: timed(partial(product, {"x": rows})), range(30 * cores)))
        return float(np.median(seconds)) / cores * giga_operations * 1e9 / (2 * size**3)

    return run


@contextmanager
def _peers(setting: Setting, python: str) -> Iterator[dict[str, Timer]]:
    """Peers run in their own environment, on the very token ids that our bare session gets."""
    task = {
        "model": str(open_checkpoint(setting.model).folder),
        "folder": str(setting.out.with_name(f"peers-{setting.release.version}")),
        "threads": usable_cores(),
        "windows": [window.input_ids.tolist() for window in _windows(setting)],
    }
    command = [python, "-P", str(Path(__file__).with_name("peers.py"))]
    quiet = os.environ | {"CI": "true", "NNCF_CI": "1"}  # switches OpenVINO's and NNCF's telemetry off
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=quiet
    ) as peers:

        def ask(question: object) -> Any:
            assert peers.stdin and peers.stdout
            print(json.dumps(question), file=peers.stdin, flush=True)
            return json.loads(peers.stdout.readline())

        yield {name: partial(ask, name) for name in ask(task)}


def _windows(setting: Setting) -> list[Window]:
    windower = Windower(
        (setting.release.folder / TOKENIZER).read_text(encoding="utf-8"),
        layout=setting.release.manifest.windows,
    )
    return [window for text in setting.sample for window in windower.split(text)]
