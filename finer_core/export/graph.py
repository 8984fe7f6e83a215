"""Write a token classifier as an ONNX graph that is fused from the start and does no work on padding.

The tokens of all windows lie end to end, and only attention sees them as padded rows. After the last
attention only the wanted tokens go on. `finer_core.inference.batches` makes the inputs.
"""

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
    "PackedMultiHeadAttention",
    "SkipLayerNormalization",
}
_Inputs = tuple[tuple[str, int, list[str]], ...]
_INPUTS: _Inputs = (
    ("input_ids", TensorProto.INT64, ["tokens"]),
    ("positions", TensorProto.INT64, ["tokens"]),  # each token's place in its window
    ("lengths", TensorProto.INT64, ["windows"]),
    ("grid", TensorProto.INT64, ["windows", "width"]),  # the token in each cell of the padded rows
    ("cells", TensorProto.INT64, ["tokens"]),  # each token's cell, counted row after row
    ("wanted", TensorProto.INT64, ["words"]),  # the tokens to classify
)
_PACKED_INPUTS: _Inputs = (
    *_INPUTS[:2],
    ("edges", TensorProto.INT32, ["edges"]),  # each window's first token, and the end of the last
    (
        "order",
        TensorProto.INT32,
        ["windows", "width"],
    ),  # the cells that padded rows would fill, then the rest
)
# Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that cannot saturate.
_WEIGHT_LEVELS = 64
_TINY = 1e-12  # keeps a row of zeros from being divided by zero


def build_graph(
    encoder: Encoder, head: Affine, *, labels: int, precision: Precision, tensors: TensorFile
) -> ModelProto:
    """Build the graph for one precision, and add its weights to `tensors`.

    A head with k rows a label has each label's k probabilities added up.
    """
    return _Graph(encoder, precision, tensors).build(head, labels, _INPUTS, rows="words")


def build_packed_graph(encoder: Encoder, head: Affine, *, labels: int, tensors: TensorFile) -> ModelProto:
    """Build the fp16 graph for a GPU, in which attention too sees no padding. It classifies every token."""
    return _PackedGraph(encoder, "fp16", tensors).build(head, labels, _PACKED_INPUTS, rows="tokens")


