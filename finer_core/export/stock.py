"""Export transformers' own token classifier to ONNX: `python -m finer_core.export.stock FOLDER LABELS OUT`.

The graphs read one window, with no padding, so that no other window can change its logits.
"""

import tempfile
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from transformers import AutoModelForTokenClassification

from finer_core.errors import FinerError
from finer_core.export.tensors import TensorFile
from finer_core.programs import as_program
from finer_core.release.manifest import TENSORS, graph_file

_INLINE_BYTES = 1024  # shape inference needs the small constants inside the graph


class _Tagger(nn.Module):
    def __init__(self, folder: str, labels: int) -> None:
        super().__init__()
        self.model, loading = AutoModelForTokenClassification.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        if loading["missing_keys"]:
            raise FinerError(
                f"the model has no {min(loading['missing_keys'])!r}. Save it again with save_pretrained()."
            )
        self._labels = labels

    def forward(self, input_ids: Tensor, wanted: Tensor) -> Tensor:
        window = input_ids[None]
        logits: Tensor = self.model(input_ids=window, attention_mask=torch.ones_like(window)).logits[0]
        rows = logits.index_select(0, wanted)
        return rows.reshape(-1, self._labels, self.model.num_labels // self._labels).logsumexp(2)


def export(folder: str, labels: str, out: str) -> None:
    """Write the fp32 and int8 graphs of the classifier in `folder`, and their tensors, to `out`."""
    with tempfile.TemporaryDirectory(dir=folder) as work, Path(out, TENSORS).open("wb") as file:
        full, small = Path(work, "fp32.onnx"), Path(work, "int8.onnx")
        torch.onnx.export(
            _Tagger(folder, int(labels)).eval(),
            (torch.full((11,), 4), torch.arange(1, 8)),
            str(full),
            input_names=["input_ids", "wanted"],
            output_names=["logits"],
            dynamic_axes={"input_ids": {0: "tokens"}, "wanted": {0: "words"}, "logits": {0: "words"}},
            opset_version=18,
            dynamo=False,
        )
        options = {"per_channel": True, "reduce_range": True, "use_external_data_format": True}
        quantize_dynamic(full, small, op_types_to_quantize=["MatMul"], **options)
        tensors = TensorFile(file)
        for path, name in ((full, graph_file("fp32")), (small, graph_file("int8"))):
            model = onnx.load(path)
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) > _INLINE_BYTES:
                    tensor.CopyFrom(tensors.add(tensor.name, numpy_helper.to_array(tensor)))
            Path(out, name).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    as_program(export)
