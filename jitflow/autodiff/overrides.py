"""Gradients that a graph asks for in place of its ops' own.

TensorFlow names such a gradient in a node's `_gradient_op_type`, which `gradient_override_map` and `custom_gradient`
set, or pairs a function with its gradient in the library. Where the gradient is a saved function, inlining attaches it
to a node, so that it goes wherever that node is copied:

    y = f(x), with the gradient g    ->    y, _ = IdentityN(<f's nodes>(x), x), with g in its attrs
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.graph.function_bodies import OVERRIDE_ATTR, Bodies, Body, Form, Instruction, Value, arg_types, in_order
from jitflow.graph.functions import CALL_ATTRS, DirectCall, Function, SavedGradient, called_functions
from jitflow.graph.graph import split_tensor_name
from jitflow.graph.node import Node
from jitflow.ops.attrs import Attrs, FunctionAttr
from jitflow.ops.gradients.terms import Applied, Call, Gradients, Rule, Term
from jitflow.ops.registry import find_op

_FUNCTION_ATTR = "_jitflow_gradient"
_TAKES_ATTR = "_jitflow_gradient_takes"  # indices into the node's inputs followed by its outputs' gradients
_GIVES_ATTR = "_jitflow_gradient_gives"  # for each of the function's results, the input that it is the gradient of


def gradient_type(node: Node) -> str:
    """Return the name by which a node's gradient is looked up, which is its op type unless that is overridden."""
    name = node.attrs.get(OVERRIDE_ATTR)
    # TensorFlow sets the attr on every call too, where it stands for the gradient of the function's own nodes.
    if not name or node.op in CALL_ATTRS or isinstance(node._definition, DirectCall):
        return node.op
    return str(name)


def differentiable_inputs(node: Node) -> list[int]:
    """Return the slots to which an overridden node may pass a gradient."""
    slots = range(len(node.inputs))
    return [slot for slot in slots if slot in _indices(node, _GIVES_ATTR)] if _FUNCTION_ATTR in node.attrs else [*slots]


def function_rule(node: Node) -> Rule | None:
    """Return the rule that calls the gradient function attached to a node, or None if it has none."""
    called = node.attrs.get(_FUNCTION_ATTR)
    if not isinstance(called, FunctionAttr):
        return None
    function = node.graph._library.function(called.name)
    takes, gives = _indices(node, _TAKES_ATTR), _indices(node, _GIVES_ATTR)
    types = arg_types(function.outputs, {**function.attr_defaults, **called.attrs})
    if len(types) != len(gives) or not set(takes) <= set(range(len(node.inputs) + len(node._output_types))):
        raise node._error(f"its gradient function '{called.name}' does not fit it", UnimplementedError)

    def rule(applied: Applied, *dys: Term) -> Gradients:
        arguments, op = [*applied.inputs, *dys], "Stateful" * function.is_stateful + "PartitionedCall"
        call = Call(op, [arguments[index] for index in takes], {"f": called, "Tout": types})
        return list(map(dict(zip(gives, call.outputs(len(gives)), strict=True)).get, range(len(applied.inputs))))

    return rule


def _indices(node: Node, attr: str) -> tuple[int, ...]:
    value = node.attrs.get(attr)
    return value if isinstance(value, tuple) else ()


def _attached(function: FunctionAttr, takes: Iterable[int], gives: Iterable[int]) -> dict[str, Any]:
    return {_FUNCTION_ATTR: function, _TAKES_ATTR: tuple(takes), _GIVES_ATTR: tuple(gives)}


class BodiesWithGradients(Bodies):
    """Makes function bodies in which each saved gradient function is attached to a node."""

    def instr(self, name: str, op: str, attrs: Attrs, device: str = "") -> Instruction:
        instr = super().instr(name, op, attrs, device)
        if instr.form is Form.CALL and instr.callees[0].name in self._graph._library.gradients:
            (called,) = called_functions(op, attrs, self._graph._find_op(op))
            instr.callees = (self._with_library_gradient(instr.callees[0], called.attrs),)
        return instr

    def _with_library_gradient(self, body: Body, attrs: Attrs) -> Body:
        """Wrap a body with its library's gradient, which maps its inputs and output gradients to input gradients."""
        library = self._graph._library
        name = library.gradients[body.name]
        wanted = library.function(name).attr_types if name in library else {}
        gradient = FunctionAttr(name, {key: value for key, value in attrs.items() if key in wanted})
        count, types = len(body.results), body.output_types + body.input_types
        inputs = range(count, len(types))
        own = _attached(gradient, [*inputs, *range(len(types), len(types) + count)], inputs)
        mark = Instruction("gradient", "IdentityN", {"T": types, OVERRIDE_ATTR: f"CustomGradient-{name}", **own})
        mark.inputs = [*body.results, *(Value(None, slot) for slot in range(len(body.input_types)))]
        return replace(body, instrs=[*body.instrs, mark], results=[Value(mark, slot) for slot in range(count)])

    def _make(self, function: Function, attrs: Attrs, runs_all: bool) -> Body:
        body, library = super()._make(function, attrs, runs_all), self._graph._library
        instrs, is_changed = {instr.name: instr for instr in body.instrs}, False
        for instr in body.instrs if library.saved_gradients else ():
            name = str(instr.attrs.get(OVERRIDE_ATTR))
            # An override that names an op keeps that op's rule, which suits any dtype and shape.
            if (saved := library.saved_gradients.get(name)) and saved.function in library and not find_op(name):
                is_changed |= self._attach(instr, saved, function, instrs)
        if is_changed:
            try:
                body.instrs = in_order(body.instrs)
            except InvalidArgumentError:  # a gradient captures what is computed from its own node
                return super()._make(function, attrs, runs_all)
        return body

    def _attach(
        self, instr: Instruction, saved: SavedGradient, owner: Function, instrs: Mapping[str, Instruction]
    ) -> bool:
        """Attach a saved gradient, with its captures as more inputs, and return whether that was possible."""
        captures = [value for places in saved.captures if (value := _value_at(places.get(owner.name), owner, instrs))]
        if len(captures) < len(saved.captures) or (captures and instr.op != "IdentityN"):
            return False
        types = arg_types(self._graph._library.function(saved.function).inputs, {})
        count, gradient_count = len(instr.inputs), len(types) - len(captures)
        if captures:
            instr.inputs += captures
            instr.attrs["T"] += types[gradient_count:]
        total = len(instr.inputs)
        takes = [*range(total, total + gradient_count), *range(count, total)]
        instr.attrs |= _attached(FunctionAttr(saved.function, {}), takes, saved.gives)
        return bool(captures)


def _value_at(place: str | int | None, function: Function, instrs: Mapping[str, Instruction]) -> Value | None:
    arguments = [arg.name for arg in function.inputs]
    if isinstance(place, int):
        return Value(None, len(arguments) + place) if -place <= len(arguments) else None
    name, slot = split_tensor_name(place or "")
    if name in instrs:
        return Value(instrs[name], slot or 0)
    return Value(None, arguments.index(name)) if name in arguments else None
