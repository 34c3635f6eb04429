"""Functions made ready to inline: attrs filled in, names resolved, and the functions that they call found."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from jitflow.graph.effects import is_effect
from jitflow.graph.functions import CALL_ATTRS, Function, called_functions
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.prefixing import COLOCATION_ATTR
from jitflow.graph.spec import AttrPlaceholder, attr_key
from jitflow.ops.attrs import Attrs, FunctionAttr
from jitflow.ops.definition import OpDef
from jitflow.ops.signature import Arg
from jitflow.ops.traits import Effect

MOST_NESTED_CALLS = 40  # a deeper call is left to start a run of its own, as a recursive one is
MOST_INLINED_NODES = 2_000_000
LOWERING_ATTR = "_lower_using_switch_merge"
RUNS_ALL_ATTR = "_jitflow_runs_all"
OVERRIDE_ATTR = "_gradient_op_type"  # names a gradient that replaces the op's own

_TF1_FLOW_OPS = frozenset(["Switch", "RefSwitch", "Enter", "RefEnter"])


class Form(Enum):
    PLAIN = auto()
    CALL = auto()
    IF = auto()
    CASE = auto()
    WHILE = auto()


_FORMS = {"If": Form.IF, "Case": Form.CASE, "While": Form.WHILE}


class Value(NamedTuple):
    instr: Instruction | None  # None for one of the function's arguments
    slot: int


@dataclass(eq=False)
class Instruction:
    """A node in a function's body."""

    name: str
    op: str
    attrs: dict[str, Any]
    device: str = ""
    form: Form = Form.PLAIN
    callees: tuple[Body, ...] = ()  # then and else; the branches; or condition and body
    acts: bool = False  # it has an effect besides its outputs
    writes: bool = False  # it may change a variable or another resource
    only_reads: bool = False  # it reads state and changes none
    inputs: list[Value] = field(default_factory=list)
    controls: list[Instruction] = field(default_factory=list)


@dataclass(eq=False)
class Body:
    name: str
    input_types: tuple[DType, ...]
    output_types: tuple[DType, ...]
    instrs: list[Instruction]  # each after those that it reads, back edges aside
    results: list[Value]
    effects: list[Instruction]  # what a call must run even if no result needs it

    def __post_init__(self) -> None:
        callees = [callee for instr in self.instrs for callee in instr.callees]
        self.writes = any(instr.writes for instr in self.instrs)
        self.has_tf1_flow = any(instr.op in _TF1_FLOW_OPS for instr in self.instrs)
        self.depth: int = 1 + max((callee.depth for callee in callees), default=0)
        self.size: int = len(self.instrs) + sum(callee.size for callee in callees)
        if self.size > MOST_INLINED_NODES:
            raise ResourceExhaustedError(f"with its calls inlined it has more than {MOST_INLINED_NODES} nodes")


