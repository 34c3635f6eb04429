"""Epilogue fusion: the elementwise ops that follow a GEMM or a convolution become part of its kernel.

No op is merged with another or moved into the weights, since that would round differently.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.predicates import find_async_dependencies
from jitflow.ir.expressions import Apply, Read, ScalarOp, cost_of_op, may_fault
from jitflow.ir.gemm import CHEAP_COST, MOST_OPERANDS, Epilogue, Operand
from jitflow.ops.maths.elementwise import ElementwiseDef, is_native
from jitflow.ops.maths.layout import Layout
from jitflow.ops.neural.epilogues import EXTENDED_OPS, PREFIX
from jitflow.ops.symbolic import Extent
from jitflow.passes.edits import must_run
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.parameters import literal_operand

_MOST_COST = 200  # this and the next keep each epilogue quick to compile
_MOST_MEMBERS = 24
_LEAST_COLUMNS = 8  # narrower rows waste most of each vector, so they take only a cheap epilogue
_MOST_ALIGNED_BYTES, _CACHE_LINE = 64 << 10, 64

_Sizes = tuple[Extent | None, ...]

fold_epilogues = RuleSet("fold_epilogues")


def _is_extensible(node: Node) -> bool:
    is_float = node._output_types[0] in (dtypes.float32, dtypes.float64)
    return is_float and node.attrs.get("data_format", "NHWC") == "NHWC" and bool(static_of(Port(node, 0)).shape)


@fold_epilogues.rule(Op(EXTENDED_OPS, where=_is_extensible))
def fold_epilogue(b: Rewriter, product: Node) -> None:
    """Tanh(BiasAdd(MatMul(x, w), bias)) -> _EpilogueMatMul(x, w, bias), whose epilogue is tanh(sum + bias)."""
    members = max(_closed_groups(b, product), key=len, default=[])
    if members:
        epilogue, operands = _epilogue_of(members)
        b.absorb(*members[:-1])
        inputs = [product.inputs[0], *(_aligned(b, port) for port in [product.inputs[1], *operands])]
        fused = b.op(PREFIX + product.op, *inputs, **{**product.attrs, "epilogue": epilogue})
        b.replace(members[-1], b.succeed(product, fused))


def _schedule(graph: DataflowGraph) -> dict[Node, tuple[int, frozenset[Node]]]:
    """Return each node's place in a topological order, and the loops and async ops that it waits for."""
    return {node: (k, awaited) for k, (node, awaited) in enumerate(find_async_dependencies(find_frames(graph)).items())}


def _closed_groups(b: Rewriter, product: Node) -> Iterator[list[Node]]:
    """Yield ever longer lists of nodes, from the product on, of which only the last has users outside the list."""
    schedule, members, cost = b.analysis(_schedule), [product], 0
    most = CHEAP_COST if 1 < ((static_of(Port(product, 0)).shape or (1,))[-1] or 1) < _LEAST_COLUMNS else _MOST_COST
    users, operands = set(product.out_nodes), 0
    while users and len(members) < _MOST_MEMBERS and all(node in schedule for node in [product, *users]):
        # Taken in order, no user's operand can depend on a member without being one.
        user = min(users, key=lambda node: schedule[node][0])
        cost += cost_of_op(user.op)
        if (operands := operands + sum(port.node not in members for port in user.inputs)) > MOST_OPERANDS:
            return
        # A product that waited for more than its own operands could no longer overlap that wait.
        if cost > most or schedule[user][1] != schedule[product][1] or not _can_join(user, members):
            return
        members.append(user)
        users.remove(user)
        if not users and user._output_types == product._output_types:
            yield list(members)
        users.update(user.out_nodes)


def _can_join(node: Node, members: Sequence[Node]) -> bool:
    """Return whether a node is elementwise over the product's shape, and cannot fail."""
    definition, sizes = node._definition, _sizes(Port(members[0], 0))
    if not isinstance(definition, ElementwiseDef) or not is_native(definition, node.attrs):
        return False
    is_mergeable = not must_run(members[-1]) and node._assigned_device == members[0]._assigned_device
    if not is_mergeable or must_run(node) or any(other in members for other in node.control_inputs):
        return False
    layout = definition.layout_for(node.attrs)
    for slot, port in enumerate(node.inputs):
        own = None if port.node in members else _sizes(port)
        if layout is Layout.BROADCAST:
            fits = True
        elif layout is Layout.CHANNELS_LAST and slot:
            fits = own == sizes[-1:]
        else:
            fits = own in (None, sizes) and (layout is not Layout.CHANNELS_FIRST)
            fits |= layout is Layout.BOUNDS and slot > 0 and own == ()
        if not fits or (own is not None and _operand(port, sizes) is None):
            return False
    return not may_fault([Apply.of(definition, node.attrs, ())])


def _sizes(port: Port) -> _Sizes:
    sizes = static_of(port).sizes
    return (None,) if sizes is None else sizes


def _operand(port: Port, sizes: _Sizes) -> Operand | None:
    """Return how a tensor varies over a result of these sizes, if it surely broadcasts by whole rows and columns."""
    own = _sizes(port)
    if None in own or len(own) > len(sizes) or port.dtype is None:
        return None
    *rows, columns = (1,) * (len(sizes) - len(own)) + own
    by_row = any(size != 1 for size in rows)
    if columns not in (1, sizes[-1]) or (by_row and rows != list(sizes[:-1])):
        return None
    return Operand(port.dtype, by_row, by_row if sizes[-1] == 1 else columns != 1)


def _epilogue_of(members: Sequence[Node]) -> tuple[Epilogue, list[Port]]:
    """Return the epilogue that the nodes after the first make up, and the tensors that are its operands."""
    product = Port(members[0], 0)
    steps: list[ScalarOp] = [Read(0)]
    numbers, operands = {product: 0}, list[tuple[Port, Operand]]()
    for node in members[1:]:
        read = []
        for slot, port in enumerate(node.inputs):
            # A constant is an operand for each use, or the code would depend on which constants happen to be equal.
            if port not in numbers or (port.node not in members and static_of(port).value is not None):
                numbers[port], literal = len(steps), literal_operand(node, slot)
                operand = _operand(port, _sizes(product))
                assert operand
                operands += [] if literal else [(port, operand)]
                steps.append(literal or Read(len(operands)))
            read.append(numbers[port])
        assert node._definition
        numbers[Port(node, 0)] = len(steps)
        steps.append(Apply.of(node._definition, node.attrs, read))
    epilogue = Epilogue(members[0]._output_types[0], tuple(operand for _, operand in operands), tuple(steps))
    return epilogue, [port for port, _ in operands]


def _aligned(b: Rewriter, port: Port) -> Port:
    """Return an aligned copy of a small constant that has no other use. Kernels read these where they lie."""
    value = static_of(port).value
    is_own = port.node._node_class is NodeClass.CONSTANT and len(port.node.out_edges) == 1
    if not is_own or value is None or value.nbytes > _MOST_ALIGNED_BYTES:
        return port
    b.ignore(port)
    return b.constant(_on_a_cache_line(value), port.dtype, port.node.control_inputs)


def _on_a_cache_line(value: Array) -> Array:
    """Return a copy that starts on one. NumPy aligns to 16 bytes, so half of a kernel's vector loads may span two."""
    room = np.empty(value.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, room, -room.ctypes.data % _CACHE_LINE)
    copy[...] = value
    return copy
