"""Lets a decoding loop update its key-value (KV) cache in place, in the forms in which exporters write one.

Each pass changes how the loop carries a tensor, and only where nothing but the update would then copy it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Edge, Node, Port
from jitflow.graph.order import past_identities
from jitflow.graph.predicates import find_predicates
from jitflow.ops.arrays.slicing import Masks
from jitflow.ops.neural.attention import ATTENTION_OP
from jitflow.passes.edits import Builder, control_anchor, control_dependencies, must_run, remove_with_inputs
from jitflow.passes.rules.carried import Carried, carried_tensors, reads_of, replace_node
from jitflow.passes.rules.reshapes import sizes_of
from jitflow.passes.rules.slices import concat_axis, row_of, subscript_of

_UPDATE = "TensorStridedSliceUpdate"
_MOST_PARTS = 4
_KEYS, _VALUES = 1, 2  # inputs of attention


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


def split_stacked_caches(graph: DataflowGraph) -> None:
    """A loop that carries Pack(keys, values), and reads its rows -> a loop that carries the keys and the values."""
    for carried in carried_tensors(graph):
        write = _write_to(carried)
        pack = past_identities(write.node.inputs[4]).node if write else carried.updated.node
        count, shape = len(pack.inputs), static_of(carried.current).shape or ()
        if pack.op != "Pack" or pack.attrs["axis"] or not 1 < count <= _MOST_PARTS or must_run(pack):
            continue
        readers = [edge.dst for edge in reads_of(carried.current) if not (write and edge.dst is write.node)]
        is_read_by_row = all(_is_shape(node) or _takes_rows(node, count) for node in readers)
        has_equal_parts = len(sizes := {sizes_of(port) for port in pack.inputs}) == 1 and () not in sizes
        is_stack = len(shape) > 2 and shape[0] == count and len(reads_of(Port(pack, 0))) == 1
        if is_stack and is_read_by_row and (has_equal_parts or _grow_alike(pack, carried)):
            _split(carried, pack, write, readers)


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


def _split(carried: Carried, pack: Node, write: _Write | None, readers: list[Node]) -> None:
    """The old variable goes on as the first part."""
    graph, count, last = pack.graph, len(pack.inputs), carried.updated.node
    rows = {node: [row_of(Port(node, slot)) for slot in range(len(node._output_types))] for node in readers}
    unpack = carried.before_loop().op("Unpack", carried.variable.initial, num=count).node
    carried.set_initial(Port(unpack, 0))
    parts = [carried, *(carried.add_sibling(Port(unpack, index)) for index in range(1, count))]
    carried.restore_result(lambda b, first: b.op("Pack", first, *(Port(x.exit, 0) for x in parts[1:] if x.exit)))

    b = Builder(last, [control_anchor(carried.current)] if write else [])
    after = [*pack.control_inputs, *last.control_inputs]
    if write:
        after += _awaited_on_the_way(write.node.inputs[0]) + _awaited_on_the_way(write.node.inputs[4])
        box = _bounds(b, _without_first_axis(b, write))
        results = [b.op(_UPDATE, x.current, *box, new, after=after) for x, new in zip(parts, pack.inputs, strict=True)]
    else:
        results = [b.op("Identity", new, after=after) for new in pack.inputs]
    replace_node(last, results[:1])
    for part, result in zip(parts[1:], results[1:], strict=True):
        graph.add_edge(*result, part.variable.next_iteration, 0)
        graph.add_control_edge(carried.variable.updated.node, part.variable.next_iteration)

    for reader in readers:
        if not graph._has_node(reader):
            continue
        b, after = Builder(reader), [*reader.control_inputs, *_awaited_on_the_way(reader.inputs[0])]
        after += [node for port in reader.inputs[1:] for node in control_dependencies(port)]
        if reader.op == "Shape":
            sizes = b.op("Shape", carried.current, after=after, out_type=(dtype := reader._output_types[0]))
            front, axis = (b.constant(x, t, [sizes.node]) for x, t in (([count], dtype), (0, dtypes.int32)))
            replace_node(reader, [b.op("ConcatV2", front, sizes, axis)])
        else:
            replace_node(reader, [b.op("Identity", parts[row[1]].current, after=after) for row in rows[reader] if row])


def _awaited_on_the_way(port: Port) -> list[Node]:
    """Return the control inputs of the Identity nodes that a tensor has come through."""
    found: list[Node] = []
    while port != past_identities(port):
        found, port = [*found, *port.node.control_inputs], port.node.inputs[0]
    return found


def _without_first_axis(b: Builder, write: _Write) -> _Write:
    rest = [b.constant([bound], dtypes.int32) for bound in (1, write.sizes.size, 1)]
    return _Write(write.node, b.op("StridedSlice", write.start, *rest), write.last_start[1:], write.sizes[1:])


def _bounds(b: Builder, write: _Write) -> list[Port]:
    dtype = write.start.dtype
    begin = b.op("ClipByValue", write.start, b.constant(0, dtype), b.constant(write.last_start, dtype))
    return [begin, b.op("AddV2", begin, b.constant(write.sizes, dtype)), b.constant(np.ones_like(write.sizes), dtype)]


def make_room_in_caches(graph: DataflowGraph) -> None:
    """f(Concat(cache, new)), and a write to the cache -> two writes to a cache that has room for `new` at its end.

    Hugging Face's `generate` keeps its cache so. What the loop carries is then what `f` reads.
    """
    predicates = None
    for carried in carried_tensors(graph):
        if not (write := _write_to(carried)):
            continue
        reads = [edge for edge in reads_of(carried.current) if edge.dst is not write.node or edge.dst_input]
        slices = {edge.dst: box for edge in reads if (box := _box_of(edge))}
        if len(others := [edge for edge in reads if edge.dst not in slices]) != 1:
            continue
        concat = others[0].dst
        axis, whole = concat_axis(concat), known_shape(Port(concat, 0))
        if axis is None or not whole or len(concat.inputs) != 3 or others[0].dst_input or must_run(concat):
            continue
        predicates = predicates or find_predicates(find_frames(graph))
        if known_shape(concat.inputs[1]) and predicates[concat] == predicates[write.node]:
            _make_room(carried, write.node, concat, axis, whole)
            for node, box in slices.items():
                _pin(node, box)


def _box_of(read: Edge) -> list[int | range] | None:
    """Return the index or the range on each axis, if the reader takes a known, forward slice of its tensor."""
    subscript, shape = subscript_of(read.dst), known_shape(read.dst.inputs[0])
    if read.dst_input or not subscript or not shape or must_run(read.dst):
        return None
    box = [range(size)[entry] for size, entry in zip(shape, subscript, strict=True)]
    return box if all(isinstance(each, int) or each.step > 0 for each in box) else None


def _pin(node: Node, box: list[int | range]) -> None:
    """Make a slice count from the front of each axis, so that it picks the same elements of a larger tensor."""
    ranges = [range(each, each + 1) if isinstance(each, int) else each for each in box]
    b, indexed = Builder(node), sum(1 << axis for axis, each in enumerate(box) if isinstance(each, int))
    bounds = [b.constant([getattr(x, name) for x in ranges], dtypes.int32) for name in ("start", "stop", "step")]
    after = [*node.control_inputs, *(other for port in node.inputs[1:] for other in control_dependencies(port))]
    replace_node(node, [b.op("StridedSlice", node.inputs[0], *bounds, after=after, shrink_axis_mask=indexed)])


def _make_room(carried: Carried, update: Node, concat: Node, axis: int, whole: tuple[int, ...]) -> None:
    graph, new, shape = concat.graph, concat.inputs[1], known_shape(carried.current) or ()
    b = carried.before_loop()
    room = b.op("Fill", b.constant(known_shape(new), dtypes.int32), b.constant(0, new.dtype))
    carried.set_initial(b.op("ConcatV2", carried.variable.initial, room, b.constant(axis, dtypes.int32)))
    carried.restore_result(
        lambda b, x: b.op("Slice", x, *(b.constant(each, dtypes.int32) for each in ([0] * len(shape), shape)))
    )
    b, begin = Builder(concat), [size * (k == axis) for k, size in enumerate(shape)]
    box = [b.constant(each, dtypes.int32) for each in (begin, whole, [1] * len(whole))]
    joined = b.op(_UPDATE, concat.inputs[0], *box, new, after=concat.control_inputs)
    for control in _awaited_on_the_way(update.inputs[0]):
        if control is not concat:
            graph.add_control_edge(control, update)
    old = update.inputs[0].node
    graph._set_input(update, 0, joined)
    replace_node(concat, [joined])
    if old is not carried.switch and graph._has_node(old) and not old.out_edges:
        remove_with_inputs(graph, [old])


def grow_caches_at_their_end(graph: DataflowGraph) -> None:
    """cache = Concat(cache, new, axis) -> the same along axis 0, which appends in place, if attention is the reader.

    The loop carries the cache transposed, and attention reads it so.
    """
    for carried in carried_tensors(graph):
        concat, shape = carried.updated.node, static_of(carried.current).shape or ()
        axis = concat_axis(concat)
        if not axis or len(shape) <= axis or set(shape[:axis]) == {1} or must_run(concat):
            continue
        order = [axis, *(other for other in range(len(shape)) if other != axis)]
        own = [edge for edge in reads_of(carried.current) if edge.dst is concat]
        reads = [*reads_of(carried.current), *reads_of(Port(concat, 0))]
        reads = [edge for edge in reads if edge not in own and edge.dst is not carried.variable.next_iteration]
        # Only a concatenation that cannot fail may change its axis, which an error would name.
        rest = {_sizes_beside(port, axis, len(shape)) for port in concat.inputs[:-1]}
        is_sound = [edge.dst_input for edge in own] == [0] and len(rest) == 1 and None not in rest
        if is_sound and all(_is_shape(edge.dst) or _can_attend(edge, order) for edge in reads):
            _transpose(carried, concat, reads, order)


def _sizes_beside(port: Port, axis: int, rank: int) -> tuple[object, ...] | None:
    sizes = sizes_of(port)
    return sizes[:axis] + sizes[axis + 1 :] if len(sizes) == rank else None


def _can_attend(edge: Edge, order: list[int]) -> bool:
    """Return whether the reader is attention, and would still find each key or value in one piece."""
    if edge.dst.op != ATTENTION_OP or edge.dst_input not in (_KEYS, _VALUES):
        return False
    view = edge.dst.attrs["views"].inputs[edge.dst_input]
    return order[-1] == view.rank - 1 and view.axes[-1] == view.rank if view.heads else view.axes[-1] == order[-1]


def _transpose(carried: Carried, concat: Node, reads: list[Edge], order: list[int]) -> None:
    graph, inverse = concat.graph, np.argsort(order).tolist()

    def transposed(b: Builder, x: Port, axes: list[int]) -> Port:
        return b.op("Transpose", x, b.constant(axes, dtypes.int32))

    carried.set_initial(transposed(carried.before_loop(), carried.variable.initial, order))
    carried.restore_result(lambda b, x: transposed(b, x, inverse))
    b, old_axis = Builder(concat), concat.inputs[-1]
    for slot, port in enumerate(
        [*(transposed(b, x, order) for x in concat.inputs[1:-1]), b.constant(0, old_axis.dtype)]
    ):
        graph._set_input(concat, slot + 1, port)
    if not old_axis.node.out_edges and not must_run(old_axis.node):
        remove_with_inputs(graph, [old_axis.node])
    for _, _, reader, slot in reads:
        if reader.op == "Shape":
            b = Builder(reader, [reader])
            sizes = b.op("GatherV2", Port(reader, 0), *(b.constant(x, dtypes.int32) for x in (inverse, 0)))
            graph._replace_uses(reader, {0: sizes}, keep=b.added)
            continue
        views = reader.attrs["views"]
        view = views.inputs[slot]
        view = view._replace(axes=tuple(inverse[k] if 0 <= k < view.rank else k for k in view.axes))
        reader.attrs = reader.attrs | {
            "views": views._replace(inputs=(*views.inputs[:slot], view, *views.inputs[slot + 1 :]))
        }
        if slot == _KEYS:
            reader.attrs["attention"] = reader.attrs["attention"]._replace(has_keys_last=False)
