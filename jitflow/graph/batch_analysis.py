"""Proves that a graph treats the rows of its feeds independently, by following the batch axis to its fetches.

This is an abstract interpretation: `ops/batching` has the values and each op's rule. A node that no run can reach has
no value, so a branch that is never taken does not matter, and loops are iterated to a fixed point.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from jitflow.errors import OpError
from jitflow.graph.assertions import is_asserted
from jitflow.graph.evaluation import Evaluator, evaluate, is_evaluable
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import by_index, topological_order, visit_until_settled
from jitflow.ops.attrs import Shape
from jitflow.ops.batching.rules import OpCall, Outputs
from jitflow.ops.batching.table import apply_rule, find_rule
from jitflow.ops.batching.values import (
    ArrayHandle,
    BatchAxis,
    Batched,
    BatchSizes,
    Cell,
    Conjunction,
    Mixed,
    NotBatchable,
    Value,
    dims_of,
    join,
)
from jitflow.ops.static import UNKNOWN, Static

_SMALL_VALUE = 256  # elements: enough for shapes, axes and permutations
_TRUE = Value(Static((), np.array(True)))


def find_batch_axes(
    graph: DataflowGraph, feeds: Sequence[Value], variable_shapes: Mapping[str, Shape], most_rows: int
) -> list[BatchAxis | None]:
    """Return where each fetch of a plan's graph holds the rows, or None for one that is the same for all calls.

    Raise InvalidArgumentError, naming a node, if that is not proved. The graph is only read.
    """
    analysis = _Analysis(feeds, variable_shapes, most_rows)
    visit_until_settled(topological_order(graph.nodes), set(graph.nodes), analysis.visit)
    axes: list[BatchAxis | None] = []
    for fetch in by_index(graph, "_Retval"):
        value, port = analysis.value_of(fetch.inputs[0]), fetch.inputs[0]
        if value is None:
            raise _obstacle(port.node, "it has no value to fetch")
        if not (value.is_unbatched or isinstance(value, Batched)):
            raise _obstacle(port.node, "it is fetched, and depends on the batch as a whole")
        axes.append(value.batch if isinstance(value, Batched) else None)
    return axes


def _obstacle(node: Node, reason: str) -> OpError:
    return node._error(f"calls cannot be batched: {reason}")


class _Analysis:
    def __init__(self, feeds: Sequence[Value], variable_shapes: Mapping[str, Shape], most_rows: int) -> None:
        self._feeds, self._variable_shapes, self._most_rows = feeds, variable_shapes, most_rows
        self._evaluator = Evaluator(_SMALL_VALUE, _SMALL_VALUE, np.iinfo(np.intp).max)
        self._outputs: dict[Node, Outputs] = {}  # of the nodes that may run
        self._obstacles: dict[Mixed, tuple[Node, str]] = {}  # where each one's rows were mixed, and how
        self._cells: defaultdict[Node, Cell] = defaultdict(Cell)
        self._cell_users: defaultdict[Cell, set[Node]] = defaultdict(set)

    def value_of(self, port: Port) -> Value | None:
        outputs = self._outputs.get(port.node)
        return outputs[port.slot] if outputs else None

    def visit(self, node: Node) -> list[Node]:
        """Update a node's outputs, and return the nodes that must be visited again."""
        given = [self.value_of(port) for port in node.inputs]
        inputs = [value for value in given if value is not None]
        if node._node_class is NodeClass.MERGE:
            may_run = bool(inputs)
        else:
            may_run = len(inputs) == len(given) and all(producer in self._outputs for producer in node.control_inputs)
        if not may_run and node._node_class is not NodeClass.CONTROL_TRIGGER:
            return []
        mixed = next((value for value in inputs if isinstance(value, Mixed)), None)
        if mixed:
            inputs = [
                self._stand_in(node, port, value) for port, value in zip(node.inputs, given, strict=True) if value
            ]
        cells = [value.cell for value in inputs if isinstance(value, ArrayHandle)] + [self._cells[node]]
        contents, before = [cell.contents for cell in cells], self._outputs.get(node)
        try:
            outputs = self._apply(node, inputs)
        except NotBatchable as error:
            raise _obstacle(node, str(error)) from None
        except Exception as error:
            raise _obstacle(node, f"it does not accept a call of one row: {error}") from error
        if mixed:
            outputs = [x and (x if isinstance(x, Mixed) else Mixed(x.static, mixed.reason, x)) for x in outputs]
        self._outputs[node] = outputs
        for value in outputs:
            if isinstance(value, Mixed):
                self._obstacles[value] = self._obstacles[mixed] if mixed else (node, value.reason)
        is_same = before is not None and all(old is new for old, new in zip(before, outputs, strict=True))
        users = [] if is_same else node.out_nodes
        for cell, held in zip(cells, contents, strict=True):
            if cell is not self._cells[node]:
                self._cell_users[cell].add(node)
            if cell.contents is not held:
                users += self._cell_users[cell]
        return users

    def _stand_in(self, node: Node, port: Port, value: Value) -> Value:
        if not isinstance(value, Mixed):
            return value
        found = node._definition and find_rule(node._definition)
        if value.stand_in and found and found.is_total and port.dtype and port.dtype.kind == "f":
            return value.stand_in
        raise _obstacle(*self._obstacles[value])

    def _apply(self, node: Node, inputs: list[Value]) -> Outputs:
        if node._node_class is NodeClass.MERGE:
            merged, index = self._outputs.get(node) or (None, Value(Static(())))
            return [reduce(join, [merged, *inputs] if merged else inputs), index]
        if node.op == "_Arg":
            return [self._feeds[node.attrs["index"]]]
        if node.op == "_Retval":
            return []
        if node._node_class is NodeClass.VARIABLE:
            return [Value(Static(self._variable_shapes.get(node.name)))]
        if node.op == "VarHandleOp":
            return [Value(Static((), element=self._variable_shapes.get(node.name)))]
        if node._node_class is NodeClass.SWITCH and isinstance(inputs[1], Conjunction) and is_asserted(node.inputs[1]):
            # A batch in which it is false fails, and nothing is claimed of that.
            inputs = [_TRUE if node.inputs[0] == node.inputs[1] else inputs[0], _TRUE]
        if node._definition is None:
            raise NotBatchable("its op is unknown")
        call = OpCall(node._definition, node.attrs, inputs, self._cells[node], self._most_rows)
        outputs = apply_rule(call)
        if outputs is None:
            return self._unbatched(node, call)
        for value, dtype in zip(outputs, node._output_types, strict=True):
            if isinstance(value, BatchSizes):
                largest = max(abs(dim.size or 0) for dim in dims_of(value) or () if dim.is_scaled)
                if largest * self._most_rows > np.iinfo(dtype.dtype).max:
                    raise NotBatchable(f"a size that it computes would not fit in {dtype} for a full batch")
        return outputs

    def _unbatched(self, node: Node, call: OpCall) -> Outputs:
        try:
            statics = call.statics
        except Exception:  # the batch fails here if its calls would
            return [Value(UNKNOWN)] * len(node._output_types)
        arrays = [x.static.value for x in call.inputs if x.static.value is not None]
        is_constant = len(arrays) == len(call.inputs) and is_evaluable(node)
        if is_constant and self._evaluator.affords(node, arrays, statics) and (results := evaluate(node, arrays)):
            statics = [Static(result.shape, result) for result in results]
        return [Value(static) for static in statics]
