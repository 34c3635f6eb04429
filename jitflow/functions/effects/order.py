"""Keeps effects in their written order, by tokens: tensors that are ready only once the effects so far are done.

The first token follows every effect. The second follows those that an op must wait for, which in the body of a
`jf.parallel` loop are only the ops of the same iteration.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitflow.build.context import changed
from jitflow.build.core import control_node, convert_to_tensor
from jitflow.build.ndarray.values import Traced, Typing, traced
from jitflow.build.tensor import Tensor
from jitflow.functions.control.interpreter import Interpreter
from jitflow.graph.node import Node
from jitflow.graph.scopes import is_present


def nodes_of(tokens: Sequence[Any]) -> tuple[Node, ...]:
    distinct = {id(token): token for token in tokens if isinstance(token, Traced)}
    return tuple([control_node(token.tensor) for token in distinct.values()])


def token_after(nodes: Sequence[Node]) -> Any:
    if not nodes:
        return True
    with changed(controls=tuple(nodes)):
        return traced(convert_to_tensor(True), Typing.PYTHON)


def joined(tokens: Sequence[Any]) -> Any:
    waited = list({id(token): token for token in tokens if isinstance(token, Traced)}.values())
    return waited[0] if len(waited) == 1 else token_after(nodes_of(waited))


def in_order(interpreter: Interpreter, build: Callable[[], Node]) -> Node:
    """Build a node that runs after all earlier effects, and before all later ones."""
    tokens = nodes_of(interpreter.tokens if interpreter.parallel else interpreter.tokens[:1])
    with changed(controls=tokens + _computed_since(interpreter, tokens)):
        node = build()
    note_effects(interpreter, [node])
    return node


def _computed_since(interpreter: Interpreter, tokens: Sequence[Node]) -> tuple[Node, ...]:
    """Return the nodes of the live values that no effect has waited for. If one fails, no effect may follow."""
    newest = max([node._id for node in tokens if node.op == "Const"], default=-1)  # a joined token tells nothing
    roots = [value for frame in interpreter.frames if frame.is_users for value in frame.held()]
    held = interpreter.heap.reachable([*roots, *(array for array, _ in interpreter.heap.inputs.values())])
    tensors = [x.contents for x in held if isinstance(x, Traced) and x.base is None and isinstance(x.contents, Tensor)]
    fresh = [x for x in tensors if x.node._id > newest and x.node.inputs and is_present(x.node)]
    return tuple(dict.fromkeys([control_node(x) for x in fresh]))


def keep_errors_of(interpreter: Interpreter, value: Any) -> None:
    """Compute a value that the function drops, since Python would raise its error."""
    is_computed = isinstance(value, Traced) and value.base is None and isinstance(value.contents, Tensor)
    node = value.contents.node if is_computed and interpreter.frame.is_users else None
    if node and node.inputs and not node.out_edges and not node._is_stateful and is_present(node):
        note_effects(interpreter, [*nodes_of(interpreter.tokens[:1]), control_node(value.contents)])


def note_effects(interpreter: Interpreter, nodes: Sequence[Node]) -> None:
    interpreter.tokens = token_after(nodes), interpreter.tokens[1]


def call_in_order(interpreter: Interpreter, build: Callable[[], Node]) -> Node:
    """Build the call of an op, which under `jf.parallel` waits for no other iteration."""
    if not interpreter.parallel:
        return in_order(interpreter, build)
    with changed(controls=nodes_of(interpreter.tokens[1:])):
        node = build()
    interpreter.tokens = interpreter.tokens[0], token_after([node])
    return node


def settle(interpreter: Interpreter) -> None:
    """Have the first token follow the ops that only the second has followed."""
    interpreter.tokens = joined(interpreter.tokens), interpreter.tokens[1]
