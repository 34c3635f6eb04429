"""A set of nodes as a `Program` or a `Formula`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jitflow.fusion.candidates import (
    Role,
    joined_axis,
    operands_of,
    order_of_rows,
    reduced_loops,
    role_of,
    sizes_of,
    without_ones,
)
from jitflow.fusion.views import View, find_views
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ir.expressions import Apply, Extents, Formula, Literal, Read, Reduce, ScalarOp
from jitflow.ir.nests import Buffer, NestBuilder, Program, Write, dense_strides
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.maths.layout import aligned_shapes
from jitflow.ops.symbolic import Extent, symbol
from jitflow.passes.rules.parameters import literal_of, literal_operand

_MOST_INPUTS = 64  # each costs a call some nanoseconds, so further constants are written into the code


def program_of(node: Node) -> Program | None:
    """Return one node as a program over its own inputs and outputs, if its shapes are known and its op can be emitted.

    That covers fused regions, elementwise ops, reductions, softmax, short concatenations, slices and reshapes.
    """
    if node.op == FUSED_OP:
        code = node.attrs["region"].code
        return code if isinstance(code, Program) and not code.symbols else None
    role, views = role_of(node), find_views([node])
    if role is Role.FREE_MAP or not (role or views):
        return None
    results = [Port(node, slot) for slot in range(len(node._output_types))]
    program = ProgramWriter(views, node.inputs).write([node] if role else [], results)
    return None if program.symbols else program


class ProgramWriter:
    """Writes one program. `inputs` grows to hold each port that it reads."""

    def __init__(self, views: Mapping[Port, View], inputs: Sequence[Port] = ()) -> None:
        self.inputs = list(inputs)
        self.views_used: list[View] = []
        self._views = views
        self._numbers = {port: index for index, port in enumerate(inputs)}
        self._read: set[int] = set()
        self._symbols: dict[Extent, Extent] = {}
        self._nests: dict[Extents, NestBuilder] = {}
        self._computed: dict[Port, int] = {}
        self._fetched: dict[tuple[Port, Extents, Extents], int] = {}

    def write(self, members: Sequence[Node], results: Sequence[Port]) -> Program:
        """Lower a group of nodes to IR.

        `members` are in topological order. One reads another at the same index, or reads its value for the row.
        """
        outputs = {port: index for index, port in enumerate(results)}
        roles = {node: Role.MAP if isinstance(node._definition, ElementwiseDef) else role_of(node) for node in members}
        reducing = [node for node in members if roles[node] in (Role.REDUCE, Role.SOFTMAX) and reduced_loops(node)]
        for node in reducing[:1]:
            nest = self._nest(self._shape(node.inputs[0]))
            nest.reduced = reduced_loops(node)
            self._nests[tuple(size for axis, size in enumerate(nest.dims) if axis not in nest.reduced)] = nest
        for node, role in roles.items():
            if role is Role.JOIN:
                self._join(node, outputs.pop(Port(node, 0)))
            else:
                self._computed[Port(node, 0)] = self._compute(node, role)
        for port, output in outputs.items():
            self._put(port, output, 0, dense_strides(self._shape(port)))
        return Program(
            tuple(self._buffer(port, index in self._read) for index, port in enumerate(self.inputs)),
            tuple(map(self._buffer, results)),
            tuple(nest.finish() for nest in dict.fromkeys(self._nests.values())),
        )

    def _shape(self, port: Port) -> Extents:
        """Return a shape in the program's own symbols, which are numbered so that equal regions share code."""
        return tuple([size if isinstance(size, int) else self._symbol(size) for size in sizes_of(port) or ()])

    def _symbol(self, size: Extent) -> Extent:
        return self._symbols.setdefault(size, symbol(f"n{len(self._symbols)}"))

    def _buffer(self, port: Port, is_used: bool = True) -> Buffer:
        assert port.dtype
        return Buffer(port.dtype, self._shape(port) if is_used else None)

    def _nest(self, shape: Extents) -> NestBuilder:
        """Return the nest that has an index, or a row, for each element of this shape."""
        return self._nests.get(dims := without_ones(shape)) or self._nests.setdefault(dims, NestBuilder(dims))

    def _loop_strides(self, strides: Extents, shape: Extents) -> Extents:
        nest, moving = self._nest(shape), _without_unit_axes(strides, shape)
        if len(moving) == len(nest.dims):
            return moving
        rest = iter(moving)
        return tuple(0 if axis in nest.reduced else next(rest) for axis in range(len(nest.dims)))

    def _compute(self, node: Node, role: Role | None) -> int:
        definition, dtype = node._definition, node._output_types[0]
        if isinstance(definition, ElementwiseDef):
            shape = self._shape(Port(node, 0))
            aligned = aligned_shapes(definition.layout_for(node.attrs), list(map(self._shape, node.inputs)))
            operands = [
                self._operand(port, own, shape, literal_operand(node, slot))
                for slot, (port, own) in enumerate(zip(node.inputs, aligned, strict=True))
            ]
            return self._nest(shape).add(Apply.of(definition, node.attrs, operands))
        shape = self._shape(node.inputs[0])
        nest, x = self._nest(shape), self._operand(node.inputs[0], shape, shape)
        if role is Role.SOFTMAX:
            return nest.softmax(x, dtype, node.op == "LogSoftmax")
        if role is None or not reduced_loops(node):  # it only adds or drops axes of size 1
            return x
        count = math.prod(nest.dims[axis] for axis in nest.reduced)
        return nest.add(Reduce(traits_of(node).reducer or "", x, dtype, count if node.op == "Mean" else 1))

    def _operand(self, port: Port, own: Extents, shape: Extents, literal: Literal | None = None) -> int:
        """Return the step that gives `port`, taken to have the shape `own` and broadcast to `shape`."""
        if port in self._computed:
            return self._computed[port]
        if literal := literal or (literal_of(port) if len(self._read) >= _MOST_INPUTS else None):
            return self._nest(shape).add(literal)
        if (key := (port, own, shape)) not in self._fetched:
            self._fetched[key] = self._nest(shape).add(self._read_of(port, own, shape))
        return self._fetched[key]

    def _read_of(self, port: Port, own: Extents, shape: Extents) -> Read:
        view = self._views.get(port) or View.whole(port, self._shape(port))
        if view.path:
            view = view.over(self._shape(view.source))
            self.views_used.append(view)
        index = self._numbers.setdefault(view.source, len(self.inputs))
        self.inputs[index : index + 1] = [view.source]
        self._read.add(index)
        moving = iter(_without_unit_axes(view.strides, view.shape))
        strides = (0,) * (len(shape) - len(own)) + tuple([0 if size == 1 else next(moving) for size in own])
        return Read(index, view.offset, self._loop_strides(strides, shape))

    def _put(self, port: Port, output: int, offset: Extent, strides: Extents) -> None:
        shape = self._shape(port)
        step = self._operand(port, shape, shape)
        self._nest(shape).writes.append(Write(step, output, offset, self._loop_strides(strides, shape)))

    def _join(self, node: Node, output: int) -> None:
        strides, offset = list(dense_strides(self._shape(Port(node, 0)))), 0
        if order := order_of_rows(node):
            self._put(node.inputs[0], output, 0, tuple(strides[order.index(axis)] for axis in range(len(order))))
            return
        axis = joined_axis(node) or 0
        step: Any = strides.pop(axis) if node.op == "Pack" else strides[axis]
        for port in operands_of(node):
            self._put(port, output, offset, tuple(strides))
            offset += step * (1 if node.op == "Pack" else self._shape(port)[axis])


def _without_unit_axes(strides: Extents, shape: Extents) -> Extents:
    return tuple([stride for stride, size in zip(strides, shape, strict=True) if size != 1])


def write_formula(members: Sequence[Node]) -> tuple[Formula, list[Port]]:
    """Return the formula of elementwise nodes in topological order, whose last gives the result, and its inputs."""
    steps: list[ScalarOp] = []
    numbers: dict[Port, int] = {}
    inputs: list[Port] = []
    for node in members:
        operands = []
        for slot, port in enumerate(node.inputs):
            if port not in numbers and static_of(port).shape == () and (literal := literal_operand(node, slot)):
                operands.append(len(steps))
                steps.append(literal)
                continue
            if port not in numbers:
                numbers[port] = len(steps)
                steps.append(Read(len(inputs)))
                inputs.append(port)
            operands.append(numbers[port])
        assert node._definition
        numbers[Port(node, 0)] = len(steps)
        steps.append(Apply.of(node._definition, node.attrs, operands))
    return Formula(tuple(port.dtype for port in inputs if port.dtype), tuple(steps)), inputs
