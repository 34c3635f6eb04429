"""Simplifies reshapes and transposes, and folds those around a matrix product into it, as `tensordot` leaves them."""

from __future__ import annotations

from typing import Any

from jitflow.dtypes import Array, int32
from jitflow.graph.effects import only_reads
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ops.arguments import product
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import Layout
from jitflow.ops.symbolic import is_below, is_same
from jitflow.passes.edits import control_dependencies
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet, only_user
from jitflow.passes.rules.shape_arithmetic import Placement, drop_sizes


def _has_no_references(graph: DataflowGraph) -> bool:
    """Return whether no TF1 variable can change during the run. A copy of one that can must stay a copy."""
    return only_reads(graph.nodes) or not any(node._node_class is NodeClass.VARIABLE for node in graph.nodes)


simplify_transposes = RuleSet("simplify_transposes", when=_has_no_references)
fold_tensordots = RuleSet("fold_tensordots", when=_has_no_references)
simplify_reshapes = RuleSet("simplify_reshapes", when=_has_no_references)
sink_reshapes = RuleSet(
    "sink_reshapes", when=lambda graph: any(node.op == "Reshape" for node in graph.nodes) and _has_no_references(graph)
)


def sizes_of(port: Port) -> tuple[Any, ...]:
    """Return a tensor's symbolic sizes, or none unless it has one for each axis."""
    sizes = static_of(port).sizes or ()
    return () if None in sizes else sizes


def is_sound_reshape(node: Node) -> bool:
    """Return whether a node is a Reshape that cannot fail, and whose -1, if it has one, stands beside no 0."""
    if node.op != "Reshape":
        return False
    wanted, before, after = static_of(node.inputs[1]).terms, sizes_of(node.inputs[0]), sizes_of(Port(node, 0))
    if not (wanted and before and after) or not is_same(product(*before), product(*after)):
        return False
    given = [size for size in wanted if size != -1]
    return all(is_below(0 if len(given) < len(wanted) else -1, size) for size in given)


def is_sound_transpose(node: Node) -> bool:
    """Return whether a node is a Transpose that cannot fail."""
    order = static_of(node.inputs[1]).value if node.op == "Transpose" else None
    rank = static_of(node.inputs[0]).rank if order is not None else None
    return order is not None and order.shape == (rank,) and sorted(order.tolist()) == list(range(order.size))


@simplify_transposes.rule(Op("Transpose", "x", Const("order"), where=is_sound_transpose))
def remove_idle_transpose(b: Rewriter, node: Node, x: Port, order: Array) -> Port | None:
    """Transpose(x, [0, 1, 2]) -> x."""
    return x if order.tolist() == list(range(order.size)) else None


@simplify_transposes.rule(
    Op("Transpose", Op("Transpose", "x", Const("p"), where=is_sound_transpose), Const("q"), where=is_sound_transpose)
)
def merge_transposes(b: Rewriter, node: Node, x: Port, p: Array, q: Array) -> Port:
    """Transpose(Transpose(x, p), q) -> Transpose(x, p[q])."""
    return b.like(node, x, b.constant(p[q], node.inputs[1].dtype))


@simplify_transposes.rule(
    Op("Reshape", Op("Transpose", Op("Reshape", "x", "flat"), Const("order"), where=is_sound_transpose), "shape")
)
def merge_flattened_transpose(b: Rewriter, node: Node, x: Port, flat: Port, order: Array, shape: Port) -> Port | None:
    """Reshape(Transpose(Reshape(x, [-1, m, n])), [..., n, m]) -> Transpose(x), as PyTorch exports attention's keys."""
    sizes = sizes_of(x)
    if len(sizes) < 3 or order.tolist() != [0, 2, 1] or not is_below(0, product(*sizes[-2:])):
        return None
    swapped = [*range(len(sizes) - 2), len(sizes) - 1, len(sizes) - 2]
    if static_of(flat).terms != (-1, *sizes[-2:]) or static_of(shape).terms != tuple(sizes[axis] for axis in swapped):
        return None
    drop_sizes(b, flat, x.node)
    drop_sizes(b, shape, x.node)
    return b.op("Transpose", x, b.constant(swapped, flat.dtype, control_dependencies(x)))


@simplify_reshapes.rule(Op("Reshape", "x", "shape", where=is_sound_reshape))
def remove_idle_reshape(b: Rewriter, node: Node, x: Port, shape: Port) -> Port | None:
    """Reshape(x, Shape(x)) -> x."""
    if sizes_of(x) != sizes_of(Port(node, 0)):
        return None
    drop_sizes(b, shape, x.node)
    return x


@simplify_reshapes.rule(
    Op("Reshape", Op("Reshape", "x", "between", where=is_sound_reshape), "shape", where=is_sound_reshape)
)
def merge_reshapes(b: Rewriter, node: Node, x: Port, between: Port, shape: Port) -> Port:
    """Reshape(Reshape(x, between), shape) -> Reshape(x, shape)."""
    drop_sizes(b, between, x.node)
    return b.like(node, x, shape)


