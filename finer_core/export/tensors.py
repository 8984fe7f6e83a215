"""The one file of tensors that all of a release's graphs point into."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from finer_core.release.manifest import TENSORS

_PAGE = 4096  # so that loading one graph reads no page of the others' tensors


class TensorFile:
    """Appends tensors to a release's data file, each at the start of a page."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._written: dict[str, TensorProto] = {}

    def add(self, name: str, array: NDArray[Any]) -> TensorProto:
        """Write the tensor `name`, unless it was written before, and return a graph's reference to it."""
        if name not in self._written:
            array = np.ascontiguousarray(array)
            self._file.write(bytes(-self._file.tell() % _PAGE))
            place = {"location": TENSORS, "offset": self._file.tell(), "length": array.nbytes}
            self._file.write(array.data)
            tensor = TensorProto(
                name=name,
                dims=array.shape,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                data_location=TensorProto.EXTERNAL,
            )
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            self._written[name] = tensor
        return self._written[name]
