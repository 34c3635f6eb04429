"""Rebuilds the straight-line graph of one row for all rows at once, which lie along a new first axis.

An op is rebuilt according to its batching rule, so an op that is given one of the common rules is vectorised too.
Ops that describe shapes in their inputs have rules of their own here.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow.build.core import apply_op
from jitflow.build.ndarray.sizes import packed, shape_vector
from jitflow.build.ndarray.values import Kind, Traced, as_traced, cast, op, traced
from jitflow.graph.node import Node, Port
from jitflow.ops.batching import arrays, elementwise, maths
from jitflow.ops.batching.rules import OverLastAxes
from jitflow.ops.batching.table import find_rule
from jitflow.ops.batching.values import NotBatchable
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import Layout


class Operand(NamedTuple):
    """A mapped one has a first axis for the rows. Any other is the same for each row."""

    x: Traced
    is_mapped: bool = True

    @property
    def rank(self) -> int:
        """Return the rank of one row."""
        if self.x.rank is None:
            raise NotBatchable("a rank is not known")
        return self.x.rank - self.is_mapped

    @property
    def shared(self) -> Traced:
        if self.is_mapped:
            raise NotBatchable("a size or an axis differs from row to row")
        return self.x

    def aligned(self, rank: int) -> Traced:
        """Return it in a form that broadcasts against rows of this rank."""
        x = self.x
        for _ in range(rank - self.rank if self.is_mapped else 0):
            x = op("ExpandDims", x, 1)
        return x


class _Call(NamedTuple):
    node: Node
    inputs: Sequence[Operand]
    row_count: Any

    def like(self, *inputs: Any, **attrs: Any) -> list[Operand]:
        """Return the outputs of the same op on other inputs."""
        tensors = [x.tensor if isinstance(x, Traced) else x for x in inputs]
        own = {name: value for name, value in self.node.attrs.items() if not name.startswith("_")}
        return [Operand(traced(x)) for x in apply_op(self.node.op, tensors, own | attrs).outputs]

    def spread(self, index: int) -> Traced:
        """Return an input with an axis for the rows, whether or not it is mapped."""
        x, is_mapped = self.inputs[index]
        return x if is_mapped else op("BroadcastTo", x, _prepended(self.row_count, shape_vector(x)))

    def shared(self, start: int) -> list[Traced]:
        return [each.shared for each in self.inputs[start:]]


Lift = Callable[[_Call], list[Operand]]
_LIFTS: dict[Any, Lift] = {}  # by the name of an op, or by the function of a batching rule


def _lifts(*keys: Any) -> Callable[[Lift], Lift]:
    def register(lift: Lift) -> Lift:
        _LIFTS.update(dict.fromkeys(keys, lift))
        return lift

    return register


def vectorise(
    nodes: Sequence[Node], columns: Mapping[Port, Traced], count: Any, results: Sequence[Traced]
) -> list[Traced]:
    """Return `results` for all rows, given the nodes that compute them from the ports of `columns`."""
    rebuilt = {port: Operand(column) for port, column in columns.items()}

    def operand(x: Traced) -> Operand:
        return Operand(x, False) if x.is_constant else rebuilt.get(x.tensor._port) or Operand(x, False)

    for node in nodes:
        if node._definition and node._definition.stateful and not node._definition.placeholder:
            raise NotBatchable("each row must draw its own numbers and have its own effects")
        if any(port in rebuilt for port in node.inputs):
            call = _Call(node, [operand(traced(node.graph._output(*port))) for port in node.inputs], count)
            for row, (x, is_mapped) in zip(node.outputs, _rebuild(call), strict=True):
                rank = traced(row).rank
                kind = Kind(x.dtype, x.rank if rank is None else rank + is_mapped)
                rebuilt[row._port] = Operand(Traced(x.value, kind), is_mapped)
    whole = _Call(None, [operand(x) for x in results], count)  # type: ignore[arg-type]
    return [Traced(whole.spread(at).value, Kind(x.dtype, x.ndim + 1)) for at, x in enumerate(results)]


def _rebuild(call: _Call) -> list[Operand]:
    definition = call.node._definition
    rule = definition and find_rule(definition)
    if not definition or call.node.op in ("Switch", "Enter"):
        raise NotBatchable("each row takes its own path")
    if not any(each.is_mapped for each in call.inputs):
        return [Operand(x, False) for x, _ in call.like(*call.shared(0))]
    if lift := _LIFTS.get(call.node.op) or (rule and _LIFTS.get(rule.function)):
        return lift(call)
    if rule and isinstance(over := rule.function, OverLastAxes):
        return call.like(*[call.spread(at) if at in over.inputs else x.shared for at, x in enumerate(call.inputs)])
    raise NotBatchable("its op has no rule")


def _prepended(first: Any, vector: Any) -> Traced:
    return op("ConcatV2", cast(packed([first]), vector.dtype), vector, 0)


def _shifted(axes: Any) -> Any:
    return axes + (axes >= 0)


@_lifts("Identity", "StopGradient", "PreventGradient", "Snapshot", "AddN")
def _all_mapped(call: _Call) -> list[Operand]:
    return call.like(*map(call.spread, range(len(call.inputs))))


_lifts("EnsureShape")(lambda call: [call.inputs[0]])


@_lifts(elementwise.elementwise, elementwise.logical_and)
def _elementwise(call: _Call) -> list[Operand]:
    definition = call.node._definition
    assert isinstance(definition, ElementwiseDef)
    layout = definition.layout_for(call.node.attrs)
    if layout is Layout.BROADCAST:
        rank = max(each.rank for each in call.inputs)
        return call.like(*[each.aligned(rank) for each in call.inputs])
    if layout is Layout.CHANNELS_LAST:
        return call.like(call.inputs[0].x, *call.shared(1))
    if layout is Layout.CHANNELS_FIRST or len({each.rank for each in call.inputs}) > 1:
        raise NotBatchable("it counts axes from the front")
    return _all_mapped(call)


@_lifts(maths.reduction, maths.conjunction, maths.index_reduction, arrays.along_axes_in_last_input, "ExpandDims")
def _axes_in_last_input(call: _Call) -> list[Operand]:
    *others, axes = call.shared(1)
    return call.like(call.inputs[0].x, *others, _shifted(axes))


@_lifts(maths.batch_matmul)
def _batch_matmul(call: _Call) -> list[Operand]:
    rank = max(each.rank for each in call.inputs)
    attrs = {name: call.node.attrs[name] for name in ("adj_x", "adj_y")}
    return [Operand(op("BatchMatMulV2", *[each.aligned(rank) for each in call.inputs], **attrs))]


@_lifts(maths.solve)
def _solve(call: _Call) -> list[Operand]:
    if call.inputs[0].rank != call.inputs[1].rank:
        raise NotBatchable("it broadcasts")
    return _all_mapped(call)


@_lifts("MatMul")
def _matmul(call: _Call) -> list[Operand]:
    """Vectorise a matrix product. With one shared operand, all the rows make a single GEMM."""
    (a, is_left_mapped), (b, _) = call.inputs
    transposes = call.node.attrs["transpose_a"], call.node.attrs["transpose_b"]
    if not is_left_mapped:
        return [
            Operand(
                _transposed(
                    op("BatchMatMulV2", _transposed(b, not transposes[1]), _transposed(a, not transposes[0])), True
                )
            )
        ]
    return [Operand(op("BatchMatMulV2", _transposed(a, transposes[0]), _transposed(b, transposes[1])))]


def _transposed(x: Traced, is_transposed: bool) -> Traced:
    return op("Transpose", x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if is_transposed else x


_lifts("Shape")(lambda call: [Operand(call.like(call.inputs[0].x)[0].x[1:], False)])
_lifts("ShapeN")(lambda call: [Operand(x[1:], False) for x, _ in _all_mapped(call)])
_lifts("Rank")(lambda call: [Operand(as_traced(call.like(call.inputs[0].x)[0].x - 1), False)])


@_lifts("Size")
def _size(call: _Call) -> list[Operand]:
    return [Operand(cast(_row_size(call.inputs[0].x), call.node.outputs[0].dtype.dtype), False)]


def _row_size(x: Traced) -> Traced:
    return op("Prod", shape_vector(x)[1:], [0])


@_lifts("Reshape")
def _reshape(call: _Call) -> list[Operand]:
    """Vectorise a reshape. A size of -1 is worked out from one row, since with no rows the whole would not tell it."""
    x, shape = call.inputs[0].x, cast(call.inputs[1].shared, np.int64)
    known = call.node.inputs[1].node.op == "Const" and (call.node.inputs[1].node.attrs["value"] >= 0).all()
    if not known:
        rest = np.maximum(abs(op("Prod", shape, [0])), 1)
        shape = op("SelectV2", shape < 0, op("FloorDiv", _row_size(x), rest), shape)
    return [Operand(op("Reshape", x, _prepended(call.row_count, shape)))]


@_lifts("Squeeze")
def _squeeze(call: _Call) -> list[Operand]:
    if not call.node.attrs["squeeze_dims"]:
        raise NotBatchable("it would drop the axis of a single row")
    return call.like(call.inputs[0].x, squeeze_dims=[_shifted(axis) for axis in call.node.attrs["squeeze_dims"]])


_lifts("Transpose")(lambda call: call.like(call.inputs[0].x, _prepended(0, _shifted(call.inputs[1].shared))))
_lifts("Tile")(lambda call: call.like(call.inputs[0].x, _prepended(1, call.inputs[1].shared)))
_lifts("Unpack")(lambda call: call.like(call.inputs[0].x, axis=_shifted(call.node.attrs["axis"])))


@_lifts("BroadcastTo", "Fill")
def _broadcast(call: _Call) -> list[Operand]:
    x, shape = call.inputs[:: -1 if call.node.op == "Fill" else 1]
    rank = Operand(traced(call.node.outputs[0]), False).rank
    return [Operand(op("BroadcastTo", x.aligned(rank), _prepended(call.row_count, shape.shared)))]


@_lifts("Pack")
def _pack(call: _Call) -> list[Operand]:
    return call.like(*map(call.spread, range(len(call.inputs))), axis=_shifted(call.node.attrs["axis"]))


@_lifts("ConcatV2")
def _concat(call: _Call) -> list[Operand]:
    return call.like(*map(call.spread, range(len(call.inputs) - 1)), _shifted(call.inputs[-1].shared))


@_lifts("Slice")
def _slice(call: _Call) -> list[Operand]:
    begin, size = call.shared(1)
    return call.like(call.inputs[0].x, _prepended(0, begin), _prepended(-1, size))


@_lifts(arrays.pad)
def _pad(call: _Call) -> list[Operand]:
    widths, *value = call.shared(1)
    return call.like(call.inputs[0].x, op("ConcatV2", np.zeros((1, 2), widths.dtype), widths, 0), *value)


@_lifts("StridedSlice", "StridedSliceGrad", "TensorStridedSliceUpdate")
def _strided_slice(call: _Call) -> list[Operand]:
    bounds = [_prepended(first, each.shared) for first, each in zip((0, 0, 1), call.inputs[1:4], strict=True)]
    masks = {name: value << 1 for name, value in call.node.attrs.items() if name.endswith("_mask")}
    masks["begin_mask"], masks["end_mask"] = masks["begin_mask"] | 1, masks["end_mask"] | 1
    if call.node.op == "StridedSlice":
        return call.like(call.inputs[0].x, *bounds, **masks)
    if call.node.op == "StridedSliceGrad":
        return call.like(_prepended(call.row_count, call.inputs[0].shared), *bounds, call.spread(4), **masks)
    whole = call.spread(0)
    part = op("StridedSlice", whole, *bounds, **masks)
    new = call.inputs[4].aligned(Operand(part).rank)
    return call.like(whole, *bounds, op("BroadcastTo", new, shape_vector(part)), **masks)


@_lifts("GatherV2")
def _gather(call: _Call) -> list[Operand]:
    params, indices, axis = call.inputs
    if batch_dims := call.node.attrs["batch_dims"]:
        return call.like(call.spread(0), call.spread(1), _shifted(axis.shared), batch_dims=_shifted(batch_dims))
    if params.is_mapped:
        return call.like(params.x, indices.x, _shifted(axis.shared), batch_dims=int(indices.is_mapped))
    if (source := call.node.inputs[2].node).op != "Const":
        raise NotBatchable("its axis is not known")
    gathered = call.like(params.x, indices.x, axis.shared)[0].x
    return [Operand(np.moveaxis(gathered, int(source.attrs["value"]) % params.rank, 0).snapshot())]


@_lifts(maths.einsum)
def _einsum(call: _Call) -> list[Operand]:
    operands, _, result = call.node.attrs["equation"].partition("->")
    label = next(letter for letter in string.ascii_letters if letter not in operands)
    terms = [label * each.is_mapped + term for term, each in zip(operands.split(","), call.inputs, strict=True)]
    return call.like(*[each.x for each in call.inputs], equation=f"{','.join(terms)}->{label}{result}")