class Bodies:
    """Makes a `Body` of each function in a graph's library when it is first asked for."""

    def __init__(self, graph: DataflowGraph) -> None:
        self._graph = graph
        self._made: dict[Hashable, Body] = {}
        self._open: list[str] = []

    def instr(self, name: str, op: str, attrs: Attrs, device: str = "") -> Instruction:
        """Return an instruction with no inputs yet."""
        instr, definition = Instruction(name, op, dict(attrs), device), self._graph._find_op(op)
        if functions := called_functions(op, attrs, definition):
            instr.form = _FORMS.get(op.removeprefix("Stateless"), Form.CALL) if op in CALL_ATTRS else Form.CALL
            # TensorFlow prunes what it lowers or partitions, but runs every stateful node of a function it just calls.
            is_pruned = attrs.get(LOWERING_ATTR) or op.endswith("PartitionedCall")
            runs_all = bool(attrs.get(RUNS_ALL_ATTR)) or not is_pruned
            instr.callees = tuple(self._body(function, runs_all) for function in functions)
            instr.acts = any(callee.effects for callee in instr.callees)
            instr.writes = any(callee.writes for callee in instr.callees)
        elif definition is None:
            instr.writes = True
        else:
            instr.acts, instr.only_reads = is_effect(definition), definition.effect is Effect.READ
            instr.writes = instr.acts and any(
                arg.dtype is dtypes.resource or arg.is_ref for arg in definition.signature.inputs
            )
        return instr

    def _body(self, called: FunctionAttr, runs_all: bool) -> Body:
        function = self._graph._library.function(called.name)
        given = {name: called.attrs[name] for name in function.attr_types if name in called.attrs}
        attrs, key = {**function.attr_defaults, **given}, (called.name, attr_key(given), runs_all)
        self._open.append(called.name)
        try:
            if called.name in self._open[:-1] or len(self._open) > MOST_NESTED_CALLS:
                return _left_as_call(function, attrs)
            if key not in self._made:
                self._made[key] = self._make(function, attrs, runs_all)
            is_too_deep = len(self._open) + self._made[key].depth > MOST_NESTED_CALLS + 2  # made for a shallower call
            return _left_as_call(function, attrs) if is_too_deep else self._made[key]
        except OpError as error:
            raise type(error)(f"in function '{called.name}': {error.message}") from None
        finally:
            self._open.pop()

    def _make(self, function: Function, attrs: Attrs, runs_all: bool) -> Body:
        names = _Names(function, attrs)
        for spec in function.nodes:
            own = {key: _filled(value, attrs) for key, value in spec.attrs.items() if key != COLOCATION_ATTR}
            names.declare(self.instr(spec.name, spec.op, own, spec.device), self._graph._find_op(spec.op))
        for spec in function.nodes:
            instr = names.instr(spec.name)
            instr.controls = [
                names.instr(text[1:])
                for text in spec.inputs
                if text.startswith("^") and text[1:] not in names.arguments
            ]
            instr.inputs = [value for text in spec.inputs if not text.startswith("^") for value in names.values(text)]
            check_arity(instr, len(instr.inputs))
        if missing := [arg.name for arg in function.outputs if arg.name not in function.returns]:
            raise InvalidArgumentError(f"nothing is returned for the output '{missing[0]}'")
        results = [value for arg in function.outputs for value in names.values(function.returns[arg.name])]
        output_types = arg_types(function.outputs, attrs)
        if len(results) != len(output_types):
            raise InvalidArgumentError(f"it returns {len(results)} tensors, but declares {len(output_types)}")
        instrs = in_order(list(names.instrs.values()))
        effects = [names.instr(name) for name in function.control_returns.values()]
        effects = list(dict.fromkeys(effects + [instr for instr in instrs if instr.acts and runs_all]))
        return Body(function.name, arg_types(function.inputs, attrs), output_types, instrs, results, effects)


def check_arity(instr: Instruction, input_count: int) -> None:
    """Raise unless an instruction's functions take and give as many tensors as it does."""
    for callee in instr.callees:
        arguments = input_count - (instr.form in (Form.IF, Form.CASE))
        results = _result_count(instr, callee, input_count)
        if (len(callee.input_types), len(callee.output_types)) != (arguments, results):
            raise InvalidArgumentError(
                f"'{instr.name}' needs a function from {arguments} tensors to {results}, but '{callee.name}' "
                f"goes from {len(callee.input_types)} to {len(callee.output_types)}"
            )


def _result_count(instr: Instruction, callee: Body, input_count: int) -> int:
    if instr.form is Form.WHILE:
        return 1 if callee is instr.callees[0] and callee is not instr.callees[1] else input_count
    declared = instr.attrs.get("Tout") if instr.op in CALL_ATTRS else None
    return len(declared if isinstance(declared, tuple) else instr.callees[0].output_types)