@simplify_reshapes.rule(Op("Reshape", "x", "shape", where=is_sound_reshape))
def fold_computed_shape(b: Rewriter, node: Node, x: Port, shape: Port) -> Port | None:
    """Reshape(x, [batch * length, 768]) -> Reshape(x, [-1, 768])."""
    sizes = [size if isinstance(size, int) else -1 for size in sizes_of(Port(node, 0))]
    if static_of(shape).value is not None or sizes.count(-1) > 1 or 0 in sizes:
        return None
    placement = b.analysis(Placement)
    if not placement.is_redundant(shape, x.node):
        return None
    b.ignore(shape)
    return b.like(node, x, b.constant(sizes, shape.dtype, placement.anchors(x)))


_PRODUCT = Op("MatMul", "rows", "weights", transpose_a=False, bind="matmul")


@fold_tensordots.rule(
    Op("Reshape", _PRODUCT, "shape", where=is_sound_reshape),
    Op("Reshape", Op("Add AddV2 BiasAdd", _PRODUCT, "bias", bind="add"), "shape", where=is_sound_reshape),
)
def fold_tensordot(
    b: Rewriter,
    node: Node,
    rows: Port,
    weights: Port,
    shape: Port,
    matmul: Node,
    bias: Port | None = None,
    add: Node | None = None,
) -> Port | None:
    """Reshape(Reshape(x, [-1, k]) @ w + bias, [batch, length, n]) -> BatchMatMulV2(x, w) + bias."""
    if not is_sound_reshape(rows.node) or rows.node.control_inputs or not rows.dtype or rows.dtype.kind != "f":
        return None
    x, flattened = rows.node.inputs
    before, after, matrix = sizes_of(x), sizes_of(Port(node, 0)), sizes_of(weights)
    if len(before) < 3 or len(matrix) != 2 or len(sizes_of(rows)) != 2 or before[:-1] != after[:-1]:
        return None
    depth, columns = matrix[:: -1 if matmul.attrs["transpose_b"] else 1]
    if not before[-1] == sizes_of(rows)[1] == depth or after[-1] != columns or not is_below(0, depth):
        return None
    if add and bias and (sizes_of(bias) not in ((columns,), (1, columns)) or add.attrs.get("data_format") == "NCHW"):
        return None
    b.absorb(rows.node)  # it may have other users, and then stays for them
    drop_sizes(b, flattened, x.node)
    drop_sizes(b, shape, x.node)
    result = b.succeed(matmul, b.op("BatchMatMulV2", x, weights, adj_y=matmul.attrs["transpose_b"]))
    return b.like(add, result, bias) if add and bias else result


def _follows_reshape(node: Node) -> bool:
    return isinstance(node._definition, ElementwiseDef) and any(port.node.op == "Reshape" for port in node.inputs)


@sink_reshapes.rule(Op(where=_follows_reshape))
def sink_reshape(b: Rewriter, node: Node) -> Port | None:
    """Reshape(x @ w, [n, heads, size]) + bias -> Reshape(x @ w + flat bias), which can become an epilogue."""
    reshape = next(port.node for port in node.inputs if port.node.op == "Reshape")
    x, shape = reshape.inputs
    can_fuse = traits_of(x.node).compute_bound or isinstance(x.node._definition, ElementwiseDef)
    if not can_fuse or only_user(x.node) is not reshape or only_user(reshape) is not node:
        return None
    before, after = sizes_of(x), sizes_of(Port(reshape, 0))
    if (
        getattr(node._definition, "layout", None) is not Layout.BROADCAST
        or not is_sound_reshape(reshape)
        or sizes_of(Port(node, 0)) != after
    ):
        return None
    operands = [x if port.node is reshape else _flattened(b, port, before, after) for port in node.inputs]
    if None in operands:
        return None
    b.absorb(reshape)
    return b.succeed(reshape, b.op("Reshape", b.like(node, *filter(None, operands)), shape))


def _flattened(b: Rewriter, port: Port, before: tuple[Any, ...], after: tuple[Any, ...]) -> Port | None:
    """Return a scalar as it is, and a constant that covers the last axes of `after` as it covers those of `before`."""
    static = static_of(port)
    if static.shape == ():
        return port
    if static.value is None or static.shape != after[-static.value.ndim :]:
        return None
    tails = [before[first:] for first in range(len(before)) if is_same(product(*before[first:]), static.value.size)]
    if not tails or not all(isinstance(size, int) for size in tails[-1]):
        return None
    return b.constant(static.value.reshape(tails[-1]), port.dtype, control_dependencies(port))


@simplify_reshapes.rule(Op("Pack", "x"))
def pack_one(b: Rewriter, node: Node, x: Port) -> Port | None:
    """Pack(x) -> ExpandDims(x), which copies nothing. Keras passes a layer's weights on as a list of one."""
    # A stack of scalars stays: it is an index or a shape, which other rules read.
    rank, axis = static_of(x).rank, node.attrs["axis"]
    is_valid = len(node.inputs) == 1 and rank and -rank - 1 <= axis <= rank
    return b.op("ExpandDims", x, b.constant(axis, int32)) if is_valid else None
