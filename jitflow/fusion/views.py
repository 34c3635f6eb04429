"""Slices, reshapes and transposes with known arguments, as strides over the tensor that they come from."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.fusion.candidates import order_of_rows
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ir.expressions import Extents
from jitflow.ir.nests import dense_strides
from jitflow.ops.maths.elementwise import STORED_TYPES
from jitflow.ops.maths.layout import Dims

_LONGEST_PATH = 8
_MOST_ELEMENTS = 1 << 28
_MOST_PIECES = 256


class View(NamedTuple):
    source: Port
    shape: tuple[Any, ...]
    offset: int  # in elements, as the strides are
    strides: tuple[Any, ...]
    path: tuple[Node, ...] = ()  # the nodes that lead from the source to the view
    order: Dims | None = None  # in place of a shape and strides, the permutation of a source whose sizes are symbols

    @staticmethod
    def whole(port: Port, shape: Extents) -> View:
        return View(port, shape, 0, dense_strides(shape))

    def over(self, source_shape: Extents) -> View:
        """Return the view with its shape and strides, given the source's shape in a program's own symbols."""
        if self.order is None:
            return self
        shape, strides = (tuple(each[k] for k in self.order) for each in (source_shape, dense_strides(source_shape)))
        return self._replace(shape=shape, strides=strides)

    @property
    def saves_a_copy(self) -> bool:
        return not all(traits_of(node).reshapes for node in self.path)


def find_views(order: Iterable[Node]) -> dict[Port, View]:
    """Return a view for each output that can be one. `order` is topological."""
    views: dict[Port, View] = {}
    for node in order:
        if node.op == "Transpose" and (axes := order_of_rows(node)) is None:
            continue
        if node.op == "Transpose" and known_shape(node.inputs[0]) is None:
            views[Port(node, 0)] = View(node.inputs[0], (), 0, (), (node,), axes)
        elif (slot := traits_of(node).view_of) is not None and _has_known_arguments(node, slot):
            port = node.inputs[slot]
            upstream = views.get(port)
            found = _seen_through(node, slot, upstream) if upstream and len(upstream.path) < _LONGEST_PATH else {}
            views |= found or _seen_through(node, slot, View.whole(port, known_shape(port) or ()))
    return views


def _has_known_arguments(node: Node, viewed: int) -> bool:
    others = list(node.inputs)
    port = others.pop(viewed)
    if port.dtype not in STORED_TYPES or len(node._output_types) > _MOST_PIECES or any(p.is_ref for p in node.inputs):
        return False
    shapes = map(known_shape, [port, *(Port(node, slot) for slot in range(len(node._output_types)))])
    has_shapes = all(shape is not None and math.prod(shape) <= _MOST_ELEMENTS for shape in shapes)
    return has_shapes and all(static_of(other).value is not None for other in others)


def _seen_through(node: Node, viewed: int, view: View) -> dict[Port, View]:
    """Run the op's NumPy kernel on untouched memory, and see where its results lie. Empty if it made a copy."""
    assert node._definition
    memory = np.empty(math.prod(known_shape(view.source) or ()), np.uint8)
    arguments = [static_of(port).value for port in node.inputs]
    arguments[viewed] = np.ndarray(view.shape, np.uint8, memory, view.offset, view.strides)
    results: list[Array] = node._definition.flatten(node._definition.bind(node.attrs)(arguments))
    if not all(np.may_share_memory(result, memory) for result in results):
        return {}
    return {
        Port(node, slot): View(view.source, x.shape, x.ctypes.data - memory.ctypes.data, x.strides, (*view.path, node))
        for slot, x in enumerate(results)
    }
