"""Transpose sinking, for graphs that have their channels first.

Each convolution, pooling or batch norm stands between two transposes. The second is moved down the graph, past whatever
works in any layout, until it meets the next op's first and they cancel. So a network is transposed only at its ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ops.attrs import LAYOUT_ATTR, ShapeAttr
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import Layout as Broadcasting
from jitflow.ops.neural.windows import Layout
from jitflow.ops.symbolic import is_same
from jitflow.passes.edits import Builder, control_anchor, control_dependencies
from jitflow.passes.patterns import Const, Op, wants_channels_last
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.reshapes import is_sound_transpose

_PER_AXIS = {"strides": 1, "dilations": 1, "ksize": 1, "explicit_paddings": 2}


# Its memo maps each tensor that has been transposed to the same tensor with its channels last.
sink_transposes = RuleSet("sink_transposes")


class _Image(NamedTuple):
    """A tensor that is `source` with its last axis moved to second place."""

    source: Port
    layout: Layout
    is_marked: bool  # it comes from a windowed op, so another is likely to follow
    anchors: tuple[Node, ...]  # put a constant in its loop, and unlike the Transpose itself they keep nothing alive

    def constant(self, b: Builder, value: Any, dtype: DType | None = dtypes.int32) -> Port:
        return b.constant(value, dtype, self.anchors)

    def transposed(self, b: Builder, port: Port, order: Sequence[int], **attrs: Any) -> Port:
        return b.op("Transpose", port, self.constant(b, order), **attrs)

    def restored(self, b: Builder, result: Port) -> Port:
        """Return a result with its channels first again."""
        return self.transposed(b, result, self.layout.from_last, **({LAYOUT_ATTR: True} if self.is_marked else {}))

    def reordered(self, b: Builder, items: Port, order: Sequence[int]) -> Port:
        return b.op("GatherV2", items, self.constant(b, order), self.constant(b, 0))

    def axes(self, axes: Array | Sequence[int]) -> list[int] | None:
        """Return the source's numbers for these axes, or None if they are invalid."""
        rank, given = self.layout.rank, np.ravel(axes).tolist()
        moved = [self.layout.from_last[axis] for axis in given if -rank <= axis < rank]
        return moved if len(set(moved)) == len(given) else None


def _image_at(port: Port) -> _Image | None:
    node = port.node
    if node.op != "Transpose" or node.control_inputs or node.inputs[0].is_ref or not is_sound_transpose(node):
        return None
    order = tuple(static_of(node.inputs[1]).items or ())
    if not 3 <= len(order) <= 5 or order != Layout(len(order), True).from_last:
        return None
    anchors = tuple(control_dependencies(node.inputs[1]))
    return _Image(node.inputs[0], Layout(len(order), True), LAYOUT_ATTR in node.attrs, anchors)


def _channels_last(b: Rewriter, port: Port, like: _Image, *, broadcasts: bool = False) -> Port:
    """Return an operand with its channels last. If it `broadcasts`, it may have fewer axes, and so may the result."""
    static, layout = static_of(port), like.layout
    missing = layout.rank - (static.rank or 0)
    if not static.rank:
        return port
    if static.value is not None:
        value = static.value.reshape((1,) * missing + static.value.shape).transpose(layout.to_last)
        return like.constant(b, value.ravel() if broadcasts and value.size == value.shape[-1] else value, port.dtype)
    b.ignore(port)
    if (image := _image_at(port)) and not missing:
        return image.source
    if (port, layout) not in b.memo or not b.graph._has_node(b.memo[port, layout].node):
        # Other nodes may share it, so it must not get this one's control inputs, nor be in its branch.
        shared, x = Builder(b.near), port
        own = like._replace(anchors=(control_anchor(port),) if like.anchors else ())
        for _ in range(missing):
            x = shared.op("ExpandDims", x, own.constant(shared, 0))
        b.memo[port, layout] = own.transposed(shared, x, layout.to_last)
    moved: Port = b.memo[port, layout]
    return moved


def _leading_image(ports: Sequence[Port]) -> _Image | None:
    """Return the image whose layout these operands should all take, if that is likely to save transposes."""
    if not (images := [image for image in map(_image_at, ports) if image]):
        return None
    image = max(images, key=lambda each: (each.layout.rank, each.is_marked))
    ranks = [static_of(port).rank for port in ports]
    if any(rank is None or rank > image.layout.rank for rank in ranks) or any(port.is_ref for port in ports):
        return None
    is_free = all(_image_at(port) or static_of(port).value is not None or not static_of(port).rank for port in ports)
    return image if image.is_marked or is_free else None


