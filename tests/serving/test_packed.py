"""The packed graph's wiring, on the CPU: a standard attention stands in for the operator that needs CUDA."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

from finer_core.errors import FinerError
from finer_core.inference.batches import pack_tight
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.release.manifest import PACKED, files_of
from tests.serving.models import TAGS, lexicon_release

TEXTS = ["Oriel Vask took torvexin. Stable.", "a", "word Quorn " * 100]


def with_reference_attention(path):
    """The graph at `path`, in which a token attends to those that the new input `visible` allows."""
    model = onnx.load(path)
    nodes = [helper.make_node("Constant", [], ["first_axis"], value_ints=[0])]
    for node in model.graph.node:
        if node.op_type != "PackedMultiHeadAttention":
            nodes.append(node)
            continue
        assert node.input[3:] == ["", "order", "edges"]
        heads = dict.fromkeys(("q_num_heads", "kv_num_heads"), helper.get_node_attr_value(node, "num_heads"))
        rows, (context,) = node.input[:3], node.output
        nodes += [helper.make_node("Unsqueeze", [name, "first_axis"], [f"{name}.3d"]) for name in rows]
        nodes.append(
            helper.make_node("Attention", [*(f"{n}.3d" for n in rows), "visible"], [f"{context}.3d"], **heads)
        )
        nodes.append(helper.make_node("Squeeze", [f"{context}.3d", "first_axis"], [context]))
    inputs = [*model.graph.input, helper.make_tensor_value_info("visible", TensorProto.BOOL, ["tokens"] * 2)]
    graph = helper.make_graph(nodes, "reference", inputs, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    return ort.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("tags", [TAGS, [*TAGS, "S-NAME", "E-NAME"]], ids=["BIO", "BIOES"])
def test_the_packed_graph_gives_the_logits_of_fp32(tmp_path, tags):
    release = lexicon_release(tmp_path, tags=tags, layers=2, noise=0.15)
    engine = load_engine(release, EngineOptions(device="cpu", precision="fp32"))
    windows = [window for text in TEXTS for window in engine.windower.split(text)]
    expected, reference = engine.logits(windows), with_reference_attention(release.folder / PACKED)

    def run(feed):
        window_of = np.searchsorted(feed["edges"], np.arange(512), side="right")
        return reference.run(None, feed | {"visible": window_of == window_of[:, None]})[0]

    engine.session.batch_tokens, engine.session._captured = 512, SimpleNamespace(run=run)
    for found, wanted in zip(engine.session.run(windows), expected, strict=True):
        assert found == pytest.approx(wanted, abs=0.02)


def test_packed_inputs_have_one_shape_and_say_where_padding_would_lie(release):
    windower = load_engine(release, EngineOptions(device="cpu", precision="fp32")).windower
    short, long = (windower.split(text)[0] for text in ("a", "a b"))
    feed = pack_tight([short, long], tokens=48, width=5)
    assert feed["edges"].tolist() == [0, 3, 7, 7]
    assert feed["positions"][:8].tolist() == [0, 1, 2, 0, 1, 2, 3, 0]
    assert feed["order"].ravel().tolist() == [0, 1, 2, 5, 6, 7, 8, 3, 4, *range(9, 15)]
    full = pack_tight([short] * 3, tokens=48, width=5)
    assert [(a.shape, a.dtype) for a in full.values()] == [(a.shape, a.dtype) for a in feed.values()]


def test_the_packed_graph_is_verified_with_its_release(tmp_path):
    release = lexicon_release(tmp_path)
    (release.folder / PACKED).write_bytes(b"")
    with pytest.raises(FinerError, match=f"{PACKED}: missing, or changed"):
        release.verify()
    (release.folder / PACKED).unlink()  # as in a copy by release 0.1.0
    assert load_engine(release, EngineOptions(device="cpu")).release.files == files_of("tuned")
