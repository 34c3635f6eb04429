"""A set of nodes as a `Program` or a `Formula`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from jitflow.fusion.candidates import Role, axes_of_reduction, joined_axis, operands_of, role_of, without_ones
from jitflow.fusion.views import View, dense_strides, find_views
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.ir.expressions import Apply, Formula, Literal, Read, ScalarOp
from jitflow.ir.nests import REDUCERS, Buffer, Nest, Program, Write
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.maths.layout import Dims, aligned_shapes


def program_of(node: Node) -> Program | None:
    """One node as a program over its own inputs and outputs, if its shapes are known and its op can be emitted.

    That covers fused regions, elementwise ops, reductions, short concatenations, slices and reshapes.
    """
    if node.op == FUSED_OP:
        code = node.attrs["region"].code
        return code if isinstance(code, Program) else None
    role, views = role_of(node), find_views([node])
    if role is Role.FREE_MAP or not (role or views):
        return None
    results = [Port(node, slot) for slot in range(len(node._output_types))]
    return ProgramWriter(views, node.inputs).write([node] if role else [], results)


def literal_of(port: Port) -> Literal | None:
    value = static_of(port).value
    return Literal.of(value, port.dtype) if value is not None and value.size == 1 and port.dtype else None


def _shape(port: Port) -> Dims:
    return known_shape(port) or ()


class _Steps:
    def __init__(self) -> None:
        self.numbers: dict[ScalarOp, int] = {}
        self.writes: list[Write] = []

    def add(self, step: ScalarOp) -> int:
        return self.numbers.setdefault(step, len(self.numbers))


class ProgramWriter:
    """`inputs` grows to hold each port that the program reads."""

    def __init__(self, views: Mapping[Port, View], inputs: Sequence[Port] = ()) -> None:
        self.inputs = list(inputs)
        self.views_used: list[View] = []
        self._views = views
        self._numbers = {port: index for index, port in enumerate(inputs)}
        self._read: set[int] = set()
        self._nests: dict[Dims, _Steps] = {}
        self._computed: dict[Port, int] = {}
        self._fetched: dict[tuple[Port, Dims, Dims], int] = {}

    def write(self, members: Sequence[Node], results: Sequence[Port]) -> Program:
        """`members` are in topological order. One reads another only at the same index, and never a reduced result."""
        outputs = {port: index for index, port in enumerate(results)}
        for node in members:
            if isinstance(node._definition, ElementwiseDef):
                self._map(node, node._definition)
            elif node.op in REDUCERS:
                self._reduce(node, outputs.pop(Port(node, 0)))
            else:
                self._join(node, outputs.pop(Port(node, 0)))
        for port, output in outputs.items():
            self._put(port, output, 0, dense_strides(_shape(port)))
        nests = [Nest(dims, tuple(nest.numbers), tuple(nest.writes)).coalesced() for dims, nest in self._nests.items()]
        return Program(
            tuple(_buffer(port, index in self._read) for index, port in enumerate(self.inputs)),
            tuple(_buffer(port) for port in results),
            tuple(nests),
        )

    def _nest(self, shape: Dims) -> _Steps:
        return self._nests.get(dims := without_ones(shape)) or self._nests.setdefault(dims, _Steps())

    def _map(self, node: Node, definition: ElementwiseDef) -> None:
        shape = _shape(Port(node, 0))
        aligned = aligned_shapes(definition.layout_for(node.attrs), [_shape(port) for port in node.inputs])
        operands = [self._operand(port, own, shape) for port, own in zip(node.inputs, aligned, strict=True)]
        self._computed[Port(node, 0)] = self._nest(shape).add(Apply.of(definition, node.attrs, operands))

    def _operand(self, port: Port, own: Dims, shape: Dims) -> int:
        """The step that gives `port`, taken to have the shape `own` and broadcast to `shape`."""
        if port in self._computed:
            return self._computed[port]
        if (key := (port, own, shape)) not in self._fetched:
            self._fetched[key] = self._nest(shape).add(literal_of(port) or self._read_of(port, own, shape))
        return self._fetched[key]

    def _read_of(self, port: Port, own: Dims, shape: Dims) -> Read:
        view = self._views.get(port) or View.whole(port)
        if view.path:
            self.views_used.append(view)
        index = self._numbers.setdefault(view.source, len(self.inputs))
        self.inputs[index : index + 1] = [view.source]
        self._read.add(index)
        moving = iter(_without_unit_axes(view.strides, view.shape))
        strides = (0,) * (len(shape) - len(own)) + tuple([0 if size == 1 else next(moving) for size in own])
        return Read(index, view.offset, _without_unit_axes(strides, shape))

    def _put(self, port: Port, output: int, offset: int, strides: Dims, reducer: str = "", divisor: int = 1) -> None:
        shape = _shape(port)
        step = self._operand(port, shape, shape)
        self._nest(shape).writes.append(
            Write(step, output, offset, _without_unit_axes(strides, shape), reducer, divisor)
        )

    def _reduce(self, node: Node, output: int) -> None:
        shape, axes = _shape(node.inputs[0]), axes_of_reduction(node)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        strides = tuple(0 if axis in axes else stride for axis, stride in enumerate(dense_strides(kept)))
        count = math.prod(shape[axis] for axis in axes)
        self._put(
            node.inputs[0], output, 0, strides, REDUCERS[node.op] * (count > 1), count if node.op == "Mean" else 1
        )

    def _join(self, node: Node, output: int) -> None:
        strides, offset = list(dense_strides(_shape(Port(node, 0)))), 0
        axis = joined_axis(node) or 0
        step = strides.pop(axis) if node.op == "Pack" else strides[axis]
        for port in operands_of(node):
            self._put(port, output, offset, tuple(strides))
            offset += step * (1 if node.op == "Pack" else _shape(port)[axis])


def _without_unit_axes(strides: Dims, shape: Dims) -> Dims:
    return tuple([stride for stride, size in zip(strides, shape, strict=True) if size != 1])


def _buffer(port: Port, is_used: bool = True) -> Buffer:
    assert port.dtype
    return Buffer(port.dtype, _shape(port) if is_used else None)


def write_formula(members: Sequence[Node]) -> tuple[Formula, list[Port]]:
    """The formula of elementwise nodes in topological order, of which the last gives the result; and its inputs."""
    steps: list[ScalarOp] = []
    numbers: dict[Port, int] = {}
    inputs: list[Port] = []
    for node in members:
        for port in node.inputs:
            if port not in numbers:
                literal = literal_of(port) if static_of(port).shape == () else None
                numbers[port] = len(steps)
                steps.append(literal or Read(len(inputs)))
                inputs += [] if literal else [port]
        assert node._definition
        numbers[Port(node, 0)] = len(steps)
        steps.append(Apply.of(node._definition, node.attrs, [numbers[port] for port in node.inputs]))
    return Formula(tuple(_buffer(port).dtype for port in inputs), tuple(steps)), inputs