@sink_transposes.rule(Op(where=wants_channels_last))
def transpose_windowed(b: Rewriter, node: Node) -> list[Port] | None:
    """Conv2D(x) in NCHW -> Transpose(Conv2D(Transpose(x)) in NHWC), and the same for pooling and batch norm."""
    x, layout = node.inputs[0], Layout(4, True)
    # A node that may fail is left alone, so that its error speaks of the shapes that the user knows.
    if any(static_of(port).rank != 4 for port in (x, Port(node, 0))) or x.is_ref:
        return None
    attrs: dict[str, object] = {"data_format": "NHWC"}
    for name, width in _PER_AXIS.items():
        if len(node.attrs.get(name, ())) == 4 * width:
            attrs[name] = tuple(np.reshape(node.attrs[name], (4, width))[list(layout.to_last)].ravel().tolist())
    image = _Image(x, layout, True, tuple(control_dependencies(node.inputs[-1])))
    result = b.like(node, _channels_last(b, x, image), *node.inputs[1:], **attrs)
    others = (Port(result.node, slot) for slot in range(1, len(node._output_types)))
    return [image.restored(b, result), *others]


@sink_transposes.rule(Op("Transpose", "x", Const("order"), where=is_sound_transpose))
def cancel_transposes(b: Rewriter, node: Node, x: Port, order: Array) -> Port | None:
    """Transpose(Transpose(y)) -> y, or one Transpose, however many users the first has."""
    if not (image := _image_at(x)):
        return None
    b.ignore(x)
    merged = [image.layout.from_last[axis] for axis in order.tolist()]
    return image.source if merged == sorted(merged) else image.transposed(b, image.source, merged)


def _broadcasts(node: Node) -> bool:
    definition = node._definition
    if not isinstance(definition, ElementwiseDef):
        return traits_of(node).forwards or node.op in ("ZerosLike", "OnesLike")
    is_plain = len(node.inputs) == 1 or definition.layout_for(node.attrs) is Broadcasting.BROADCAST
    return is_plain and definition.shape is None


@sink_transposes.rule(Op(where=_broadcasts))
def sink_past_elementwise(b: Rewriter, node: Node) -> Port | None:
    """Add(Transpose(x), Transpose(y)) -> Transpose(Add(x, y)). Other operands are transposed to match."""
    if not (image := _leading_image(node.inputs)) or static_of(Port(node, 0)).rank != image.layout.rank:
        return None
    return image.restored(b, b.like(node, *(_channels_last(b, port, image, broadcasts=True) for port in node.inputs)))


def _row_image(port: Port) -> Port | None:
    """Return the image of one row that a 1-D convolution or pooling gave, if `port` is that as a line."""
    node = port.node
    return node.inputs[0] if node.op == "Squeeze" and LAYOUT_ATTR in node.attrs and not node.control_inputs else None


def _as_row(b: Rewriter, line: Port) -> Port:
    return b.op("ExpandDims", line, b.constant(1, dtypes.int32, control_dependencies(line)))


@sink_transposes.rule(Op(where=_broadcasts))
def sink_squeeze(b: Rewriter, node: Node) -> Port | None:
    """Relu(Squeeze(Conv2D(x))) -> Squeeze(Relu(Conv2D(x))), so that a 1-D convolution gets its epilogue too."""
    if not any(map(_row_image, node.inputs)) or static_of(Port(node, 0)).rank != 3:
        return None
    b.ignore(*node.inputs)
    images = [_row_image(x) or (_as_row(b, x) if static_of(x).rank == 3 else x) for x in node.inputs]
    attrs: dict[str, Any] = {"squeeze_dims": (1,), LAYOUT_ATTR: True}
    return b.op("Squeeze", b.like(node, *images), **attrs)


@sink_transposes.rule(Op("ExpandDims", "x", Const("axis")))
def cancel_squeeze(b: Rewriter, node: Node, x: Port, axis: Array) -> Port | None:
    """ExpandDims(Squeeze(y, 1), 1) -> y."""
    b.ignore(x)
    return _row_image(x) if axis.tolist() == 1 else None


@sink_transposes.rule(Op("BiasAdd", "x", "bias", data_format="NCHW"))
def sink_past_bias(b: Rewriter, node: Node, x: Port, bias: Port) -> Port | None:
    """BiasAdd(Transpose(x)) in NCHW -> Transpose(BiasAdd(x) in NHWC)."""
    if not (image := _sinkable(b, node, x)):
        return None
    return image.restored(b, b.like(node, image.source, bias, data_format="NHWC"))


def _sinkable(b: Rewriter, node: Node, x: Port) -> _Image | None:
    b.ignore(x)
    return _image_at(x) if static_of(Port(node, 0)).rank is not None else None


@sink_transposes.rule(Op("EnsureShape", "x"))
def sink_past_check(b: Rewriter, node: Node, x: Port) -> Port | None:
    """EnsureShape(Transpose(x)) -> Transpose(EnsureShape(x))."""
    if not (image := _sinkable(b, node, x)) or (dims := node.attrs["shape"].dims) is None:
        return None
    return image.restored(b, b.like(node, image.source, shape=ShapeAttr(image.layout.ordered(dims, "shape"))))


@sink_transposes.rule(Op("Shape", "x"))
def read_shape_before(b: Rewriter, node: Node, x: Port) -> Port | None:
    """Shape(Transpose(x)) -> Gather(Shape(x)), which does not keep the Transpose alive."""
    image = _sinkable(b, node, x)
    return image and image.reordered(b, b.op("Shape", image.source, **node.attrs), image.layout.from_last)


