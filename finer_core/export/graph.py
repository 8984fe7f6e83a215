"""Write a token classifier as an ONNX graph that is fused from the start and does no work on padding.

The tokens of all windows lie end to end, and only attention sees them as padded rows. After the last
attention only the wanted tokens go on. `finer_core.inference.batches` makes the inputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from finer_core.export.encoder import Affine, Encoder, Floats, Layer
from finer_core.export.tensors import TensorFile
from finer_core.release.manifest import Precision

_CONTRIB = "com.microsoft"
_CONTRIB_OPS = {
    "BiasGelu",
    "FastGelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}
_INPUTS = (
    ("input_ids", TensorProto.INT64, ["tokens"]),
    ("positions", TensorProto.INT64, ["tokens"]),  # each token's place in its window
    ("lengths", TensorProto.INT32, ["windows"]),
    ("grid", TensorProto.INT64, ["windows", "width"]),  # the token in each cell of the padded rows
    ("cells", TensorProto.INT64, ["tokens"]),  # each token's cell, counted row after row
    ("wanted", TensorProto.INT64, ["words"]),  # the tokens to classify
)
# Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that cannot saturate.
_WEIGHT_LEVELS = 64


def build_graph(
    encoder: Encoder, head: Affine, *, labels: int, precision: Precision, tensors: TensorFile
) -> ModelProto:
    """A head with k rows a label has each label's k probabilities added up."""
    graph = _Graph(encoder, precision, tensors)
    hidden = graph.embed()
    for n, layer in enumerate(encoder.layers):
        hidden = graph.layer(f"layer{n}", layer, hidden, last=n == len(encoder.layers) - 1)
    graph.classify(hidden, head, labels)
    inputs = [helper.make_tensor_value_info(*described) for described in _INPUTS]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["words", labels])
    return helper.make_model(
        helper.make_graph(graph.nodes, "tagger", inputs, [output], graph.initializers),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)],
        ir_version=8,
        producer_name="finer",
    )


class _Graph:
    """Methods take and return the names of values."""

    def __init__(self, encoder: Encoder, precision: Precision, tensors: TensorFile) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._encoder, self._precision, self._tensors = encoder, precision, tensors
        self._rows = self._constant([-1, encoder.words.shape[1]], np.int64)
        # As rows of the hidden size, the projection has token t's query, key and value at 3t, 3t+1, 3t+2.
        thrice = self._op("Mul", "grid", self._constant(3, np.int64))
        self._grids = [thrice, *(self._op("Add", thrice, self._constant(n, np.int64)) for n in (1, 2))]

    def embed(self) -> str:
        words = self._op("Gather", self._stored("words", lambda: self._encoder.words), "input_ids")
        places = self._op("Gather", self._stored("places", lambda: self._encoder.positions), "positions")
        return self._norm("embeddings", self._encoder.norm, self._narrow(words), self._narrow(places))

    def layer(self, name: str, layer: Layer, hidden: str, *, last: bool) -> str:
        qkv = self._op("Reshape", self._multiply(f"{name}.qkv", hidden, layer.qkv.weight), self._rows)
        padded = [self._op("Gather", qkv, grid) for grid in self._grids]
        bias = self._floats(f"{name}.qkv.bias", layer.qkv.bias)
        context = self._op("MultiHeadAttention", *padded, bias, "lengths", num_heads=self._encoder.heads)
        cells = "cells"
        if last:
            cells, hidden = self._op("Gather", cells, "wanted"), self._op("Gather", hidden, "wanted")
        context = self._op("Gather", self._op("Reshape", context, self._rows), cells)
        mixed = self._multiply(f"{name}.mix", context, layer.mix.weight)
        bias = self._floats(f"{name}.mix.bias", layer.mix.bias)
        hidden = self._norm(f"{name}.attention", layer.attention_norm, mixed, hidden, bias)
        wide = self._multiply(f"{name}.expand", hidden, layer.expand.weight)
        wide = self._op(
            self._encoder.activation, wide, self._floats(f"{name}.expand.bias", layer.expand.bias)
        )
        narrow = self._multiply(f"{name}.contract", wide, layer.contract.weight)
        bias = self._floats(f"{name}.contract.bias", layer.contract.bias)
        return self._norm(f"{name}.output", layer.output_norm, narrow, hidden, bias)

    def classify(self, hidden: str, head: Affine, labels: int) -> None:
        """The head runs in fp32 at every precision."""
        if self._precision == "fp16":
            hidden = self._op("Cast", hidden, to=TensorProto.FLOAT)
        logits = self._op("MatMul", hidden, self._stored("head", lambda: head.weight.T))
        logits = self._op("Add", logits, self._stored("head.bias", lambda: head.bias))
        if len(head.bias) > labels:
            grouped = self._op("Reshape", logits, self._constant([0, labels, -1], np.int64))
            self._op("ReduceLogSumExp", grouped, axes=[2], keepdims=0)
        self.nodes[-1].output[0] = "logits"

    def _multiply(self, name: str, rows: str, weight: Floats) -> str:
        if self._precision != "int8":
            return self._op("MatMul", rows, self._floats(name, weight.T))
        # Each token is scaled by its own largest value, so nothing else in the batch can change its result.
        largest = self._op("ReduceMax", self._op("Abs", rows), axes=[1])
        largest = self._op("Max", largest, self._constant(1e-12, np.float32))
        step, zero = self._constant(1 / 127, np.float32), self._constant(128, np.uint8)
        quantised = self._op("QuantizeLinear", self._op("Div", rows, largest), step, zero)
        steps = np.maximum(np.abs(weight).max(axis=1), 1e-12) / _WEIGHT_LEVELS
        levels = self._stored(f"{name}.int8", lambda: np.rint(weight / steps[:, None]).astype(np.int8).T)
        scales = self._stored(f"{name}.steps", lambda: steps)
        return self._op(
            "Mul", self._op("MatMulIntegerToFloat", quantised, levels, step, scales, zero), largest
        )

    def _norm(self, name: str, norm: Affine, rows: str, skip: str, *bias: str) -> str:
        gain, shift = self._floats(f"{name}.gain", norm.weight), self._floats(f"{name}.shift", norm.bias)
        return self._op(
            "SkipLayerNormalization", rows, skip, gain, shift, *bias, epsilon=self._encoder.epsilon
        )

    def _floats(self, name: str, array: Floats) -> str:
        """A weight at the graph's precision. ONNX Runtime casts it once, at load, so fp16 takes no disk."""
        return self._narrow(self._stored(name, lambda: array))

    def _narrow(self, value: str) -> str:
        return self._op("Cast", value, to=TensorProto.FLOAT16) if self._precision == "fp16" else value

    def _stored(self, name: str, make: Callable[[], NDArray[Any]]) -> str:
        self.initializers.append(self._tensors.add(name, make))
        return name

    def _constant(self, value: object, dtype: type[np.generic]) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        domain = _CONTRIB if kind in _CONTRIB_OPS else ""
        self.nodes.append(helper.make_node(kind, inputs, [name], name, domain=domain, **attributes))
        return name
