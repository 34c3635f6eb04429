"""A model's inputs and outputs, as the tensors of a signature.

A sequence `s` has three keys: `s/ranks` has each tensor's rank, and `s/shapes` and `s/values` have all their sizes and
all their elements in a row.
An optional `x` has the key `x/present` beside those of its content.
"""

from __future__ import annotations

import math

import numpy as np
import onnx

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.formats.model_files import Signature
from jitflow.formats.onnx import sequences
from jitflow.formats.onnx.emitter import Emitter, node_name
from jitflow.formats.onnx.schemas import tensor_type
from jitflow.formats.onnx.structures import (
    NarrowConstant,
    OptionalValue,
    Structure,
    TensorSequence,
    as_optional,
    content_of,
)
from jitflow.graph.node import Port
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.onnx.tensors import concat, reduced, reshape, shape_of, size_of, with_rank
from jitflow.ops.onnx.values import Value, constant, op
from jitflow.ops.static import Static, shape_text


class Interface:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._inputs: dict[str, str] = {}
        self._outputs: dict[str, str] = {}

    @property
    def signature(self) -> Signature:
        return Signature(self._inputs, self._outputs)

    def add_input(self, name: str, declared: onnx.TypeProto, default: Value | None = None) -> Structure:
        self._emitter.name = node_name(name)
        if declared.HasField("optional_type"):
            content = self.add_input(name, declared.optional_type.elem_type)
            return OptionalValue(self._placeholder(f"{name}/present", dtypes.bool_, ()), content)
        is_sequence = declared.HasField("sequence_type")
        try:
            dtype, shape = tensor_type(declared.sequence_type.elem_type if is_sequence else declared)
        except UnimplementedError as error:
            raise UnimplementedError(f"jitflow lacks {error.message}, which the input '{name}' has") from None
        if math.prod(filter(None, shape or ())) >> 63:
            raise InvalidArgumentError(f"the input '{name}' has the shape {shape_text(shape)}, whose size overflows")
        return self._sequence(name, dtype, shape) if is_sequence else self._placeholder(name, dtype, shape, default)

    def _placeholder(self, key: str, dtype: DType, shape: Shape, default: Value | None = None) -> Value:
        inputs = [] if default is None else [self._emitter.port(default)]
        attrs = {"dtype": dtype, "shape": ShapeAttr(shape)}
        node = self._emitter.add("PlaceholderWithDefault" if inputs else "Placeholder", inputs, attrs, node_name(key))
        self._inputs[key] = f"{node.name}:0"
        return Value(dtype, Static(shape), Port(node, 0))

    def _sequence(self, name: str, dtype: DType, shape: Shape) -> TensorSequence:
        values = self._placeholder(f"{name}/values", dtype, (None,))
        shapes, ranks = (self._placeholder(f"{name}/{part}", dtypes.int64, (None,)) for part in ("shapes", "ranks"))

        def step(index: Value, state: list[Structure]) -> tuple[list[Structure], list[Value]]:
            xs, sizes_used, elements_used = state
            sizes = op("Slice", shapes, [sizes_used], [ranks[index]])
            count = reduced("Prod", sizes, [0], keep=False)
            item = reshape(op("Slice", values, [elements_used], [count]), sizes)
            item = with_rank(item, len(shape)) if shape else item
            return [sequences.appended(xs, item), sizes_used + ranks[index], elements_used + count], []

        start = [TensorSequence(dtype, []), *[constant(0, dtypes.int64)] * 2]
        result: TensorSequence = self._emitter.repeat(size_of(ranks, 0), start, step)[0][0]
        return result

    def add_output(self, name: str, declared: onnx.TypeProto, value: Structure) -> None:
        self._emitter.name = node_name(name)
        content = content_of(value)
        if isinstance(content, NarrowConstant):
            raise UnimplementedError(f"jitflow lacks the type {content.array.dtype}, which the output '{name}' has")
        parts = self._flattened(name, content) if isinstance(content, TensorSequence) else {name: content}
        if declared.HasField("optional_type"):
            parts[f"{name}/present"] = as_optional(value).is_present
        for key, part in parts.items():
            node = self._emitter.add("Identity", [self._emitter.port(part)], {}, node_name(key))
            self._outputs[key] = f"{node.name}:0"

    def _flattened(self, name: str, xs: TensorSequence) -> dict[str, Value]:
        def step(index: Value, state: list[Structure]) -> tuple[list[Structure], list[Value]]:
            item = sequences.item_at(xs, index)
            parts = [reshape(item, [-1]), shape_of(item)]
            return [concat(pair, 0) for pair in zip(state, parts, strict=True)], [size_of(parts[1], 0) + zero]

        count, zero = sequences.length(xs), constant(0, dtypes.int64)
        start = [constant(np.zeros(0, dtype.dtype), dtype) for dtype in (xs.dtype, dtypes.int64)]
        (values, shapes), (ranks,) = self._emitter.loop(lambda index, _: index < count, start, step)
        return {f"{name}/values": values, f"{name}/shapes": shapes, f"{name}/ranks": ranks}