class _Graph:
    """Collects a graph's nodes and initializers. Methods take and return the names of values."""

    def __init__(self, encoder: Encoder, precision: Precision, tensors: TensorFile) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._encoder, self._precision, self._tensors = encoder, precision, tensors
        self._rows = self._constant([-1, encoder.words.shape[1]], np.int64)

    def build(self, head: Affine, labels: int, inputs: _Inputs, *, rows: str) -> ModelProto:
        """Add the whole model. `rows` names what `logits` has a row for."""
        hidden = self.embed()
        for n, layer in enumerate(self._encoder.layers):
            hidden = self.layer(f"layer{n}", layer, hidden, last=n == len(self._encoder.layers) - 1)
        self.classify(hidden, head, labels)
        given = [helper.make_tensor_value_info(*described) for described in inputs]
        output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [rows, labels])
        return helper.make_model(
            helper.make_graph(self.nodes, "tagger", given, [output], self.initializers),
            opset_imports=[helper.make_opsetid("", 24), helper.make_opsetid(_CONTRIB, 1)],
            ir_version=12,
            producer_name="finer",
        )

    def embed(self) -> str:
        """Add the word and position embeddings, and their layer norm."""
        words = self._op("Gather", self._stored("words", self._encoder.words), "input_ids")
        places = self._op("Gather", self._stored("places", self._encoder.positions), "positions")
        return self._norm("embeddings", self._encoder.norm, self._narrow(words), self._narrow(places))

    def layer(self, name: str, layer: Layer, hidden: str, *, last: bool) -> str:
        """Add one transformer layer."""
        # The key's bias adds the same to all of a query's scores, and the value's goes into the mix's below.
        weights = {f"{name}.{part}": getattr(layer, part).weight for part in ("query", "key", "value")}
        query, key, value = self._multiply(hidden, weights)
        query = self._op("Add", query, self._floats(f"{name}.query.bias", layer.query.bias))
        context, hidden = self._attend([query, key, value], hidden, last=last)
        mix = Affine(layer.mix.weight, layer.mix.bias + layer.mix.weight @ layer.value.bias)
        hidden = self._join(f"{name}.mix", context, mix, f"{name}.attention", layer.attention_norm, hidden)
        wide = self._linear(f"{name}.expand", hidden, layer.expand, then=self._encoder.activation)
        return self._join(
            f"{name}.contract", wide, layer.contract, f"{name}.output", layer.output_norm, hidden
        )

    def classify(self, hidden: str, head: Affine, labels: int) -> None:
        """Add the head, whose output is `logits`. It runs in fp32 at every precision."""
        if self._precision == "fp16":
            hidden = self._op("Cast", hidden, to=TensorProto.FLOAT)
        logits = self._op("MatMul", hidden, self._stored("head", head.weight.T))
        logits = self._op("Add", logits, self._stored("head.bias", head.bias))
        if len(head.bias) > labels:  # spelt out, because ReduceLogSumExp on a GPU needs cuDNN
            columns = np.arange(len(head.bias)).reshape(labels, -1).T
            parts = [self._op("Gather", logits, self._constant(part, np.int64), axis=1) for part in columns]
            top = self._op("Max", *parts)
            total = self._op("Sum", *(self._op("Exp", self._op("Sub", part, top)) for part in parts))
            self._op("Add", self._op("Log", total), top)
        self.nodes[-1].output[0] = "logits"

    def _attend(self, projections: list[str], hidden: str, *, last: bool) -> tuple[str, str]:
        """Return attention's output and the rows of `hidden` that go with it: if `last`, the wanted ones."""
        padded = [self._op("Gather", rows, "grid") for rows in projections]
        heads = self._encoder.heads
        context = self._op("Attention", *padded, "", "", "", "lengths", q_num_heads=heads, kv_num_heads=heads)
        cells = "cells"
        if last:
            cells, hidden = self._op("Gather", cells, "wanted"), self._op("Gather", hidden, "wanted")
        return self._op("Gather", self._op("Reshape", context, self._rows), cells), hidden

    def _join(self, name: str, rows: str, linear: Affine, norm_name: str, norm: Affine, skip: str) -> str:
        """Add a linear layer, the skip connection and their layer norm."""
        return self._norm(norm_name, norm, self._linear(name, rows, linear), skip)

    def _linear(self, name: str, rows: str, linear: Affine, *, then: str = "Add") -> str:
        """Add a linear layer. `then` is the operator that adds the bias."""
        (product,) = self._multiply(rows, {name: linear.weight})
        return self._op(then, product, self._floats(f"{name}.bias", linear.bias))

    def _multiply(self, rows: str, weights: dict[str, Floats]) -> list[str]:
        if self._precision != "int8":
            return [
                self._op("MatMul", rows, self._floats(name, weight.T)) for name, weight in weights.items()
            ]
        # Each token is scaled by its own largest value, so nothing else in the batch can change its result.
        across = self._constant([1], np.int64)
        highest, lowest = (self._op(kind, rows, across, keepdims=0) for kind in ("ReduceMax", "ReduceMin"))
        largest = self._op("Max", highest, self._op("Neg", lowest), self._constant(_TINY, np.float32))
        steps = self._op("Div", largest, self._constant(127, np.float32))
        one, zero = self._constant(1, np.float32), self._constant(128, np.uint8)
        quantised = self._op(
            "QuantizeLinear", rows, steps, self._op("Expand", zero, self._op("Shape", steps)), axis=0
        )
        steps = self._op("Unsqueeze", steps, across)
        products = []
        for name, weight in weights.items():
            levels, scales = self._quantise(name, weight)
            products.append(self._op("MatMulIntegerToFloat", quantised, levels, one, scales, zero))
        return [self._op("Mul", product, steps) for product in products]

    def _quantise(self, name: str, weight: Floats) -> tuple[str, str]:
        steps = np.maximum(np.abs(weight).max(axis=1), _TINY) / _WEIGHT_LEVELS
        levels = self._stored(f"{name}.int8", np.rint(weight / steps[:, None]).astype(np.int8).T)
        return levels, self._stored(f"{name}.steps", steps)

    def _norm(self, name: str, norm: Affine, rows: str, skip: str) -> str:
        # On the CPU, ONNX Runtime's fused SkipLayerNormalization takes four times as long as these two.
        gain, shift = self._floats(f"{name}.gain", norm.weight), self._floats(f"{name}.shift", norm.bias)
        return self._op(
            "LayerNormalization", self._op("Add", rows, skip), gain, shift, epsilon=self._encoder.epsilon
        )

    def _floats(self, name: str, array: Floats) -> str:
        """Add a weight at the graph's precision. It is cast once, at load, so fp16 takes no disk."""
        return self._narrow(self._stored(name, array))

    def _narrow(self, value: str) -> str:
        return self._op("Cast", value, to=TensorProto.FLOAT16) if self._precision == "fp16" else value

    def _stored(self, name: str, array: NDArray[Any]) -> str:
        self.initializers.append(self._tensors.add(name, array))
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


class _PackedGraph(_Graph):
    """Spends as few kernel launches as it can, with operators of which one runs only on CUDA."""

    def _attend(self, projections: list[str], hidden: str, *, last: bool) -> tuple[str, str]:
        # Given the bias itself, the operator would copy all three projections to add it.
        inputs = (*projections, "", "order", "edges")
        return self._op("PackedMultiHeadAttention", *inputs, num_heads=self._encoder.heads), hidden

    def _join(self, name: str, rows: str, linear: Affine, norm_name: str, norm: Affine, skip: str) -> str:
        (product,) = self._multiply(rows, {name: linear.weight})
        return self._norm(norm_name, norm, product, skip, self._floats(f"{name}.bias", linear.bias))

    def _norm(self, name: str, norm: Affine, rows: str, skip: str, *bias: str) -> str:
        gain, shift = self._floats(f"{name}.gain", norm.weight), self._floats(f"{name}.shift", norm.bias)
        return self._op(
            "SkipLayerNormalization", rows, skip, gain, shift, *bias, epsilon=self._encoder.epsilon
        )
