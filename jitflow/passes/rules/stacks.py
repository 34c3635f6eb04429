"""Shape refinement for backward loops: the shape of the elements that a forward loop pushed, or their one value."""

from __future__ import annotations

from functools import reduce

from jitflow import dtypes
from jitflow.graph.inference import same_facts, static_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import compatible, either, unify
from jitflow.passes.edits import Builder, control_dependencies
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

refine_stacks = RuleSet("refine_stacks")


@refine_stacks.rule(Op("EmptyTensorList StackV2"), allows_effects=True)
def refine_stack(b: Rewriter, stack: Node) -> None:
    """Pop(stack) -> Const if every push is of that constant, and else a tensor of the shape that all pushes have."""
    users = _users(stack)
    pushed = [static_of(node.inputs[1]) for node in users if traits_of(node).pushes]
    if not pushed:
        return
    shape, value = reduce(either, (static.shape for static in pushed)), pushed[0].value
    is_constant = value is not None and all(same_facts(pushed[0], static) for static in pushed)
    if not is_constant and stack.op == "EmptyTensorList":
        _declare_elements(b, stack, shape)
        return
    for popped in [Port(node, slot) for node in users if (slot := traits_of(node).popped_output) is not None]:
        pop, uses = popped.node, [edge.dst for edge in popped.node.out_edges if edge.src_output == popped.slot]
        if value is not None and is_constant:
            if uses and value.dtype == popped.dtype:  # the pop stays, since it fails if the stack is empty
                b.replace_uses(popped, Builder(pop).constant(value, popped.dtype, after=[pop]))
        elif shape is not None and any(n.op != "EnsureShape" or n.attrs["shape"].dims != shape for n in uses):
            b.replace_uses(popped, Builder(pop).op("EnsureShape", popped, shape=ShapeAttr(shape)))


def _users(stack: Node) -> list[Node]:
    """Return all the nodes that a stack passes through, or none unless they only push, pop and hand it on."""
    found, handle_type = {stack}, stack._output_types[0]
    if stack.attrs["elem_type" if handle_type is dtypes.resource else "element_dtype"] is handle_type:
        return []
    for node in (users := [stack]):
        for edge in node.out_edges:
            if not edge.is_control and node._output_types[edge.src_output] is handle_type and edge.dst not in found:
                found.add(edge.dst)
                users.append(edge.dst)
    if not all(map(_is_understood, users[1:])):
        return []
    return users if all(port.node in found for n in users for port in n.inputs if port.dtype is handle_type) else []


def _is_understood(node: Node) -> bool:
    traits = traits_of(node)
    is_stack_op = traits.pushes or traits.popped_output is not None or traits.ignores_elements
    return is_stack_op or node._is_control_flow or node._node_class is NodeClass.IDENTITY


def _declare_elements(b: Rewriter, empty: Node, shape: Shape) -> None:
    declared, given = static_of(Port(empty, 0)).element, empty.inputs[0]
    if static_of(given).value is not None and compatible(declared, shape) and unify(declared, shape) != declared:
        sizes = [-1 if size is None else size for size in unify(declared, shape) or ()]
        b.set_input(empty, 0, b.constant(sizes, given.dtype, after=control_dependencies(given)))
