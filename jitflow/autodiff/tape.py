"""Brings forward values to the backward pass.

Each forward scope has a mirror, in which its gradients are built. A value that changes from one iteration to the next
goes on a TensorList of its own. That is carried through the loops and conds around the value, and emptied through
their mirrors. Lists are values, so all this can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.autodiff.control_flow import ExtensibleCond, ExtensibleLoop, RecoveredScopes, carry, construct_of, lineage
from jitflow.build.core import apply_op, assume_rank
from jitflow.build.shapes import static_of
from jitflow.graph.loops import is_invariant_enter
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.graph.scopes import Branch, LoopHead, Scope
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import is_known

_MOST_RECOMPUTED = 12  # nodes behind one invariant value


class Tape:
    def __init__(self, scopes: RecoveredScopes) -> None:
        self._scopes, self._graph = scopes, scopes.graph
        self._mirrors: dict[Scope, Scope] = dict.fromkeys(scopes.open, self._graph._scope)
        self._values: dict[Port, Port] = {}
        self._measures: dict[tuple[Port, str], Port] = {}
        self._unsettled = self._find_unsettled()

    def mirror(self, scope: Scope) -> Scope:
        if scope not in self._mirrors:
            assert isinstance(scope, Branch)
            outer, predicate = self.mirror(scope.parent), scope.construct.predicate
            if outer is scope.parent:
                return scope
            cond = self._scopes.cond(outer, self.value(predicate))
            self._mirrors[scope] = cond.branches[scope.side]
        return self._mirrors[scope]

    def mirror_of(self, value: Port | Node) -> Scope:
        return self.mirror(self._scopes.home(value))

    def reverse(self, forward: ExtensibleLoop, name: str, after: Sequence[Node]) -> ExtensibleLoop:
        """Return a loop that runs as often as `forward` did, once `after` is done in every iteration of that."""
        backward = ExtensibleLoop(self.mirror(forward.outer), name, forward.parallel_iterations)
        backward.count_down(self.value(forward.count_up(after)))
        self._mirrors[forward.frame] = self._mirrors[forward.body] = backward.body
        return backward

    def dims(self, port: Port) -> Shape:
        """Return the shape of a tensor, or of a variable's value, as far as it is sure to hold."""
        static = static_of(port)
        if port.dtype is dtypes.resource:
            return static.element
        if port.node not in self._unsettled:
            return static.shape
        rank = assume_rank(self._graph._output(*port))
        return None if rank is None else (None,) * rank

    def known(self, port: Port) -> Any:
        is_sure = port.dtype and port.dtype.is_integer and port.node not in self._unsettled
        return static_of(port).value if is_sure else None

    def measure(self, port: Port, op: str) -> Port | np.ndarray:
        """Return a forward value's shape, or a list's length, for the backward pass."""
        if op != "TensorListLength" and is_known(dims := self.dims(port)):
            return np.array(dims, np.int32)
        port = self._original(port)
        if (port, op) not in self._measures:
            self._measures[port, op] = self.add(self._scopes.inner_home(port), op, port)
        return self.value(self._measures[port, op])

    def value(self, port: Port) -> Port:
        """Return what stands for `port` in the mirror of its scope."""
        if self._is_at_hand(self._scopes.home(port)):
            return port
        port = self._original(port)
        if self._is_at_hand(self._scopes.home(port)):
            return port
        if port not in self._values:
            self._values[port] = self._recomputed(port) if self._is_invariant(port.node) else self._saved(port)
        return self._values[port]

    def add(self, scope: Scope, op: str, /, *inputs: Any, **attrs: Any) -> Port:
        tensors = [self._graph._output(*value) if isinstance(value, Port) else value for value in inputs]
        with self._graph._building_in(scope):
            return Port(apply_op(op, tensors, attrs, op), 0)

    def _is_at_hand(self, scope: Scope) -> bool:
        if isinstance(cond := construct_of(scope), ExtensibleCond):
            return self._is_at_hand(cond.outer) and self.mirror(scope) is scope
        return scope in self._scopes.open

    def _original(self, port: Port) -> Port:
        """Return the port that this one only hands on."""
        while self._scopes.home(port) not in self._scopes.open:
            node, kind = port.node, port.node._node_class
            is_copy = kind is NodeClass.SWITCH or (kind is NodeClass.IDENTITY and not node.inputs[0].is_ref)
            if not (is_copy or is_invariant_enter(node)):
                break
            port = node.inputs[0]
        return port

    def _is_invariant(self, node: Node) -> bool:
        """Return whether a few pure ops make the node's outputs from what is outside its loop."""
        loop, nodes = self._scopes.loop_around(self._scopes.home(node)), [node]
        for each in nodes:
            if each._is_stateful or each._is_control_flow or len(nodes) > _MOST_RECOMPUTED:
                return False
            producers = map(self._original, each.inputs)
            nodes += [port.node for port in producers if self._scopes.loop_around(self._scopes.home(port)) is loop]
        return True

    def _recomputed(self, port: Port) -> Port:
        node = port.node
        clone = self.add(self.mirror_of(node), node.op, *map(self.value, node.inputs), **node.attrs).node
        self._values |= {Port(node, slot): Port(clone, slot) for slot in range(len(node._output_types))}
        return Port(clone, port.slot)

    def _saved(self, port: Port) -> Port:
        if port.dtype is dtypes.resource:  # TensorFlow cannot pop a bare handle, and should be able to run the graph
            wrapped = self._saved(self.add(self._scopes.inner_home(port), "OptionalFromValue", port))
            attrs = {"output_types": (port.dtype,), "output_shapes": (ShapeAttr(None),)}
            return self.add(self.mirror_of(port), "OptionalGetValue", wrapped, **attrs)
        scopes = [scope for scope in lineage(self._scopes.inner_home(port)) if not isinstance(scope, LoopHead)]
        path = [scope for scope in scopes if not self._is_at_hand(scope)]
        mirrors, outer = [self.mirror(scope) for scope in path], construct_of(path[0])
        assert outer and port.dtype
        dims = self.dims(port) if port.dtype.itemsize else None
        shape = np.array(-1 if dims is None else [-1 if size is None else size for size in dims], np.int32)
        popped = []

        def pop(values: Port) -> Port:
            popped.append(self.add(mirrors[-1], "TensorListPopBack", values, shape, element_dtype=port.dtype))
            return popped[0]

        empty = self.add(outer.outer, "EmptyTensorList", shape, -1, element_dtype=port.dtype)
        carry(mirrors, carry(path, empty, lambda values: self.add(path[-1], "TensorListPushBack", values, port)), pop)
        return Port(popped[0].node, 1)

    def _find_unsettled(self) -> Collection[Node]:
        """Return the nodes whose sizes may yet be relaxed, since a loop around them is still being built."""
        merges = [merge for scope in self._scopes.open if isinstance(scope, LoopHead) for merge in scope.merges]
        return ancestors(
            [merge for merge in merges if assume_rank(self._graph._output(merge, 0)) != 0],
            lambda node: [edge.dst for edge in node.out_edges if not edge.is_control],
        )
