"""Adds the nodes that mappings ask for to a graph, with their conds and loops."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.formats.onnx.structures import Structure, facts_of, joined, rebuilt, tensors_of
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.lowering import Cond, Loop
from jitflow.graph.node import Node, Port
from jitflow.graph.scopes import Scope, is_present
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.onnx.tensors import Size, filled, scalar, with_shape
from jitflow.ops.onnx.values import Value, cast, constant, op
from jitflow.ops.static import Static, is_known

Step = Callable[[Value, list[Structure]], tuple[list[Structure], list[Value]]]
Test = Callable[[Value, list[Structure]], Value]

_MOST_REPEATED_ELEMENTS = 64  # a larger constant is made once, outside all loops and branches


def node_name(name: str) -> str:
    """Return the nearest valid name to one in the file. PyTorch's start with a slash, so they get a prefix."""
    name = re.sub(r"[^A-Za-z0-9_.\-/>]", "_", name)
    return name if re.match(r"[A-Za-z0-9._]", name) else f"onnx{name}"


class Emitter:
    """Calling it adds one op. New nodes are named after `name`."""

    def __init__(self, graph: DataflowGraph) -> None:
        self.graph, self.name = graph, "onnx"
        self._outermost = self._scope = Scope(graph)
        self._constants: dict[Hashable, Port] = {}

    def close(self) -> None:
        self._outermost.discard()

    def __call__(self, definition: OpDef, inputs: Sequence[Value], attrs: Attrs) -> list[Port]:
        node = self.add(definition.name, [self.port(x) for x in inputs], attrs)
        return [Port(node, slot) for slot in range(len(node._output_types))]

    def add(self, op: str, inputs: Sequence[Port], attrs: Attrs, name: str = "") -> Node:
        return self._scope.add(op, inputs, attrs, name=name or node_name(f"{self.name}/{op}"), is_loaded=True)

    def port(self, x: Value) -> Port:
        if isinstance(x.handle, Port):
            return x.handle
        array = x.array
        is_small = array.size <= _MOST_REPEATED_ELEMENTS and bool(x.dtype.itemsize)
        scope = self._scope if is_small else self._outermost
        key = (scope, x.dtype, array.shape, array.tobytes()) if is_small else id(array)
        if key not in self._constants or not is_present(self._constants[key].node):
            array.flags.writeable = False
            node = scope.add("Const", [], {"value": array, "dtype": x.dtype}, name=f"{self.name}/Const", is_loaded=True)
            self._constants[key] = Port(node, 0)
        return self._constants[key]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Remove the nodes that were added in this context, if it raises."""
        scope, count, mark = self._scope, self.graph._node_count, self._scope.mark()
        try:
            yield
        except Exception:
            scope.rewind(mark)
            for node in self.graph._nodes_since(count):
                self.graph.remove_node(node)
            raise

    @contextmanager
    def _within(self, scope: Scope) -> Iterator[None]:
        outer, self._scope = self._scope, scope
        try:
            yield
        finally:
            self._scope = outer

    def _ports(self, values: Sequence[Structure], models: Sequence[Structure]) -> list[Port]:
        return [self.port(x) for value, model in zip(values, models, strict=True) for x in tensors_of(value, model)]

    def cond(self, predicate: Value, *branches: Callable[[], list[Structure]]) -> list[Structure]:
        """Return the results of the first function if the predicate holds, and else those of the second."""
        if predicate.known is not None:
            return branches[not predicate.known.item()]()
        built: list[list[Structure]] = []

        def build(branch: Callable[[], list[Structure]], scope: Scope) -> list[Port]:
            with self._within(scope):
                built.append(branch())
                return self._ports(built[-1], built[0])

        name, test = self.graph._unique_name(f"{self.name}/cond"), self.port(scalar(predicate))
        ports = iter(
            Cond(self._scope, test, partial(build, branches[0]), partial(build, branches[1]), name=name).results
        )
        return [rebuilt(joined(a, b), ports) for a, b in zip(built[0], built[1], strict=True)]

    def repeat(self, count: Size, initial: list[Structure], step: Step) -> tuple[list[Structure], list[Value]]:
        """Run a loop a given number of times."""
        limit = cast(count, dtypes.int32)
        return self.loop(lambda index, _: index < limit, initial, step, limit)

    def loop(
        self, test: Test, initial: list[Structure], step: Step, count: Value | None = None
    ) -> tuple[list[Structure], list[Value]]:
        """Return the last state, and a stack of each of the other results of `step`, which gets the iteration's number.

        Mappings rely on static shapes, so the body is built again until those that it was given hold for its results.
        """
        guess = _Guess([joined(x, x) for x in initial], [])
        while True:
            try:
                with self.attempt():
                    return self._guessed_loop(test, initial, step, count, guess)
            except _Guess as better:
                guess = _Guess(better.models, better.rows)

    def _guessed_loop(
        self, test: Test, initial: list[Structure], step: Step, count: Value | None, guess: _Guess
    ) -> tuple[list[Structure], list[Value]]:
        first = constant(0, dtypes.int64 if count is None else dtypes.int32)
        lists = [_new_list(row, count) for row in guess.rows]
        models = [Value(first.dtype, Static(())), *(Value(x.dtype, Static(())) for x in lists), *guess.models]

        def unpacked(ports: Sequence[Port]) -> tuple[Value, list[Value], list[Structure]]:
            handles = iter(ports)
            index, *values = (rebuilt(model, handles) for model in models)
            index.is_natural = True
            return index, values[: len(lists)], values[len(lists) :]

        def condition(scope: Scope, ports: list[Port]) -> Port:
            with self._within(scope):
                index, _, state = unpacked(ports)
                return self.port(scalar(test(index, state)))

        def body(scope: Scope, ports: list[Port]) -> list[Port]:
            with self._within(scope):
                index, handles, state = unpacked(ports)
                state, rows = step(index, state)
                guess.check(state, rows)
                written = [
                    _with_row(*pair, None if count is None else index) for pair in zip(handles, rows, strict=True)
                ]
                return self._ports([index + 1, *written, *state], models)

        name = self.add("NoOp", [], {}, f"{self.name}/loop").name  # which makes the frame's name unique
        starts = self._ports([first, *lists, *initial], models)
        trips, handles, state = unpacked(Loop(self._scope, starts, condition, body, name=name).results)
        return state, [
            self._stacked(handle, row, trips, count) for handle, row in zip(handles, guess.rows, strict=True)
        ]

    def _stacked(self, handle: Value, row: Value, trips: Value, count: Value | None) -> Value:
        length = -1 if count is None or count.known is None else int(count.known)

        def stack() -> list[Value]:
            y = op("TensorListStack", handle, _element_shape(row), element_dtype=row.dtype, num_elements=length)
            return [y if row.shape is None else with_shape(y, (None, *row.shape))]

        if is_known(row.shape) or count is not None:
            return stack()[0]
        empty = [0, *(size or 0 for size in row.shape or ())]
        zero: Any = b"" if row.dtype is dtypes.string else 0
        return constant(self.cond(trips > 0, stack, lambda: [filled(empty, zero, row.dtype)])[0])


class _Guess(Exception):
    """Models of a loop's state and of the rows that it stacks. Raising one has the loop built again with it."""

    def __init__(self, models: list[Structure], rows: list[Value]) -> None:
        self.models, self.rows = models, rows

    def check(self, state: list[Structure], rows: list[Value]) -> None:
        if len(state) != len(self.models) or not all(isinstance(row, Value) for row in rows):
            raise InvalidArgumentError("its body's outputs do not fit its inputs")
        models = list(map(joined, self.models, state))
        found = [Value(row.dtype, Static(row.shape)) for row in rows]
        if list(map(facts_of, models + found)) != list(map(facts_of, self.models + self.rows)):
            raise _Guess(models, found)


def _element_shape(row: Value) -> Any:
    return np.array(-1 if row.shape is None else [-1 if size is None else size for size in row.shape], np.int32)


def _new_list(row: Value, count: Value | None) -> Value:
    if count is None:
        return op("EmptyTensorList", _element_shape(row), -1, element_dtype=row.dtype)
    return op("TensorListReserve", _element_shape(row), count, element_dtype=row.dtype)


def _with_row(handle: Value, row: Value, index: Value | None) -> Value:
    return op("TensorListPushBack", handle, row) if index is None else op("TensorListSetItem", handle, index, row)
