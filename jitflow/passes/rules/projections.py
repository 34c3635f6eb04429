"""Turns a layer's einsum into a matrix product, and joins the projections that attention makes of one tensor."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import OpError
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ops.matrices.products import parse_equation
from jitflow.ops.neural.attention import ATTENTION_OP
from jitflow.ops.static import is_known
from jitflow.passes.edits import control_dependencies, is_constant, must_run
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet, only_user
from jitflow.passes.rules.head_views import heads_of
from jitflow.passes.rules.reshapes import is_sound_reshape, sizes_of

_MOST_JOINED_BYTES = 32 << 20  # in one plan. The graph keeps the originals, and the larger a weight the less is gained

lower_einsums = RuleSet("lower_einsums")
add_biases_first = RuleSet("add_biases_first")
join_projections = RuleSet("join_projections")


@lower_einsums.rule(Op("Einsum", "x", "weights", where=lambda node: node.attrs["T"].kind == "f"))
def lower_einsum(b: Rewriter, node: Node, x: Port, weights: Port) -> Port | None:
    """Einsum("abc,cde->abde", x, w) -> Reshape(x @ Reshape(w)), which packs its weights once and takes an epilogue."""
    try:
        (left, right), result = parse_equation(node.attrs["equation"], 2)
    except OpError:
        return None
    summed = "".join(label for label in left if label in right)
    front, new = left.removesuffix(summed), "".join(label for label in right if label not in left)
    is_plain = len(set(left + new)) == len(left + new) and "." not in right and front + new == result
    sizes, stored, value = sizes_of(x), sizes_of(weights), static_of(weights).value
    if not (is_plain and summed and new and left.endswith(summed) and right in (summed + new, new + summed)):
        return None
    rank, is_transposed = len(sizes) - len(summed), right != summed + new
    if rank < 1 or not sizes_of(Port(node, 0)) or not is_known(stored) or x.is_ref or weights.is_ref:
        return None
    inner, outer = (tuple(stored[right.index(label)] for label in labels) for labels in (summed, new))
    if sizes[rank:] != inner or (len(stored) > 2 and (value is None or not is_constant(weights.node))):
        return None  # a variable that was reshaped in each run would be packed in each run

    def reshaped(tensor: Port, last: tuple[int, ...]) -> Port:
        if is_known(sizes[:rank]):
            return b.op("Reshape", tensor, b.constant(sizes[:rank] + last, dtypes.int64))
        bounds = [b.constant([item], dtypes.int32) for item in (0, rank)]
        leading = b.op("Slice", b.op("Shape", x, out_type=dtypes.int64), *bounds)
        shape = b.op("ConcatV2", leading, b.constant(last, dtypes.int64), b.constant(0, dtypes.int32))
        return b.op("Reshape", tensor, shape)

    if value is not None and len(stored) > 2:
        matrix = (math.prod(inner), math.prod(outer))[:: -1 if is_transposed else 1]
        weights = b.constant(value.reshape(matrix), weights.dtype, weights.node.control_inputs)
    rows = reshaped(x, (math.prod(inner),)) if len(inner) > 1 else x
    op, flag = ("MatMul", "transpose_b") if rank == 1 else ("BatchMatMulV2", "adj_y")
    product = b.op(op, rows, weights, **{flag: is_transposed})  # type: ignore[arg-type]
    return reshaped(product, outer) if len(outer) > 1 else product


_SPLIT_PRODUCT = Op("Reshape", "product", "shape", where=is_sound_reshape)


@add_biases_first.rule(Op("Add AddV2", _SPLIT_PRODUCT, Const("bias")))
def add_bias_first(b: Rewriter, node: Node, product: Port, shape: Port, bias: Array) -> Port | None:
    """Reshape(x @ w, [..., heads, depth]) + bias -> Reshape(x @ w + bias), so that the bias becomes an epilogue."""
    heads = heads_of(product, node.inputs[0])
    if not _packs_weights(product.node) or not heads or bias.shape != (heads.number, heads.depth):
        return None
    biased = b.op(node.op, product, b.constant(bias.ravel(), node.inputs[1].dtype))
    return b.op("Reshape", biased, shape)


def _packs_weights(node: Node) -> bool:
    """Return whether a node is a matrix product whose second operand can be a layer's weights."""
    return bool(traits_of(node).transpose_attrs) and traits_of(node).reads_packed


class _Projection(NamedTuple):
    nodes: list[Node]  # the product, and any addition
    weights: Array
    bias: Array


def _projection(port: Port, user: Node) -> _Projection | None:
    """Return the parts of `x @ weights + bias`, if those are constants and only `user` reads it."""
    nodes = [port.node.inputs[0].node, port.node] if traits_of(port.node).adds else [port.node]
    product, *additions = nodes
    transposes = traits_of(product).transpose_attrs
    if not transposes or not _packs_weights(product) or product.attrs[transposes[0]]:
        return None
    if list(map(only_user, nodes)) != [*additions, user] or any(map(must_run, nodes)) or product.inputs[0].is_ref:
        return None
    weights, *biases = (static_of(node.inputs[1]).value for node in nodes)
    if weights is None or weights.ndim != 2 or any(node.attrs.get("data_format") == "NCHW" for node in additions):
        return None
    weights = weights.T if product.attrs[transposes[1]] else weights
    (bias,) = biases or [np.full(weights.shape[1], -0.0, weights.dtype)]  # which changes no sum, not even -0.0
    fits = (
        bias is not None and bias.shape == weights.shape[1:] and sizes_of(product.inputs[0])[-1:] == weights.shape[:1]
    )
    return _Projection(nodes, weights, bias) if bias is not None and fits else None


@join_projections.rule(Op(ATTENTION_OP))
def join_projection(b: Rewriter, node: Node) -> Port | None:
    """_Attention(x @ wq, x @ wk, x @ wv) -> _Attention(y, y, y) with y = x @ [wq wk wv]."""
    inputs, views = list(node.inputs), list(node.attrs["views"].inputs)
    found = {slot: each for slot in range(3) if views[slot].heads and (each := _projection(inputs[slot], node))}
    x = found[max(found)].nodes[0].inputs[0] if found else None
    found = {slot: each for slot, each in found.items() if each.nodes[0].inputs[0] == x}
    b.memo["bytes"] = b.memo.get("bytes", 0) + sum(each.weights.nbytes for each in found.values())
    if x is None or len(found) < 2 or b.memo["bytes"] > _MOST_JOINED_BYTES:
        return None
    parts = list(found.values())
    b.absorb(*(each for part in parts for each in part.nodes))
    anchors = list(control_dependencies(parts[0].nodes[0].inputs[1]))
    weights, bias = np.hstack([part.weights for part in parts]), np.hstack([part.bias for part in parts])
    joined = b.op(parts[0].nodes[0].op, x, b.constant(weights, x.dtype, anchors))
    if any(len(part.nodes) > 1 for part in parts):
        joined = b.op("AddV2", joined, b.constant(bias, x.dtype, anchors))
    start = 0
    for slot, part in found.items():
        heads = views[slot].heads
        inputs[slot] = joined
        views[slot] = views[slot]._replace(heads=heads._replace(width=len(bias), start=start + heads.start))
        start += len(part.bias)
    return b.like(node, *inputs, views=node.attrs["views"]._replace(inputs=tuple(views)))
