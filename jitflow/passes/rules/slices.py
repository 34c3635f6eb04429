"""Moves slices towards their sources, so that what a slice drops is neither computed nor copied."""

from __future__ import annotations

from typing import Any

from jitflow.errors import InvalidArgumentError
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.arrays.slicing import Masks, select
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.reshapes import is_sound_reshape, sizes_of
from jitflow.passes.rules.sequences import has_no_reference_updates

WHOLE = slice(None, None, 1)

drop_unit_batches = RuleSet("drop_unit_batches", when=has_no_reference_updates)
hoist_slices = RuleSet("hoist_slices", when=has_no_reference_updates)


def subscript_of(node: Node) -> tuple[Any, ...] | None:
    """Return a StridedSlice's index or slice for each axis of its input, if all are known and it adds no axis."""
    if node.op != "StridedSlice" or node.attrs["new_axis_mask"]:
        return None
    x, begin, end, strides = map(static_of, node.inputs)
    if any(bound.value is None for bound in (begin, end, strides)):
        return None
    try:
        subscript = select(x.shape, begin, end, strides, Masks(**node.attrs)).subscript
    except InvalidArgumentError:
        return None
    if subscript is None or x.shape is None:
        return None
    entries = [WHOLE if entry == slice(None) else entry for entry in subscript[:-1]]
    return (*entries, *[WHOLE] * (len(x.shape) - len(entries)))


def concat_axis(node: Node) -> int | None:
    """Return the axis of a ConcatV2, counted from the front, if it is known."""
    axis = static_of(node.inputs[-1]).value if node.op == "ConcatV2" else None
    rank = static_of(Port(node, 0)).rank if axis is not None and axis.shape == () else None
    return int(axis) % rank if axis is not None and rank and -rank <= axis < rank else None


@drop_unit_batches.rule(Op("BatchMatMulV2", "x", "batched"))
def drop_unit_batch(b: Rewriter, product: Node, x: Port, batched: Port) -> Port | None:
    """x @ Pack(w) -> x @ w, for any op that only puts axes of size 1 before a matrix's. The product broadcasts it."""
    node, sizes = batched.node, sizes_of(batched)
    is_one_pack = node.op == "Pack" and len(node.inputs) == 1
    cannot_fail = is_one_pack or is_sound_reshape(node) or node.op == "ExpandDims"
    if not cannot_fail or not 2 < len(sizes) <= len(sizes_of(x)) or set(sizes[:-2]) != {1}:
        return None
    if sizes_of(node.inputs[0])[-2:] != sizes[-2:] or node._assigned_device != product._assigned_device:
        return None
    b.absorb(node)  # it may have other users, and then stays for them
    return b.like(product, x, node.inputs[0])


_PRODUCT = Op("BatchMatMulV2", "x", "weights", adj_x=False, bind="product")


@hoist_slices.rule(
    Op("StridedSlice", _PRODUCT, "begin", "end", "strides"),
    Op("StridedSlice", Op("Add AddV2 BiasAdd", _PRODUCT, "bias", bind="add"), "begin", "end", "strides"),
)
def slice_before_product(
    b: Rewriter,
    node: Node,
    x: Port,
    weights: Port,
    product: Node,
    bias: Port | None = None,
    add: Node | None = None,
    **bounds: Port,
) -> Port | None:
    """(x @ w + bias)[:, -1] -> x[:, -1] @ w + bias, as when a decoder wants only its last position's logits."""
    subscript, matrix, rows = subscript_of(node), sizes_of(weights), sizes_of(x)
    if not subscript or subscript[-1] != WHOLE or len(matrix) != 2 or len(sizes_of(Port(node, 0))) < 2:
        return None
    depth, columns = matrix[:: -1 if product.attrs["adj_y"] else 1]
    if rows[-1:] != (depth,):
        return None
    if add and bias and (sizes_of(bias) not in ((columns,), (1, columns)) or add.attrs.get("data_format") == "NCHW"):
        return None
    result = b.like(product, b.like(node, x, *bounds.values()), weights)
    return b.like(add, result, bias) if add and bias else result


@hoist_slices.rule(Op("StridedSlice"))
def take_joined_part(b: Rewriter, node: Node) -> Port | None:
    """Concat(x, y)[len(x):] -> y, and Pack(Concat(x, y), Concat(z, w))[:, len(x):] -> Pack(y, w)."""
    joined = node.inputs[0].node
    if joined.op not in ("Pack", "ConcatV2") or len(known_shape(node.inputs[0]) or ()) < 2:
        return None
    if not (subscript := subscript_of(node)):
        return None
    if joined.op == "ConcatV2":
        if part := _part_at(joined, subscript):
            b.absorb(joined)
        return part
    if joined.attrs["axis"] or subscript[0] != WHOLE:
        return None
    parts = [part for port in joined.inputs if (part := _part_at(port.node, subscript[1:]))]
    if len(parts) < len(joined.inputs):
        return None
    b.absorb(joined, *(port.node for port in joined.inputs))
    return b.op("Pack", *parts)


@hoist_slices.rule(Op("Pack"))
def repack(b: Rewriter, pack: Node) -> Port | None:
    """Pack(*Unpack(x)) -> x, or Pack(x[0], x[1]) -> x."""
    places = [row_of(port) for port in pack.inputs]
    whole = places[0] and places[0][0]
    if pack.attrs["axis"] or not whole or places != [(whole, index) for index in range(len(places))]:
        return None
    if len(sizes_of(whole)) < 2 or sizes_of(whole)[0] != len(places):
        return None
    b.absorb(*dict.fromkeys(port.node for port in pack.inputs))
    return whole


def row_of(port: Port) -> tuple[Port, int] | None:
    """Return `x` and `i`, if a tensor is `x[i]` for a known `i` that counts from the front."""
    node = port.node
    if node.op == "Unpack":
        return None if node.attrs["axis"] else (node.inputs[0], port.slot)
    first, *rest = subscript_of(node) or [None]
    is_row = isinstance(first, int) and first >= 0 and all(entry == WHOLE for entry in rest)
    return (node.inputs[0], first) if is_row and first is not None else None


def _part_at(concat: Node, subscript: tuple[Any, ...]) -> Port | None:
    """Return the operand of a concatenation that a subscript picks, whole and alone."""
    axis, whole = concat_axis(concat), known_shape(Port(concat, 0))
    if axis is None or not whole or not all(isinstance(entry, slice) for entry in subscript):
        return None
    picked = [range(size)[entry] for size, entry in zip(whole, subscript, strict=True)]
    start, found = 0, None
    for port in concat.inputs[:-1]:
        if not (shape := known_shape(port)):
            return None
        place = [range(start * (k == axis), start * (k == axis) + size) for k, size in enumerate(shape)]
        start, found = start + shape[axis], port if place == picked else found
    return found
