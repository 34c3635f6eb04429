"""The sweep from the ys back to the xs. A loop is swept as a whole, into a loop that runs its iterations in reverse."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from jitflow import dtypes
from jitflow.autodiff.activity import active_nodes
from jitflow.autodiff.building import Builder, Built
from jitflow.autodiff.control_flow import ExtensibleLoop, RecoveredScopes, construct_of
from jitflow.autodiff.custom import user_rule
from jitflow.autodiff.overrides import function_rule, gradient_type
from jitflow.autodiff.sums import Sums
from jitflow.autodiff.tape import Tape
from jitflow.build.context import changed
from jitflow.build.shapes import static_of
from jitflow.errors import OpError, UnimplementedError
from jitflow.graph.effects import resource_of
from jitflow.graph.loops import LoopVariable, exits_of, is_invariant_enter, is_loop_switch, variable_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.graph.scopes import LoopHead, Scope
from jitflow.ops.gradients.table import find_rule, passes_gradient_on
from jitflow.ops.gradients.terms import Applied, Gradients, Rule, Term, Zeros
from jitflow.ops.registry import find_op
from jitflow.ops.traits import Effect
from jitflow.ops.user import UserOpDef

_WAY_OUT = "Put jf.stop_gradient on its result, or use an op of your own with @jf.op(gradient=...)"


class Backward:
    def __init__(self, scopes: RecoveredScopes, active: set[Port], name: str, stops: Collection[Port]) -> None:
        self._scopes, self._graph, self._active, self._name = scopes, scopes.graph, active, name
        self._nodes = dict.fromkeys(active_nodes(active, stops))
        self._stops = stops
        self.tape = Tape(scopes)
        self.builder = Builder(self._graph, self.tape)
        self.sums = Sums(self.tape, self.builder)
        # A TensorArray's gradient is a second array, sized when it is first used. That has to be after the last write.
        self.uses_arrays = any(traits_of(node).effect is Effect.TENSOR_ARRAY for node in self._nodes)
        for node in filter(scopes.irregular.__contains__, self._nodes):
            raise node._error("it cannot be differentiated, as it is not part of a plain cond", UnimplementedError)

    def sweep(self, ends: Iterable[Port], within: ExtensibleLoop | None = None) -> None:
        """Carry the gradients of `ends` back, to the xs or to the start of a loop's body."""
        for item in self._reverse_order(ends, within):
            if isinstance(item, ExtensibleLoop):
                self._through_loop(item)
            else:
                self._through_node(item)

    def _reverse_order(self, ends: Iterable[Port], within: ExtensibleLoop | None) -> list[Node | ExtensibleLoop]:
        def items(ports: Iterable[Port]) -> list[Node | ExtensibleLoop]:
            nodes = [node for node, _ in filter(self._active.__contains__, ports) if node in self._nodes]
            inner = [node for node in nodes if not (within and self._scopes.home(node) is within.frame)]
            return [self._loop_left_by(node) if node._node_class is NodeClass.EXIT else node for node in inner]

        producers: dict[Node | ExtensibleLoop, list[Node | ExtensibleLoop]] = {}
        for item in (waiting := items(ends)):
            if item not in producers:
                users = item.own_enters if isinstance(item, ExtensibleLoop) else [item]
                producers[item] = items(port for user in users if user in self._nodes for port in user.inputs)
                waiting += producers[item]
        try:
            return list(TopologicalSorter(producers).static_order())[::-1]
        except CycleError as error:
            loop = next(item for item in error.args[1] if isinstance(item, ExtensibleLoop))
            raise _irregular(loop.own_enters[0], "one of its inputs comes from one of its results") from None

    def _loop_left_by(self, exit_node: Node) -> ExtensibleLoop:
        switch, slot = exit_node.inputs[0]
        loop = construct_of(self._scopes.home(switch))
        if not (
            isinstance(loop, ExtensibleLoop) and is_loop_switch(switch) and switch.inputs[0].node in loop.own_merges
        ):
            raise _irregular(exit_node, "this is not the last value of one of its variables")
        if slot != 0:
            raise _irregular(exit_node, "a value leaves it while its condition holds")
        return loop

    def _through_loop(self, loop: ExtensibleLoop) -> None:
        merges = [merge for merge in loop.own_merges if merge in self._nodes]
        exits = {merge: [Port(node, 0) for node in exits_of(merge) if node in self._nodes] for merge in merges}
        if not any(self.sums.has(port) for ports in exits.values() for port in ports):
            return
        variables = list(map(_variable_of, merges))
        updates = [variable.updated for variable in variables]
        flows = [port for port in updates if port.dtype is dtypes.float32 and not self.tape.dims(port)]
        writes = [self.tape.add(loop.body, "Identity", port).node for port in flows if self.uses_arrays]
        backward = self.tape.reverse(loop, self._graph._unique_scope_name(f"{self._name}/{loop.name}"), writes)
        carried = [backward.begin(self._last_gradient(loop, v, exits[v.merge], backward.outer)) for v in variables]
        for update, gradient in zip(updates, carried, strict=True):
            self.sums.add(update, backward.body, Built(gradient))
        self.sweep(updates, loop)
        for variable, gradient in zip(variables, carried, strict=True):
            first = backward.end(gradient, self.builder.port(backward.body, self.sums.total(Port(variable.merge, 0))))
            self.sums.add(variable.initial, backward.outer, Built(first))
        for enter in loop.own_enters:
            if is_invariant_enter(enter) and self.sums.has(Port(enter, 0)):
                self.sums.accumulate(Port(enter, 0), backward)

    def _last_gradient(self, loop: ExtensibleLoop, variable: LoopVariable, exits: list[Port], scope: Scope) -> Port:
        last, *others = exits or [loop.last_value(variable)]
        for other in others:
            self.sums.hand_on(other, last)
        return self.builder.port(scope, self.sums.total(last))

    def _through_node(self, node: Node) -> None:
        outputs = [Port(node, slot) for slot in range(len(node._output_types))]
        if node._definition is None:
            raise node._error(f"jitflow lacks this op, so it has no gradient. {_WAY_OUT}", UnimplementedError)
        if not (reached := [port for port in outputs if self.sums.has(port) and port not in self._stops]):
            return
        if node._node_class is NodeClass.MERGE:
            total = self.sums.total(outputs[0])
            for port in filter(self._active.__contains__, node.inputs):
                scope = self.tape.mirror_of(port)
                self.sums.add(port, scope, *self.builder.build(scope, total))
        elif passes_gradient_on(node.op) and gradient_type(node) == node.op:
            for port in reached:
                self.sums.hand_on(port, node.inputs[port.slot if node.op == "IdentityN" else 0])
        else:
            self._apply_rule(node, outputs, reached)

    def _apply_rule(self, node: Node, outputs: list[Port], reached: list[Port]) -> None:
        scope, forward = self.tape.mirror_of(node), self.builder.forward
        rule = self._rule(node, scope)
        is_repeated = self._scopes.loop_around(self._scopes.home(node)) is not None
        inputs, results = list(map(forward, node.inputs)), list(map(forward, outputs))
        if any(port.dtype and port.dtype.kind == "O" and static_of(port).shape for port in node.inputs + outputs):
            raise node._error(f"no gradient goes through a tensor of lists or handles. {_WAY_OUT}", UnimplementedError)
        applied = Applied(node.op, node.attrs, inputs, results, is_repeated, self._name)
        try:
            with changed(prefix=f"{self._name}/{node.name}/", device=node.device), self._graph._building_in(scope):
                dys = [self.sums.total(y.port) if y.port in reached else Zeros(y) for y in results]
                pairs = zip(node.inputs, rule(applied, *dys), strict=False)
                wanted = [(port, dx) for port, dx in pairs if dx is not None and port in self._active]
                built = self.builder.build(scope, *(dx for _, dx in wanted))
        except OpError as error:
            raise node._error(error.message, type(error)) from None
        for (port, _), dx in zip(wanted, built, strict=True):
            self.sums.add(port, scope, dx)

    def _rule(self, node: Node, scope: Scope) -> Rule:
        if gradient_type(node) != node.op:
            return function_rule(node) or _rule_of_other_op(node)
        if isinstance(node._definition, UserOpDef):
            if function := node._definition.declared.gradient:
                return user_rule(function, partial(self.builder.tensor, scope))
            raise node._error("it has no gradient. Give it one with @jf.op(gradient=...)", UnimplementedError)
        if traits_of(node).effect is Effect.TENSOR_ARRAY and self._is_outside_open_loop(resource_of(node.inputs[0])):
            problem = "a gradient taken inside a loop cannot go through a TensorArray that was made outside it"
            raise node._error(f"{problem}; index a tensor instead", UnimplementedError)
        if rule := find_rule(node.op):
            return rule
        raise node._error(f"there is no gradient rule for {node.op}. {_WAY_OUT}", UnimplementedError)

    def _is_outside_open_loop(self, port: Port) -> bool:
        home: Scope = self._scopes.home(port)
        while home not in self._scopes.open and home.parent:
            home = home.parent
        return any(isinstance(scope, LoopHead) for scope in self._scopes.open[self._scopes.open.index(home) + 1 :])