class _Names:
    """What `argument`, `argument:1`, `node:output` and `node:output:1` mean in one function."""

    def __init__(self, function: Function, attrs: Attrs) -> None:
        self.arguments = _slots(function.inputs, attrs)
        self.instrs: dict[str, Instruction] = {}
        self._definitions: dict[Instruction, OpDef | None] = {}

    def declare(self, instr: Instruction, definition: OpDef | None) -> None:
        if self.instrs.setdefault(instr.name, instr) is not instr:
            raise InvalidArgumentError(f"two nodes are named '{instr.name}'")
        self._definitions[instr] = definition

    def instr(self, name: str) -> Instruction:
        if name not in self.instrs:
            raise InvalidArgumentError(f"there is no node named '{name}'")
        return self.instrs[name]

    def values(self, text: str) -> list[Value]:
        name, *rest = text.split(":")
        number = int(rest.pop()) if rest and rest[-1].isdecimal() and len(rest[-1]) < 10 else None
        instr = None if name in self.arguments and not rest else self.instr(name)
        slots = self.arguments[name] if instr is None else self._output_slots(instr, "".join(rest), number)
        if number is not None and number >= len(slots):
            raise InvalidArgumentError(f"there is no tensor '{text}'")
        return [Value(instr, slot) for slot in (slots if number is None else [slots[number]])]

    def _output_slots(self, instr: Instruction, output: str, number: int | None) -> range:
        definition = self._definitions[instr]
        if definition is None:  # the run will be refused, so any slot will do
            return range((number or 0) + 1)
        outputs = definition.signature.outputs
        slots = _slots(outputs, {**definition.defaults, **instr.attrs})
        if output in slots:
            return slots[output]
        if len(outputs) != 1:
            raise InvalidArgumentError(f"node '{instr.name}' ({instr.op}) has no output named '{output}'")
        return slots[outputs[0].name]  # a user's op does not know what the file calls its output


def _slots(args: Sequence[Arg], attrs: Attrs) -> dict[str, range]:
    slots, start = {}, 0
    for arg in args:
        end = start + (len(arg_types([arg], attrs)) if arg.is_list else 1)
        slots[arg.name], start = range(start, end), end
    return slots


def arg_types(args: Sequence[Arg], attrs: Attrs) -> tuple[DType, ...]:
    try:
        types = tuple(dtype for arg in args for dtype in arg.types(attrs))
    except (KeyError, TypeError) as error:
        raise InvalidArgumentError(f"an attr that gives a type or a length is missing or wrong: {error}") from None
    if not all(isinstance(dtype, DType) for dtype in types):
        raise InvalidArgumentError("an input or an output has no type")
    return types


def _filled(value: Any, attrs: Attrs) -> Any:
    if isinstance(value, AttrPlaceholder):
        if value.name not in attrs:
            raise InvalidArgumentError(f"the call gives no value for the attr '{value.name}'")
        return attrs[value.name]
    if isinstance(value, FunctionAttr):
        return FunctionAttr(value.name, {key: _filled(item, attrs) for key, item in value.attrs.items()})
    return tuple(_filled(item, attrs) for item in value) if isinstance(value, tuple) else value


def _left_as_call(function: Function, attrs: Attrs) -> Body:
    inputs, outputs = arg_types(function.inputs, attrs), arg_types(function.outputs, attrs)
    call_attrs = {"f": FunctionAttr(function.name, attrs), "Tin": inputs, "Tout": outputs}
    call = Instruction(
        "call", "StatefulPartitionedCall", call_attrs, acts=function.is_stateful, writes=function.is_stateful
    )
    call.inputs = [Value(None, slot) for slot in range(len(inputs))]
    results = [Value(call, slot) for slot in range(len(outputs))]
    return Body(function.name, inputs, outputs, [call], results, [call] if call.acts else [])


def is_back_edge(producer: Instruction | None, user: Instruction) -> bool:
    return producer is not None and producer.op.endswith("NextIteration") and user.op.endswith("Merge")


def _producers(instr: Instruction) -> Iterator[Instruction]:
    yield from (producer for producer, _ in instr.inputs if producer and not is_back_edge(producer, instr))
    yield from instr.controls


def in_order(instrs: list[Instruction]) -> list[Instruction]:
    """Return the instructions, each after those that it reads or waits for."""
    order: dict[Instruction, None] = {}
    for root in instrs:
        path = {} if root in order else {root: _producers(root)}
        while path:
            instr, remaining = next(reversed(path.items()))
            producer = next((producer for producer in remaining if producer not in order), None)
            if producer is None:
                order[path.popitem()[0]] = None
            elif producer in path:
                raise InvalidArgumentError(f"node '{instr.name}' depends on itself")
            else:
                path[producer] = _producers(producer)
    return list(order)
