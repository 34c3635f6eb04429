"""Writes a loop's frame, with those inside it, as a `LoopProgram`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.fusion.loop_inlining import inline_code
from jitflow.fusion.updates import users_before_updates
from jitflow.graph.effects import updates_state
from jitflow.graph.frames import Frame, Frames
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.loops import Item, LoopVariable, ends_of, nodes_within, order_with_loops, starts_of, variable_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import forward_producers
from jitflow.graph.predicates import ALWAYS, Predicate, Predicates, loop_predicate
from jitflow.ir.loops import Compute, DynamicUpdate, Guard, Loop, LoopProgram, LoopValue, Phi, Statement, Watch
from jitflow.ops.flow.emit import EMIT
from jitflow.ops.flow.loop_program import FusedLoop
from jitflow.ops.maths.elementwise import STORED_TYPES


class IrregularError(Exception):
    """Says why a loop stays on the drain."""


@dataclass
class _Level:
    """The state of one loop while it is written. Predicates are relative to its iteration having begun."""

    frame: Frame
    position: tuple[tuple[str, int], ...]
    first_own: int  # the values from here on are made inside it
    predicates: Predicates  # their literals hold the numbers of values
    # Its invariants, each with the reads of variables that it depends on, and for each read the flags that it clears.
    invariant: dict[int, frozenset[int]] = field(default_factory=dict)
    done_flags: dict[int, list[int]] = field(default_factory=dict)


class LoopWriter:
    """`inputs` are the ports that the loop reads: outside it, or of constants that stand inside it."""

    def __init__(self, frames: Frames, emits: Sequence[Node]) -> None:
        self.inputs: list[tuple[Port, int]] = []
        self._frames = frames
        self._values: list[LoopValue] = []
        self._numbers: dict[Port, int] = {}
        self._entering: dict[Node, int] = {}  # the input for each Enter of the outermost loop
        self._fixed: set[int] = set()
        self._members: list[Node] = []
        self._inline: set[Node] = set()
        self._positions: dict[Node, tuple[tuple[str, int], ...]] = {}
        self._node_count = 0
        self._only_reads = False
        # These come last in an iteration, so that a loop that waits for its stream's reader is between two steps.
        self._emitting: set[Item] = {*emits, *frames.loops_around(emits)}

    def write(self, frame: Frame) -> FusedLoop:
        self._entering = {enter: self._input(enter.inputs[0]) for enter in _in_order(frame.enters)}
        self._only_reads = not any(map(updates_state, nodes_within([frame])))
        loop = self._loop(frame, ALWAYS, ())
        program = LoopProgram(tuple(self._values), tuple(value for _, value in self.inputs), loop)
        statics = tuple(static_of(Port(node, 0)) for node in frame.exits)
        members = tuple(self._members)
        return FusedLoop(program, members, frozenset(self._inline), self._positions, statics, self._node_count)

    def _loop(self, frame: Frame, predicate: Predicate, around: tuple[tuple[str, int], ...]) -> Loop:
        counter = self._register(dtypes.int64)
        level = _Level(frame, ((frame.name, counter), *around), counter, Predicates(self._numbers.__getitem__))
        self._node_count += len(frame.nodes)
        variables = list(map(_variable_started_by, _in_order(frame.variable_enters)))
        for enter in frame.enters:
            if enter.attrs["is_constant"]:
                self._define(level, enter, ALWAYS, [self._entering_by(enter)])
        for _, merge, _ in variables:
            self._define(level, merge, ALWAYS, [self._new_value(Port(merge, 0), from_kernel=False)])
        order, cyclic = order_with_loops(self._frames, frame, self._emitting, users_before_updates(frame))
        if cyclic:
            raise IrregularError("an inner loop waits for its own result")
        steps = {item: step for item in order if item not in level.predicates and (step := self._item(level, item))}
        steps = {item: self._watching(level, step) for item, step in steps.items()}

        test = _test_of(level, variables)
        head, body = _split(level, order, steps, (test, True))
        results = tuple(self._new_value(Port(node, 0), from_kernel=False) for node in frame.exits)
        self._numbers |= {Port(node, 0): result for node, result in zip(frame.exits, results, strict=True)}
        return Loop(
            _guard(predicate),
            counter,
            tuple(self._numbers[Port(variable.merge, 0)] for variable in variables),
            tuple(self._entering_by(variable.enter) for variable in variables),
            head,
            test,
            body,
            tuple(self._numbers[variable.updated] for variable in variables),
            tuple(self._numbers[node.inputs[0]] for node in frame.exits),
            results,
        )

    def _entering_by(self, enter: Node) -> int:
        return self._entering[enter] if enter in self._entering else self._numbers[enter.inputs[0]]

    def _item(self, level: _Level, item: Node | Frame) -> Statement | None:
        if isinstance(item, Frame):
            return self._inner_loop(level, item)
        node = item
        assert node._definition and node._ports
        if node._ports.ref_inputs or node._ports.ref_outputs:
            raise IrregularError(f"'{node.name}' uses a TF1 reference variable")
        if node._node_class is NodeClass.MERGE:
            return self._merge(level, node)
        predicate = self._predicate_of(level, node)
        operands = [self._numbers[port] for port in node.inputs]
        if node._node_class is NodeClass.SWITCH:
            if not self._values[operands[1]].is_scalar:
                raise IrregularError(f"the predicate of '{node.name}' is not known to be a scalar")
            self._define(level, node, predicate, operands[:1] * 2)
        elif node._node_class in (NodeClass.EXIT, NodeClass.NEXT_ITERATION) or node.op in ("NoOp", "ControlTrigger"):
            level.predicates[node] = predicate
        elif node._definition.source:
            raise IrregularError(f"'{node.name}' names a resource from inside the loop")
        elif node._node_class is NodeClass.CONSTANT:
            self._define(level, node, predicate, [self._input(Port(node, 0))])
        elif node._definition.identity:
            self._define(level, node, predicate, operands)
        else:
            return self._compute(level, node, predicate, operands)
        return None

    def _inner_loop(self, level: _Level, frame: Frame) -> Loop:
        level.predicates.update({enter: self._predicate_of(level, enter) for enter in frame.enters})
        predicate = entry_predicate(frame, level.predicates)
        loop = self._loop(frame, predicate, level.position)
        for node, result in zip(frame.exits, loop.results, strict=True):
            self._define(level, node, predicate, [result])
        return loop

    def _merge(self, level: _Level, node: Node) -> Phi:
        if not all(port in self._numbers for port in node.inputs) or _is_index_read(node):
            raise IrregularError(f"the Merge '{node.name}' is not that of a plain branch or loop variable")
        options, predicate = map(level.predicates.of_port, node.inputs), level.predicates.derive(node)
        if node in predicate:
            raise IrregularError(f"the inputs of the Merge '{node.name}' are not the branches of a cond")
        operands = tuple(self._numbers[port] for port in node.inputs)
        result = self._new_value(Port(node, 0), from_kernel=False)
        if self._values[result].is_scalar and not all(self._values[value].is_scalar for value in operands):
            raise IrregularError(f"the shapes that reach the Merge '{node.name}' are not known")
        self._define(level, node, predicate, [result])
        return Phi(_guard(predicate), tuple(map(_guard, options)), operands, result)

    def _compute(self, level: _Level, node: Node, predicate: Predicate, operands: list[int]) -> Compute:
        assert node._definition
        if node._definition.is_async and node.op != EMIT:
            raise IrregularError(f"'{node.name}' ({node.op}) is async, and its iterations must be able to overlap")
        is_invariant = all(
            value < level.first_own or value in self._fixed or value in level.invariant for value in operands
        )
        program = inline_code(node, [self._values[value] for value in operands])
        ports = [Port(node, slot) for slot in range(len(node._output_types))]
        results = [self._new_value(port, from_kernel=program is None) for port in ports]
        self._define(level, node, predicate, results)
        done_flag = None
        reads = frozenset[int]().union(*(level.invariant.get(value, ()) for value in operands))
        if is_invariant and node.op == "ReadVariableOp" and self._only_reads:
            level.invariant[results[0]] = frozenset(results)
        elif is_invariant and not node._is_stateful:
            level.invariant |= dict.fromkeys(results, reads)
            if program is None or not all(self._values[value].is_scalar for value in operands + results):
                done_flag = self._register(dtypes.bool_)
                for read in reads:
                    level.done_flags.setdefault(read, []).append(done_flag)
        self._members.append(node)
        self._positions[node] = level.position
        self._inline.update([node] if program and not isinstance(program, DynamicUpdate) else [])
        return Compute(_guard(predicate), tuple(operands), tuple(results), len(self._members) - 1, program, done_flag)

    def _watching(self, level: _Level, step: Statement) -> Statement:
        """Return a step, which watches its result if it reads a variable that steps which run once depend on."""
        if not isinstance(step, Compute) or not step.results or step.results[0] not in level.done_flags:
            return step
        self._values.append(self._values[step.results[0]]._replace(shape=None))
        return step._replace(watch=Watch(len(self._values) - 1, tuple(level.done_flags[step.results[0]])))

    def _define(self, level: _Level, node: Node, predicate: Predicate, values: Iterable[int]) -> None:
        level.predicates[node] = predicate
        for slot, value in enumerate(values):
            self._numbers[Port(node, slot)] = value

    def _predicate_of(self, level: _Level, node: Node) -> Predicate:
        if not all(port in self._numbers for port in node.inputs):
            raise IrregularError(f"'{node.name}' reads a loop variable's Enter or NextIteration, or a Merge's index")
        return level.predicates.derive(node)

    def _input(self, port: Port) -> int:
        """Return a new input. Only a predicate has one for all its uses, since conds are recognised by sharing it."""
        if port.dtype is dtypes.bool_ and (same := [value for other, value in self.inputs if other == port]):
            return same[0]
        self.inputs.append((port, value := self._new_value(port, from_kernel=True)))
        self._fixed.add(value)
        return value

    def _new_value(self, port: Port, *, from_kernel: bool) -> int:
        assert port.dtype
        shape = known_shape(port) if port.dtype in STORED_TYPES else None
        self._values.append(LoopValue(port.dtype, shape, has_handle=from_kernel or shape != ()))
        return len(self._values) - 1

    def _register(self, dtype: DType) -> int:
        self._values.append(LoopValue(dtype, (), has_handle=False))
        return len(self._values) - 1


def entry_predicate(loop: Frame, predicates: Predicates) -> Predicate:
    """Return the predicate under which a loop runs. One node cannot stand for a loop that may be partly dead."""
    if (predicate := loop_predicate(loop, predicates)) is None:
        raise IrregularError("some of its inputs may be dead while others are live")
    return predicate


def _test_of(level: _Level, variables: list[LoopVariable]) -> int:
    """Return the number of the value that decides whether the loop goes on."""
    nexts = {variable.next_iteration for variable in variables}
    predicates = {level.predicates[node] for node in nexts}
    literals = [literal for predicate in predicates for literal in predicate]
    if len(predicates) != 1 or len(literals) != 1 or not literals[0][1] or nexts != set(level.frame.next_iterations):
        raise IrregularError("its variables do not all go round on one condition")
    test = literals[0][0]
    if any(level.predicates[node] != {(test, False)} for node in level.frame.exits):
        raise IrregularError("it does not give all its results when its condition fails")
    return test


def _split(
    level: _Level, order: list[Item], steps: dict[Item, Statement], going_on: tuple[int, bool]
) -> tuple[tuple[Statement, ...], tuple[Statement, ...]]:
    """Return the steps before the loop's test, and those that run only if it holds."""
    after_test: set[Node] = set()
    head, body = [], []
    for item in order:
        starts, ends = starts_of(item), ends_of(item)
        waits_for_body = any(not after_test.isdisjoint(forward_producers(node)) for node in starts)
        if waits_for_body or any(going_on in level.predicates[node] for node in starts):
            after_test.update(ends)
        if item not in steps:
            continue
        if going_on in steps[item].guard:
            body.append(_without(steps[item], going_on))
        elif waits_for_body or (isinstance(step := steps[item], Phi) and any(going_on in o for o in step.options)):
            raise IrregularError("a node waits for the body, but runs after the last test as well")
        else:
            head.append(steps[item])
    return tuple(head), tuple(body)


def _variable_started_by(enter: Node) -> LoopVariable:
    merge = next(iter(enter.out_nodes), enter)
    variable = variable_of(merge) if len(enter.out_edges) == 1 and merge.op == "Merge" else None
    if variable is None or merge.control_inputs or _is_index_read(merge):
        raise IrregularError(f"'{enter.name}' does not start a plain loop variable")
    return variable


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    """Return nodes in the order in which they were made, which does not depend on what lies before their loop."""
    return sorted(nodes, key=lambda node: node._id)


def _is_index_read(merge: Node) -> bool:
    return any(edge.src_output == 1 for edge in merge.out_edges)


def _guard(predicate: Predicate) -> Guard:
    return tuple(sorted(predicate))


def _without(step: Statement, literal: tuple[int, bool]) -> Statement:
    def rest(guard: Guard) -> Guard:
        return tuple(other for other in guard if other != literal)

    if isinstance(step, Phi):
        step = step._replace(options=tuple(map(rest, step.options)))
    return step._replace(guard=rest(step.guard))