def _rule_of_other_op(node: Node) -> Rule:
    """Return the rule for a node that borrows another op's gradient, as a straight-through estimator does."""
    op = gradient_type(node)
    definition, rule = find_op(op), _pass_on if passes_gradient_on(op) else find_rule(op)
    if definition is None or rule is None:
        problem = f"its gradient is the custom '{op}', which the graph does not hold in a form that can be called"
        raise node._error(f"{problem}. {_WAY_OUT}", UnimplementedError)
    attrs, signature = {**definition.defaults, **node.attrs}, definition.signature
    counts = len(signature.inputs), len(signature.outputs)
    lacked = definition.attr_kinds.keys() - signature.attr_kinds().keys() - attrs.keys()
    if lacked or counts != (len(node.inputs), len(node._output_types)):
        raise node._error(f"it asks for the gradient of {op}, which does not fit it. {_WAY_OUT}", UnimplementedError)
    return lambda applied, *dys: rule(applied._replace(op=op, attrs=attrs), *dys)


def _pass_on(_: Applied, dy: Term) -> Gradients:
    return [dy]


def _variable_of(merge: Node) -> LoopVariable:
    if variable := variable_of(merge):
        return variable
    raise _irregular(merge, "this is not a plain loop variable")


def _irregular(node: Node, reason: str) -> OpError:
    return node._error(f"its loop cannot be differentiated: {reason}", UnimplementedError)
