"""Runs pure nodes on constant inputs ahead of any run, where that is cheap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.graph.node import Node, NodeClass, traits_of
from jitflow.ops.definition import DEFINED
from jitflow.ops.numerics import kernel_arithmetic
from jitflow.ops.static import Static, element_count


def is_evaluable(node: Node) -> bool:
    """Return whether the node computes plain values from its inputs alone. A user's op is never run unasked."""
    return (
        node._node_class in (NodeClass.OTHER, NodeClass.IDENTITY)
        and node._definition is DEFINED.get(node.op)
        and not node._is_stateful
        and not (node._ports and node._ports.unsupported_attr)
        and bool(node._output_types)
        and all(dtype.itemsize or dtype is dtypes.string for dtype in node._output_types)
    )


@dataclass
class Evaluator:
    """Sizes are counted in elements."""

    small: int  # a result may be this large, or else no larger than its inputs
    most_read: int  # by one node
    budget: int  # for all nodes together, which bounds both time and memory

    def affords(self, node: Node, inputs: Sequence[Array], expected: Sequence[Static]) -> bool:
        read = sum(value.size for value in inputs)
        counts = [element_count(static.shape) for static in expected]
        if None in counts and not traits_of(node).bounded:
            return False
        written = sum(read if count is None else count for count in counts)
        if read > self.small and traits_of(node).compute_bound:
            return False
        if read > self.most_read or written > max(self.small, read) or read + written > self.budget:
            return False
        self.budget -= read + written
        return True


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """Return the node's results, or None if it fails. That failure is for a run to report, if it gets to the node."""
    assert node._definition is not None
    try:
        with kernel_arithmetic():
            results = node._definition.flatten(node._definition.bind(node.attrs)(inputs))
            return [_constant(result, dtype) for result, dtype in zip(results, node._output_types, strict=True)]
    except Exception:
        return None


def _constant(result: Array, dtype: DType) -> Array:
    array = np.asarray(result, dtype.dtype, order="C").view()
    array.flags.writeable = False
    return array
