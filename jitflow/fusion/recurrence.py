"""Moves the input's share of a recurrent layer's product out of its loop.

At a small batch, a product's time goes on reading the weights. A loop that multiplies `concat([xs[t], state])`, or
`xs[t]` alone, by fixed weights reads them in every iteration; one product of all of `xs` reads them once.
The loop still reads `xs[t]`, so an index out of range fails as it did. Nothing that is added can fail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.fusion.chains import add_beside, guards_of, reads_are_steady, replace_chain
from jitflow.fusion.sequences import sequence_and_counter
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.trip_counts import Counter, outside_of
from jitflow.ops.neural.biased import PREFIX
from jitflow.ops.static import is_known
from jitflow.passes.edits import must_run

_MOST_ROWS = 16  # with more, a product is bound by arithmetic, and moving it only costs memory
_LEAST_WEIGHTS = 4096  # reading fewer takes less time than the node that replaces them
_MOST_ELEMENTS = 1 << 24  # of the moved product, if the sequence's length is known
_MOST_GROWTH = 16  # over the sequence itself, if it is not


def hoist_input_products(graph: DataflowGraph) -> None:
    products = [node for node in graph.nodes if node.op in ("MatMul", PREFIX + "MatMul") and not must_run(node)]
    if not products or not any(node.node_class is NodeClass.LOOP_COND for node in graph.nodes):
        return
    fixed = reads_are_steady(graph)
    for node in products:
        if found := _InputProduct.match(node, fixed):
            found.hoist()


@dataclass
class _InputProduct:
    product: Node
    row: Port
    concat: Node | None
    sequence: Port
    counter: Counter
    weights: Port  # outside the loop, as the epilogue's operands are
    operands: list[Port]
    depth: int  # of the row

    @staticmethod
    def match(product: Node, fixed: bool) -> _InputProduct | None:
        row, *constants = product.inputs
        concat = row.node if row.node.op == "ConcatV2" else None
        if concat:
            row = concat.inputs[0]
            shapes = [static_of(port).shape for port in [*concat.inputs[:-1], Port(concat, 0)]]
            if static_of(concat.inputs[-1]).items not in ((1,), (-1,)) or not all(map(is_known, shapes)):
                return None
        found = sequence_and_counter(row.node)
        outer = [
            port if static_of(port).value is not None else outside_of(port) if fixed else None for port in constants
        ]
        if found is None or None in outer or product.attrs["transpose_a"] or product.attrs["transpose_b"]:
            return None
        sequence, counter = found
        if not _pays(product, sequence):
            return None
        weights, *operands = (port for port in outer if port)
        depth = (static_of(sequence).shape or ())[-1] or 0
        return _InputProduct(product, row, concat, sequence, counter, weights, operands, depth)

    def hoist(self) -> None:
        product, concat = self.product, self.concat
        steps = reduce(lambda a, b: self._outside("Minimum", [a, b]), map(self._moved, self.counter.limits))
        steps = self._outside("Maximum", [steps, self._constant(0, steps)])
        sequence = self._rows(self.sequence, self._constant(0, steps), steps)
        operands = [sequence, self._weight_rows(0, self.depth), *map(self._moved, [] if concat else self.operands)]
        epilogue: dict[str, Any] = {
            name: product.attrs[name] for name in ("low", "high", "operators") if name in product.attrs
        }
        ahead = self._enter(self._outside(PREFIX + "BatchMatMulV2", operands, {} if concat else epilogue))
        row = [ahead, self.counter.port]
        if concat is None:
            replace_chain(product, product, "Gather", row, {}, [self.row.node])
            return
        *parts, axis = concat.inputs[1:]
        state = parts[0] if len(parts) == 1 else add_beside(concat, "ConcatV2", [*parts, axis])
        weights = self._enter(self._weight_rows(self.depth, _shape(self.weights)[0] or 0))
        # The sum goes on from the input's share, and only then meets the bias.
        operands = [state, weights, add_beside(product, "Gather", row, {}, [self.row.node]), *product.inputs[2:]]
        attrs = epilogue | {"has_start": True}
        replace_chain(product, product, PREFIX + "MatMul", operands, attrs, concat.control_inputs)

    def _weight_rows(self, start: int, end: int) -> Port:
        value = static_of(self.weights).value
        if value is not None:
            return self._constant(value[start:end], self.weights)
        if end - start == _shape(self.weights)[0]:
            return self.weights
        return self._rows(self.weights, *(self._constant(bound, self.counter.port) for bound in (start, end)))

    def _rows(self, x: Port, start: Port, end: Port) -> Port:
        bounds = [self._outside("Pack", [bound]) for bound in (start, end, self._constant(1, end))]
        return self._outside("StridedSlice", [x, *bounds])

    def _moved(self, port: Port) -> Port:
        value = static_of(port).value
        return port if value is None else self._constant(value, port)

    def _constant(self, value: Any, like: Port) -> Port:
        assert like.dtype is not None
        return self._outside("Const", [], {"dtype": like.dtype, "value": np.asarray(value, like.dtype.dtype)})

    def _outside(self, op: str, inputs: Sequence[Port], attrs: dict[str, Any] | None = None) -> Port:
        """Add a node before the loop. The constants, and so all these nodes, are live only if the loop is."""
        enter = self.counter.enter
        guards = [] if inputs else [*enter.control_inputs, *guards_of(enter.inputs)]
        return add_beside(self.product, op, inputs, attrs, guards)

    def _enter(self, port: Port) -> Port:
        attrs = {name: self.counter.enter.attrs[name] for name in ("frame_name", "parallel_iterations")}
        return add_beside(self.product, "Enter", [port], attrs | {"is_constant": True})


def _shape(port: Port) -> tuple[int | None, ...]:
    return static_of(port).shape or ()


def _pays(product: Node, sequence: Port) -> bool:
    """It also checks that the shapes are known, and fit."""
    sizes, operand, weights = _shape(sequence), _shape(product.inputs[0]), _shape(product.inputs[1])
    if len(sizes) != 3 or len(operand) != 2 or len(weights) != 2 or None in (*sizes[1:], *weights):
        return False
    steps, rows, depth, columns = sizes[0], sizes[1] or 0, sizes[2] or 0, weights[1] or 0
    width = operand[1] if product.inputs[0].node.op == "ConcatV2" else depth
    biases = product.inputs[2 : -1 if product.attrs.get("operators") else None]
    if width != weights[0] or any(_shape(bias) != (columns,) for bias in biases):
        return False
    affordable = (
        columns <= _MOST_GROWTH * depth if steps is None else 1 < steps <= _MOST_ELEMENTS // max(rows * columns, 1)
    )
    usual = product.output_types[0] in (dtypes.float32, dtypes.float64)
    return usual and affordable and 0 < rows <= _MOST_ROWS and depth * columns >= _LEAST_WEIGHTS
