"""Batching rules for shape arithmetic: the ops that read the number of rows, move it about and compute with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jitflow import dtypes
from jitflow.ops.arguments import exact, product
from jitflow.ops.batching.rules import SIZE_RULES, OpCall, Outputs, RuleFunction, rule
from jitflow.ops.batching.values import Dim, NotBatchable, Value, from_dims
from jitflow.ops.static import is_known

_NOT_PROPORTIONAL = "its result depends on the number of rows, and is not a multiple of it"


def size_rule(names: str) -> Callable[[RuleFunction], RuleFunction]:
    return rule(names, table=SIZE_RULES)


def _result(call: OpCall, dims: list[Dim], shape: tuple[int, ...]) -> Value:
    return from_dims(dims, shape, call.definition.ports(call.attrs).output_types[0].dtype)


def _shape_dims(call: OpCall, index: int) -> list[Dim]:
    batch = call.tensor(index)
    return [Dim(size, batch is not None and axis == batch.axis) for axis, size in enumerate(call.shape(index))]


@rule("Shape ShapeN")
def shape(call: OpCall) -> Outputs:
    return [_result(call, _shape_dims(call, index), (call.rank(index),)) for index in range(len(call.inputs))]


@rule("Size")
def size(call: OpCall) -> Outputs:
    return [_result(call, [_product(_shape_dims(call, 0))], ())]


@size_rule("Shape ShapeN Size Rank")
@rule("Rank")
def of_shape_alone(call: OpCall) -> Outputs:
    for index in range(len(call.inputs)):
        if call.inputs[index].static.shape is not None:
            call.claim(index)
    return call.unbatched()


@size_rule("ZerosLike OnesLike")
def filled_like(call: OpCall) -> Outputs:
    item = Dim(int(call.definition.name == "OnesLike"))
    return [_result(call, [item] * len(call.sizes(0)), exact(call.shape(0)))]


def _product(dims: list[Dim]) -> Dim:
    count = sum(dim.is_scaled for dim in dims)
    if count > 1:
        raise NotBatchable(_NOT_PROPORTIONAL)
    return Dim(product(*(dim.size for dim in dims)), count == 1)


@size_rule("Prod")
def product_of_sizes(call: OpCall) -> Outputs:
    if not call.constants(1):
        return [call.claim(0)]
    return [_result(call, [_product(call.sizes(0))], exact(call.statics[0]))]


@size_rule("Cast")
def cast(call: OpCall) -> Outputs:
    if call.attrs["DstT"] not in (dtypes.int32, dtypes.int64):
        raise NotBatchable("it computes with the number of rows")
    return [_result(call, call.sizes(0), exact(call.shape(0)))]


@size_rule("Neg")
def negative(call: OpCall) -> Outputs:
    dims = [dim._replace(size=dim.size and -dim.size) for dim in call.sizes(0)]
    return [_result(call, dims, exact(call.shape(0)))]


def _moves_items(data: slice) -> RuleFunction:
    """Return the rule of an op that only rearranges these inputs. Its kernel, run on labels, shows what goes where."""

    def move(call: OpCall) -> Outputs:
        dims: list[Dim] = []
        arrays = []
        types = call.definition.ports(call.attrs).input_types
        for index, x in enumerate(call.inputs):
            if index in range(len(call.inputs))[data]:
                start, dims = len(dims), dims + call.sizes(index)
                arrays.append(np.arange(start, len(dims), dtype=types[index].dtype).reshape(exact(call.shape(index))))
            else:
                arrays.append(np.array(call.constants(index), types[index].dtype).reshape(exact(x.static)))
        results = map(np.asarray, call.definition.flatten(call.definition.bind(call.attrs)(arrays)))
        return [_result(call, [dims[label] for label in labels.flat], labels.shape) for labels in results]

    return move


size_rule("StridedSlice Slice Gather GatherV2 Reshape Squeeze ExpandDims Unpack SplitV ReverseV2")(
    _moves_items(slice(1))
)
size_rule("Concat Split Select SelectV2")(_moves_items(slice(1, None)))
size_rule("ConcatV2")(_moves_items(slice(-1)))
size_rule("TensorScatterUpdate")(_moves_items(slice(0, None, 2)))
size_rule("Pack")(_moves_items(slice(None)))


def _arithmetic(names: str) -> Callable[[Callable[[Dim, Dim], bool | None]], None]:
    """Register a function that says of two items, not both unscaled, whether the op's result is scaled.

    It returns None if the result is neither that nor constant. The result for one row comes from the shape rule.
    """

    def register(is_scaled: Callable[[Dim, Dim], bool | None]) -> None:
        @size_rule(names)
        def compute(call: OpCall) -> Outputs:
            if len(call.inputs) != 2:
                raise NotBatchable(_NOT_PROPORTIONAL)
            a, b = call.sizes(0), call.sizes(1)
            operands = [replace(x.static, known_items=x.static.items) for x in call.inputs]
            (static,) = call.definition.infer(operands, call.attrs)
            if not is_known(static.shape) or static.items is None or max(call.rank(0), call.rank(1)) > 1:
                raise NotBatchable(_NOT_PROPORTIONAL)
            if len(a) != len(b) and 1 not in (len(a), len(b)):  # as Equal may allow
                raise NotBatchable(_NOT_PROPORTIONAL)
            pairs = [(a[index % len(a)], b[index % len(b)]) for index in range(len(static.items))]
            scaled = [(x.is_scaled or y.is_scaled) and is_scaled(x, y) for x, y in pairs]
            if None in scaled:
                raise NotBatchable(_NOT_PROPORTIONAL)
            if not any(scaled):
                return [Value(static)]
            return [_result(call, list(map(Dim, static.items, map(bool, scaled))), exact(static))]

    return register


@_arithmetic("Add AddV2 AddN Sub")
def _sum(a: Dim, b: Dim) -> bool | None:
    return True if all(dim.is_scaled or dim.size == 0 for dim in (a, b)) else None


@_arithmetic("Mul")
def _multiple(a: Dim, b: Dim) -> bool | None:
    return None if a.is_scaled and b.is_scaled else True


def _divides(a: Dim, b: Dim) -> bool:
    return a.is_scaled and not b.is_scaled and bool(a.size and b.size and a.size % b.size == 0)


@_arithmetic("FloorDiv Div TruncateDiv")
def _quotient(a: Dim, b: Dim) -> bool | None:
    return False if a.is_scaled and b.is_scaled else _divides(a, b) or None


@_arithmetic("FloorMod Mod TruncateMod")
def _remainder(a: Dim, b: Dim) -> bool | None:
    return False if _divides(a, b) else None


def _at_least(a: Dim, b: Dim, margin: int = 0) -> bool:
    """Return whether `a` is scaled, and is at least `margin` above the constant `b` for any number of rows."""
    if not a.is_scaled or b.is_scaled or a.size is None or b.size is None:
        return False
    return a.size >= max(b.size + margin, 0)


@_arithmetic("Maximum")
def _greater(a: Dim, b: Dim) -> bool | None:
    return a.is_scaled == b.is_scaled or _at_least(a, b) or _at_least(b, a) or None


@_arithmetic("Minimum")
def _lesser(a: Dim, b: Dim) -> bool | None:
    return a.is_scaled == b.is_scaled or (False if _at_least(a, b) or _at_least(b, a) else None)


@_arithmetic("Equal NotEqual Less LessEqual Greater GreaterEqual")
def _comparison(a: Dim, b: Dim) -> bool | None:
    return False if a.is_scaled == b.is_scaled or _at_least(a, b, 1) or _at_least(b, a, 1) else None


@size_rule("BroadcastArgs")
def broadcast_args(call: OpCall) -> Outputs:
    a, b = call.sizes(0), call.sizes(1)
    rank = max(len(a), len(b))
    a, b = ([Dim(1)] * (rank - len(dims)) + dims for dims in (a, b))
    (static,) = call.statics
    dims = []
    for x, y, size in zip(a, b, static.items or (), strict=True):
        if (x.is_scaled or y.is_scaled) and x != y and Dim(1) not in (x, y):
            raise NotBatchable("it pairs the number of rows with another size")
        dims.append(Dim(size, x.is_scaled or y.is_scaled))
    return [_result(call, dims, (rank,))]
