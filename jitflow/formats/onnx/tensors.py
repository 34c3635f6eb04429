"""Decodes ONNX's tensors, whether their data lies in the file or beside it."""

from __future__ import annotations

import math
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from onnx import numpy_helper

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import DataLossError, InvalidArgumentError, OpError
from jitflow.formats.files import MOST_MESSAGE_BYTES, reading
from jitflow.formats.kinds import refuse_git_lfs
from jitflow.formats.locate import check_inside
from jitflow.ops.onnx.types import DTYPES

_MOST_BYTES = (1 << 63) - 1


class TensorReader:
    """Reads the tensors of the model in `path`. One that came from no file has no external data."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._spare_dense_bytes = MOST_MESSAGE_BYTES

    def read(self, tensor: onnx.TensorProto) -> Array:
        """Return a read-only array. Strings are bytes, and narrow types such as int4 have their ml_dtypes type."""
        shape = self._shape(tensor.name, list(tensor.dims))
        dtype, is_external = DTYPES.get(tensor.data_type), tensor.data_location == onnx.TensorProto.EXTERNAL
        try:
            if dtype is dtypes.string:
                array = np.array(list(tensor.string_data), object).reshape(shape)
            elif is_external and dtype:
                array = np.frombuffer(self._external(tensor, math.prod(shape) * dtype.itemsize), dtype.dtype)
            elif is_external:
                data = self._external(tensor, None)
                array = numpy_helper.to_array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data))
            else:
                array = numpy_helper.to_array(tensor)
            array = array.reshape(shape)
        except OpError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, OverflowError, MemoryError):
            problem = f"does not hold {list(shape)} elements of type number {tensor.data_type}"
            raise self._corrupt(tensor.name, problem) from None
        array = np.asarray(array.view(np.uint8) != 0) if dtype is dtypes.bool_ else array
        array.flags.writeable = False
        return array

    def read_sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        name, values, indices = tensor.values.name, self.read(tensor.values), self.read(tensor.indices)
        shape = self._shape(name, list(tensor.dims))
        self._spare_dense_bytes -= math.prod(shape) * values.itemsize
        if self._spare_dense_bytes < 0:
            raise self._corrupt(name, f"is sparse, and of shape {list(shape)}, which is too large to write out")
        dense = np.full(shape, b"", object) if values.dtype == object else np.zeros(shape, values.dtype)
        try:
            np.put(dense, indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape), values)
        except (ValueError, TypeError, IndexError):
            raise self._corrupt(name, "has indices that do not fit its shape") from None
        return dense

    def _shape(self, name: str, dims: list[int]) -> tuple[int, ...]:
        if min(dims, default=0) < 0 or math.prod(filter(None, dims)) > _MOST_BYTES // 16:
            raise self._corrupt(name, f"has the shape {dims}, whose size is negative or overflows")
        return tuple(dims)

    def _corrupt(self, name: str, problem: str) -> DataLossError:
        return DataLossError(f"{self._path or 'the model'} is truncated or corrupt: the tensor '{name}' {problem}")

    def _external(self, tensor: onnx.TensorProto, needed: int | None) -> bytes:
        """Read a tensor's external data.

        The `onnx` package's own loader refuses the links of which Hugging Face's cache is made.
        """
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = PureWindowsPath(entries.get("location", ""))  # takes both kinds of slash
        if self._path is None:
            raise InvalidArgumentError(f"the tensor '{tensor.name}' has external data; load that into the model first")
        if location.anchor or ".." in location.parts:
            where = f"'{entries['location']}', which is outside the model's folder"
            raise InvalidArgumentError(f"{self._path} has external data in {where}")
        path = check_inside(self._path.parent.joinpath(*location.parts), self._path)
        with reading(path), path.open("rb") as file:
            refuse_git_lfs(file.read(64), path)
            offset, size = int(entries.get("offset", 0)), path.stat().st_size
            length = int(entries.get("length", 0)) or (size - offset if needed is None else needed)
            if not 0 <= offset <= offset + length <= size:
                span = f"bytes {offset:,} to {offset + length:,}"
                raise DataLossError(f"{path} is cut short: it has {size:,} bytes, but '{tensor.name}' is at {span}")
            file.seek(offset)
            return file.read(length if needed is None or needed else 0)
