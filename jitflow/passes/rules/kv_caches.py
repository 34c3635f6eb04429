"""Lets a decoding loop update its key-value (KV) cache in place, in the forms in which exporters write one.

Each pass changes how the loop carries a tensor, and only where nothing but the update would then copy it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Edge, Node, Port
from jitflow.graph.order import past_identities
from jitflow.graph.predicates import Predicate, find_predicates
from jitflow.ops.arrays.slicing import Masks
from jitflow.ops.neural.attention import ATTENTION_OP
from jitflow.passes.edits import Builder, control_anchor, must_run
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.carried import Carried, carried_by, identities_before, may_change_carried_forms, reads_of
from jitflow.passes.rules.reshapes import sizes_of
from jitflow.passes.rules.slices import concat_axis, row_of, subscript_of

_UPDATE = "TensorStridedSliceUpdate"
_MOST_PARTS = 4
_KEYS, _VALUES = 1, 2  # inputs of attention

split_stacked_caches = RuleSet("split_stacked_caches", when=may_change_carried_forms)
make_room_in_caches = RuleSet("make_room_in_caches", when=may_change_carried_forms)
grow_caches_at_their_end = RuleSet("grow_caches_at_their_end", when=may_change_carried_forms)


class _Write(NamedTuple):
    """An update of a box whose start is moved until the box fits, as XlaDynamicUpdateSlice is decomposed."""

    node: Node
    start: Port
    last_start: Array
    sizes: Array


def _write_to(carried: Carried) -> _Write | None:
    """Return the write that gives a variable its next value, if there is one and nothing else reads its result."""
    node, shape = carried.updated.node, known_shape(carried.current)
    if node.op != _UPDATE or not shape or any(node.attrs[name] for name in Masks.kinds()) or must_run(node):
        return None
    x, begin, end, strides, value = node.inputs
    if (begin.node.op, end.node.op) != ("ClipByValue", "AddV2") or end.node.inputs[0] != begin:
        return None
    start, *bounds = begin.node.inputs
    first, last, sizes, steps = (static_of(port).value for port in (*bounds, end.node.inputs[1], strides))
    if first is None or last is None or sizes is None or steps is None or first.any() or (steps != 1).any():
        return None
    has_all_axes = {static_of(start).shape, last.shape, sizes.shape, steps.shape} == {(len(shape),)}
    fits = has_all_axes and (last >= 0).all() and tuple(last + sizes) == shape and known_shape(value) == tuple(sizes)
    is_only_use = past_identities(x) == carried.current and len(reads_of(Port(node, 0))) == 1
    return _Write(node, start, last, sizes) if fits and is_only_use else None


@split_stacked_caches.rule(Op("Merge"))
def split_stacked_cache(b: Rewriter, merge: Node) -> None:
    """A loop that carries Pack(keys, values), and reads its rows -> a loop that carries the keys and the values."""
    if not (carried := carried_by(merge)):
        return
    write = _write_to(carried)
    pack = past_identities(write.node.inputs[4]).node if write else carried.updated.node
    count, shape = len(pack.inputs), static_of(carried.current).shape or ()
    if pack.op != "Pack" or pack.attrs["axis"] or not 1 < count <= _MOST_PARTS or must_run(pack):
        return
    users = [edge.dst for edge in reads_of(carried.current) if not (write and edge.dst is write.node)]
    is_read_by_row = all(_is_shape(node) or _takes_rows(node, count) for node in users)
    has_equal_parts = len(sizes := {sizes_of(port) for port in pack.inputs}) == 1 and () not in sizes
    is_stack = len(shape) > 2 and shape[0] == count and len(reads_of(Port(pack, 0))) == 1
    if is_stack and is_read_by_row and (has_equal_parts or _grow_alike(pack, carried)):
        _split(b, carried, pack, write, users)


def _is_shape(node: Node) -> bool:
    return node.op == "Shape" and not must_run(node)


def _takes_rows(node: Node, count: int) -> bool:
    rows = [row_of(Port(node, slot)) for slot in range(len(node._output_types))]
    is_whole = node.op != "Unpack" or len(rows) == count
    return bool(rows) and is_whole and all(row and row[1] < count for row in rows) and not must_run(node)


def _grow_alike(pack: Node, carried: Carried) -> bool:
    """Return whether a Pack's operands add the same sizes to the variable's rows, so that it cannot fail."""
    growths = set()
    for concat in (port.node for port in pack.inputs):
        row = row_of(concat.inputs[0]) if concat_axis(concat) is not None else None
        if not row or past_identities(row[0]) != carried.current:
            return False
        growths.add((concat_axis(concat), *map(sizes_of, concat.inputs[1:-1])))
    return len(growths) == 1 and () not in growths.pop()


def _split(b: Rewriter, carried: Carried, pack: Node, write: _Write | None, users: list[Node]) -> None:
    """Give each row of a variable a variable of its own. The old one goes on as the first."""
    count, last, parts = len(pack.inputs), carried.updated.node, [carried]
    rows = {node: [row_of(Port(node, slot)) for slot in range(len(node._output_types))] for node in users}

    def unpacked(initial: Port) -> Port:
        unpack = b.op("Unpack", initial, num=count).node
        parts.extend(carried.add_sibling(Port(unpack, index)) for index in range(1, count))
        return Port(unpack, 0)

    carried.convert(b, unpacked, lambda first: b.op("Pack", first, *(Port(x.exit, 0) for x in parts[1:] if x.exit)))
    with b.at(last, [control_anchor(carried.current)] if write else []):
        if write:
            b.absorb(pack, *identities_before(last.inputs[0]), *identities_before(last.inputs[4]))
            b.ignore(*last.inputs[1:4])
            box = _bounds(b, _without_first_axis(b, write))
            results = [b.op(_UPDATE, x.current, *box, new) for x, new in zip(parts, pack.inputs, strict=True)]
        else:
            results = [b.op("Identity", new) for new in pack.inputs]
        b.replace(last, results[0])
    for part, result in zip(parts[1:], results[1:], strict=True):
        b.set_input(part.variable.next_iteration, 0, result)
        b.graph.add_control_edge(carried.variable.updated.node, part.variable.next_iteration)
    for user in filter(b.graph._has_node, users):
        with b.at(user):
            b.absorb(*identities_before(user.inputs[0]))
            b.ignore(carried.current)
            if user.op == "Shape":
                sizes = b.like(user, carried.current)
                front, axis = (b.constant(x, t, [sizes.node]) for x, t in (([count], sizes.dtype), (0, dtypes.int32)))
                b.replace(user, b.op("ConcatV2", front, sizes, axis))
            else:
                b.replace(user, [b.op("Identity", parts[row[1]].current) for row in rows[user] if row])


def _without_first_axis(b: Builder, write: _Write) -> _Write:
    rest = [b.constant([bound], dtypes.int32) for bound in (1, write.sizes.size, 1)]
    return _Write(write.node, b.op("StridedSlice", write.start, *rest), write.last_start[1:], write.sizes[1:])


def _bounds(b: Builder, write: _Write) -> list[Port]:
    dtype = write.start.dtype
    begin = b.op("ClipByValue", write.start, b.constant(0, dtype), b.constant(write.last_start, dtype))
    return [begin, b.op("AddV2", begin, b.constant(write.sizes, dtype)), b.constant(np.ones_like(write.sizes), dtype)]


@make_room_in_caches.rule(Op("Merge"))
def make_room_in_cache(b: Rewriter, merge: Node) -> None:
    """f(Concat(cache, new)), and a write to the cache -> two writes to a cache that has room for `new` at its end.

    Hugging Face's `generate` keeps its cache so. What the loop carries is then what `f` reads.
    """
    if not (carried := carried_by(merge)) or not (write := _write_to(carried)):
        return
    reads = [edge for edge in reads_of(carried.current) if edge.dst is not write.node or edge.dst_input]
    slices = {edge.dst: box for edge in reads if (box := _box_of(edge))}
    if len(others := [edge for edge in reads if edge.dst not in slices]) != 1:
        return
    concat = others[0].dst
    axis, whole = concat_axis(concat), known_shape(Port(concat, 0))
    if axis is None or not whole or len(concat.inputs) != 3 or others[0].dst_input or must_run(concat):
        return
    predicates = b.analysis(_find_predicates)
    if known_shape(concat.inputs[1]) and predicates[concat] == predicates[write.node]:
        _make_room(b, carried, write.node, concat, axis, whole)
        for node, box in slices.items():
            _pin(b, node, box)


def _find_predicates(graph: DataflowGraph) -> Mapping[Node, Predicate]:
    return find_predicates(find_frames(graph))


def _box_of(read: Edge) -> list[int | range] | None:
    """Return the index or the range on each axis, if the user takes a known, forward slice of its tensor."""
    subscript, shape = subscript_of(read.dst), known_shape(read.dst.inputs[0])
    if read.dst_input or not subscript or not shape or must_run(read.dst):
        return None
    box = [range(size)[entry] for size, entry in zip(shape, subscript, strict=True)]
    return box if all(isinstance(each, int) or each.step > 0 for each in box) else None


def _pin(b: Rewriter, node: Node, box: list[int | range]) -> None:
    """Make a slice count from the front of each axis, so that it picks the same elements of a larger tensor."""
    ranges = [range(each, each + 1) if isinstance(each, int) else each for each in box]
    indexed = sum(1 << axis for axis, each in enumerate(box) if isinstance(each, int))
    with b.at(node):
        bounds = [b.constant([getattr(x, name) for x in ranges], dtypes.int32) for name in ("start", "stop", "step")]
        b.replace(node, b.op("StridedSlice", node.inputs[0], *bounds, shrink_axis_mask=indexed))


def _make_room(b: Rewriter, carried: Carried, update: Node, concat: Node, axis: int, whole: tuple[int, ...]) -> None:
    new, shape = concat.inputs[1], known_shape(carried.current) or ()

    def padded(initial: Port) -> Port:
        room = b.op("Fill", b.constant(known_shape(new), dtypes.int32), b.constant(0, new.dtype))
        return b.op("ConcatV2", initial, room, b.constant(axis, dtypes.int32))

    def cropped(last: Port) -> Port:
        return b.op("Slice", last, *(b.constant(each, dtypes.int32) for each in ([0] * len(shape), shape)))

    carried.convert(b, padded, cropped)
    with b.at(concat):
        begin = [size * (k == axis) for k, size in enumerate(shape)]
        box = [b.constant(each, dtypes.int32) for each in (begin, whole, [1] * len(whole))]
        joined = b.op(_UPDATE, concat.inputs[0], *box, new)
        b.replace(concat, joined)
    with b.at(update):
        b.absorb(*identities_before(update.inputs[0]))
        b.ignore(carried.current)
        b.replace(update, b.like(update, joined, *update.inputs[1:]))


@grow_caches_at_their_end.rule(Op("Merge"))
def grow_cache_at_its_end(b: Rewriter, merge: Node) -> None:
    """cache = Concat(cache, new, axis) -> the same along axis 0, which appends in place, if only attention reads it.

    The loop carries the cache transposed, and attention reads it so.
    """
    if not (carried := carried_by(merge)):
        return
    concat, shape = carried.updated.node, static_of(carried.current).shape or ()
    axis = concat_axis(concat)
    if not axis or len(shape) <= axis or set(shape[:axis]) == {1} or must_run(concat):
        return
    order = [axis, *(other for other in range(len(shape)) if other != axis)]
    own = [edge for edge in reads_of(carried.current) if edge.dst is concat]
    reads = [*reads_of(carried.current), *reads_of(Port(concat, 0))]
    reads = [edge for edge in reads if edge not in own and edge.dst is not carried.variable.next_iteration]
    # Only a concatenation that cannot fail may change its axis, which an error would name.
    rest = {_sizes_beside(port, axis, len(shape)) for port in concat.inputs[:-1]}
    is_sound = [edge.dst_input for edge in own] == [0] and len(rest) == 1 and None not in rest
    if is_sound and all(_is_shape(edge.dst) or _can_attend(edge, order) for edge in reads):
        _transpose(b, carried, concat, reads, order)


def _sizes_beside(port: Port, axis: int, rank: int) -> tuple[object, ...] | None:
    sizes = sizes_of(port)
    return sizes[:axis] + sizes[axis + 1 :] if len(sizes) == rank else None


def _can_attend(edge: Edge, order: list[int]) -> bool:
    """Return whether the user is attention, and would still find each key or value in one piece."""
    if edge.dst.op != ATTENTION_OP or edge.dst_input not in (_KEYS, _VALUES):
        return False
    view = edge.dst.attrs["views"].inputs[edge.dst_input]
    return order[-1] == view.rank - 1 and view.axes[-1] == view.rank if view.heads else view.axes[-1] == order[-1]


def _transpose(b: Rewriter, carried: Carried, concat: Node, reads: list[Edge], order: list[int]) -> None:
    inverse = np.argsort(order).tolist()

    def transposed(x: Port, axes: list[int] = order) -> Port:
        return b.op("Transpose", x, b.constant(axes, dtypes.int32))

    carried.convert(b, transposed, lambda last: transposed(last, inverse))
    with b.at(concat):
        for slot, port in enumerate([*map(transposed, concat.inputs[1:-1]), b.constant(0, concat.inputs[-1].dtype)], 1):
            b.set_input(concat, slot, port)
    for _, _, user, slot in reads:
        if user.op == "Shape":
            with b.at(user, [user]):
                sizes = b.op("GatherV2", Port(user, 0), *(b.constant(x, dtypes.int32) for x in (inverse, 0)))
                b.replace_uses(Port(user, 0), sizes, keep=b.added)
            continue
        views, attention = user.attrs["views"], user.attrs["attention"]
        view = views.inputs[slot]
        view = view._replace(axes=tuple(inverse[k] if 0 <= k < view.rank else k for k in view.axes))
        b.set_attrs(user, views=views._replace(inputs=(*views.inputs[:slot], view, *views.inputs[slot + 1 :])))
        if slot == _KEYS:
            b.set_attrs(user, attention=attention._replace(has_keys_last=False))