@sink_transposes.rule(Op("Reshape", "x", "shape"))
def reshape_before(b: Rewriter, node: Node, x: Port, shape: Port) -> Port | None:
    """Reshape(Transpose(x)) -> Transpose(Reshape(x)), where only the spatial axes change, as for a transformer.

    With one pixel or one channel, as after global pooling, no Transpose is needed at all.
    """
    if not (image := _sinkable(b, node, x)):
        return None
    before, after = static_of(x).sizes or (), static_of(Port(node, 0)).sizes or ()
    if before[1] == 1 or set(before[2:]) == {1}:
        return b.like(node, image.source, shape)
    if not 3 <= len(after) <= 5 or not all(map(is_same, before[:2], after[:2])):
        return None
    result = image._replace(layout=Layout(len(after), True))
    return result.restored(b, b.like(node, image.source, image.reordered(b, shape, result.layout.to_last)))


@sink_transposes.rule(Op("Sum Mean Max Min Prod", "x", Const("axes")), Op("Squeeze", "x"))
def sink_past_reduction(b: Rewriter, node: Node, x: Port, axes: Array | None = None) -> Port | None:
    """Mean(Transpose(x), axes) -> Transpose(Mean(x, other axes)), and the same for Squeeze."""
    image = _sinkable(b, node, x)
    if not image or not (moved := image.axes(node.attrs["squeeze_dims"] if axes is None else axes)):
        return None
    if axes is None:
        result = b.like(node, image.source, squeeze_dims=tuple(moved))
    else:
        result = b.like(node, image.source, image.constant(b, moved, node.inputs[1].dtype))
    if node.attrs.get("keep_dims"):
        return image.restored(b, result)
    kept = [axis for axis in image.layout.from_last if axis not in moved]
    return result if kept == sorted(kept) else image.transposed(b, result, np.argsort(np.argsort(kept)).tolist())


@sink_transposes.rule(Op("ConcatV2"))
def sink_past_concatenation(b: Rewriter, node: Node) -> Port | None:
    """ConcatV2(Transpose(x), Transpose(y)) -> Transpose(ConcatV2(x, y))."""
    *parts, axis = node.inputs
    image, number = _leading_image(parts), static_of(axis).value
    if not image or number is None or static_of(Port(node, 0)).rank is None or not (moved := image.axes(number)):
        return None
    sources = [_channels_last(b, x, image) for x in parts]
    return image.restored(b, b.like(node, *sources, image.constant(b, moved[0], axis.dtype)))


@sink_transposes.rule(Op(where=lambda node: traits_of(node).axis_inputs and not node.attrs.get("batch_dims")))
def sink_past_axis(b: Rewriter, node: Node) -> list[Port] | None:
    """Split(Transpose(x), axis) -> Transpose(Split(x, another axis)), and so for any op that keeps the rank."""
    inputs, (data, axis) = list(node.inputs), traits_of(node).axis_inputs or (0, 0)
    image, axes = _sinkable(b, node, inputs[data]), static_of(inputs[axis]).value
    if not image or axes is None or static_of(Port(node, 0)).rank != image.layout.rank:
        return None
    if (moved := image.axes(axes)) is None:
        return None
    inputs[data], inputs[axis] = image.source, image.constant(b, np.reshape(moved, axes.shape), inputs[axis].dtype)
    result = b.like(node, *inputs).node
    return [image.restored(b, Port(result, slot)) for slot in range(len(node._output_types))]


@sink_transposes.rule(Op("Pad PadV2 MirrorPad Slice Tile"))
def sink_past_padding(b: Rewriter, node: Node) -> Port | None:
    """Pad(Transpose(x), pads) -> Transpose(Pad(x, pads in another order)), and the same for Slice and Tile."""
    x, *rest = node.inputs
    image, count = _sinkable(b, node, x), 2 if node.op == "Slice" else 1
    if not image or any((static_of(port).shape or ())[:1] != (image.layout.rank,) for port in rest[:count]):
        return None
    per_axis = [image.reordered(b, port, image.layout.to_last) for port in rest[:count]]
    return image.restored(b, b.like(node, image.source, *per_axis, *rest[count:]))


@sink_transposes.rule(
    Op("StridedSlice", "x", "begin", "end", Const("strides"), ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0)
)
def sink_past_slice(b: Rewriter, node: Node, x: Port, begin: Port, end: Port, strides: Array) -> Port | None:
    """StridedSlice(Transpose(x)) -> Transpose(StridedSlice(x))."""
    image, count = _sinkable(b, node, x), strides.size
    if not image or not count or any(static_of(port).shape != (count,) for port in node.inputs[1:]):
        return None
    order = image.layout.to_last
    # An axis that the slice leaves out is masked, so any bounds will do for it.
    masks = {
        name: sum((axis >= count or node.attrs[name] >> axis & 1) << place for place, axis in enumerate(order))
        for name in ("begin_mask", "end_mask")
    }
    bounds = [image.reordered(b, port, [min(axis, count - 1) for axis in order]) for port in (begin, end)]
    steps = image.constant(b, [strides[axis] if axis < count else 1 for axis in order], begin.dtype)
    return image.restored(b, b.like(node, image.source, *bounds, steps, **masks))
