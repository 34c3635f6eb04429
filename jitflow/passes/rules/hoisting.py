"""Loop-invariant code motion (LICM) for recurrent layers: hoists the input's share of a product out of its loop.

At a small batch, a product's time goes on reading the weights. A loop that multiplies `concat([xs[t], state])`, or
`xs[t]` alone, by fixed weights reads them in every iteration; one product of all of `xs` reads them once.
The loop still reads `xs[t]`, so an index out of range fails as it did. Nothing that is added can fail.
"""

from __future__ import annotations

from functools import partial, reduce

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.induction import Counter
from jitflow.graph.inference import static_of
from jitflow.graph.loops import invariant_at
from jitflow.graph.node import Node, Port
from jitflow.ops.static import is_known
from jitflow.passes.edits import Builder, control_dependencies
from jitflow.passes.patterns import Const, Op
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.sequences import has_loops, has_no_reference_updates, sequence_and_counter

_MOST_ROWS = 16  # with more, a product is bound by arithmetic, and moving it only costs memory
_MOST_ROWS_IF_UNCACHED, _CACHED_WEIGHTS = 64, 1 << 18  # more weights than this do not stay in an L2 cache
_LEAST_WEIGHTS = 4096  # reading fewer takes less time than the node that replaces them
_MOST_ELEMENTS = 1 << 24  # of the moved product, if the sequence's length is known
_MOST_GROWTH = 16  # over the sequence itself, if it is not

hoist_input_products = RuleSet("hoist_input_products", when=has_loops)
expose_invariant_gathers = RuleSet("expose_invariant_gathers", when=has_loops)


@expose_invariant_gathers.rule(Op("ResourceGather", "variable", Const("indices"), batch_dims=0), allows_effects=True)
def gather_from_read(b: Rewriter, gather: Node, variable: Port, indices: Array) -> Port | None:
    """ResourceGather(v, Const) -> Gather(Read(v), Const) in a loop, which then gathers only when `v` has changed."""
    rows = (static_of(variable).element or (None,))[0]
    is_in_range = rows and indices.size > 1 and 0 <= indices.min() <= indices.max() < rows
    if not is_in_range or not invariant_at(variable) or TARGET_ATTR in gather.attrs:
        return None
    read = b.succeed(gather, b.op("ReadVariableOp", variable, dtype=gather.attrs["dtype"]))
    return b.op("Gather", read, gather.inputs[1])


@hoist_input_products.rule(Op("MatMul", transpose_a=False, transpose_b=False))
def hoist_input_product(b: Rewriter, product: Node) -> Port | None:
    """xs[t] @ w -> (xs @ w)[t], and concat([xs[t], h]) @ w -> (xs @ w[:n])[t] + h @ w[n:]."""
    row = product.inputs[0]
    concat = row.node if row.node.op == "ConcatV2" else None
    if concat:
        row = concat.inputs[0]
        shapes = [static_of(port).shape for port in [*concat.inputs[:-1], Port(concat, 0)]]
        if static_of(concat.inputs[-1]).items not in ((1,), (-1,)) or not all(map(is_known, shapes)):
            return None
    found, weights = sequence_and_counter(row.node), _invariant(b, product.inputs[1])
    if found is None or weights is None or not _pays(product, found[0]):
        return None
    sequence, counter = found
    before, depth = _Preheader(product, counter), _shape(sequence)[-1] or 0
    hoisted = before.op("BatchMatMulV2", before.rows_read(sequence), before.weight_rows(weights, 0, depth))
    share = b.op("Gather", before.enter(hoisted), counter.port)
    b.ignore(product.inputs[1])
    if concat is None:
        return share
    *parts, axis = concat.inputs[1:]
    b.absorb(concat)
    b.ignore(axis)
    state = parts[0] if len(parts) == 1 else b.op("ConcatV2", *parts, axis)
    rest = before.enter(before.weight_rows(weights, depth, _shape(weights)[0] or 0))
    return b.op("AddV2", b.like(product, state, rest), share)


def _invariant(b: Rewriter, port: Port) -> Port | None:
    """Return a constant as it is, and another loop invariant as it is outside the loop."""
    if static_of(port).value is not None:
        return port
    return invariant_at(port) if b.analysis(has_no_reference_updates) else None


class _Preheader(Builder):
    """Adds nodes before a loop. Its constants, and so all its nodes, are live only if the loop is."""

    def __init__(self, near: Node, counter: Counter) -> None:
        super().__init__(near, [*counter.enter.control_inputs, *control_dependencies(counter.enter.inputs[0])])
        self._counter = counter

    def moved(self, port: Port) -> Port:
        value = static_of(port).value
        return port if value is None else self.constant(value, port.dtype)

    def enter(self, port: Port) -> Port:
        attrs = {name: self._counter.enter.attrs[name] for name in ("frame_name", "parallel_iterations")}
        return self.op("Enter", port, is_constant=True, **attrs)

    def rows_read(self, sequence: Port) -> Port:
        steps = reduce(partial(self.op, "Minimum"), map(self.moved, self._counter.limits))
        zero = self.constant(0, steps.dtype)
        return self._rows(sequence, zero, self.op("Maximum", steps, zero))

    def weight_rows(self, weights: Port, start: int, end: int) -> Port:
        if (value := static_of(weights).value) is not None:
            return self.constant(value[start:end], weights.dtype)
        if end - start == _shape(weights)[0]:
            return weights
        return self._rows(weights, self.constant(start, dtypes.int32), self.constant(end, dtypes.int32))

    def _rows(self, x: Port, start: Port, end: Port) -> Port:
        bounds = [self.op("Pack", bound) for bound in (start, end, self.constant(1, end.dtype))]
        return self.op("StridedSlice", x, *bounds)


def _shape(port: Port) -> tuple[int | None, ...]:
    return static_of(port).shape or ()


def _pays(product: Node, sequence: Port) -> bool:
    """Return whether the shapes are known, fit, and make hoisting worth its memory."""
    sizes, operand, weights = _shape(sequence), _shape(product.inputs[0]), _shape(product.inputs[1])
    if len(sizes) != 3 or len(operand) != 2 or len(weights) != 2 or None in (*sizes[1:], *weights):
        return False
    steps, rows, depth, columns = sizes[0], sizes[1] or 0, sizes[2] or 0, weights[1] or 0
    width = operand[1] if product.inputs[0].node.op == "ConcatV2" else depth
    if width != weights[0]:
        return False
    affordable = (
        columns <= _MOST_GROWTH * depth if steps is None else 1 < steps <= _MOST_ELEMENTS // max(rows * columns, 1)
    )
    usual = product._output_types[0] in (dtypes.float32, dtypes.float64)
    most_rows = _MOST_ROWS_IF_UNCACHED if (width or 0) * columns > _CACHED_WEIGHTS else _MOST_ROWS
    return usual and affordable and 0 < rows <= most_rows and depth * columns >= _LEAST_WEIGHTS
