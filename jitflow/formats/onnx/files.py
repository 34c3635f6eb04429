"""Reads an ONNX file so that its weights are in memory only once."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx

from jitflow.dtypes import Array
from jitflow.errors import DataLossError, InvalidArgumentError
from jitflow.formats.files import MOST_MESSAGE_BYTES, blaming, parse_binary, reading
from jitflow.formats.kinds import is_onnx, refuse_foreign
from jitflow.formats.onnx.tensors import TensorReader
from jitflow.protos.varints import read_varint

_GRAPH_FIELD, _INITIALIZER_FIELD = 7, 5
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


class OnnxFile(NamedTuple):
    model: onnx.ModelProto
    weights: dict[str, Array]  # the main graph's initializers, which are no longer in `model`
    tensors: TensorReader


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def read_onnx_file(path: Path) -> OnnxFile:
    """Parse one initializer at a time, since parsing a whole file would copy all the weights twice."""
    tensors = TensorReader(path)
    with reading(path), path.open("rb") as file:
        head, size = file.read(512), file.seek(0, io.SEEK_END)
        if not is_onnx(head):
            refuse_foreign(head, path)
        if size > MOST_MESSAGE_BYTES:
            raise InvalidArgumentError(f"{path} exceeds the limit of {MOST_MESSAGE_BYTES:,} bytes")
        with blaming(path):
            model, initializers = _without_initializers(file, size)
        weights = {}
        for field in initializers:
            with blaming(path):
                tensor = parse_binary(_read(file, field.payload, field.end), onnx.TensorProto)
            weights[tensor.name] = tensors.read(tensor)
    return OnnxFile(model, weights, tensors)


def _without_initializers(file: BinaryIO, size: int) -> tuple[onnx.ModelProto, list[_Field]]:
    model_parts, graph_parts, initializers = [], [], []
    for field in _fields(file, 0, size):
        if field.number != _GRAPH_FIELD:
            model_parts.append(_read(file, field.start, field.end))
            continue
        for inner in _fields(file, field.payload, field.end):
            if inner.number == _INITIALIZER_FIELD:
                initializers.append(inner)
            else:
                graph_parts.append(_read(file, inner.start, inner.end))
    if not graph_parts:
        raise DataLossError("it holds no ONNX graph")
    model = parse_binary(b"".join(model_parts), onnx.ModelProto)
    model.graph.CopyFrom(parse_binary(b"".join(graph_parts), onnx.GraphProto))
    return model, initializers


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    """Yield where each field of a protocol buffer message lies."""
    while start < end:
        head = _read(file, start, min(start + 20, end))
        tag, used = read_varint(head, 0)
        number, kind = divmod(tag, 8)
        if kind == _DELIMITED:
            length, used = read_varint(head, used)
        elif kind == _VARINT:
            length = read_varint(head, used)[1] - used
        else:
            length = _FIXED_BYTES.get(kind, -1)
        if not number or length < 0:
            raise DataLossError(f"byte {start:,} starts no field of an ONNX model")
        if start + used + length > end:
            raise DataLossError(f"the field at byte {start:,} is cut short")
        yield _Field(number, start, start + used, start + used + length)
        start += used + length


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
