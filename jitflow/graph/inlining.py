"""Puts the nodes of called functions into a graph, with `If`, `Case` and `While` in Switch and Merge form."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.graph.function_bodies import LOWERING_ATTR, Body, Form, Instruction, is_back_edge
from jitflow.graph.function_needs import Needs
from jitflow.graph.lowering import Cond, Loop, lower_case
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.graph.scopes import Scope

PortsBySlot = Mapping[int, Port]  # only those that are needed


class Inlined(NamedTuple):
    outputs: PortsBySlot
    effects: Sequence[Node]  # what a control edge from the call stands for


@dataclass(frozen=True)
class Site:
    """Where nodes are being put."""

    needs: Needs
    scope: Scope
    name: str
    device: str
    controls: Sequence[Node] = ()  # all that is put here waits for these

    def inline(self, instr: Instruction, inputs: PortsBySlot, outputs: Collection[int]) -> Inlined:
        """Add what a call, a cond or a loop needs for `outputs` and for its effects."""
        wanted = sorted(outputs)
        if instr.form is Form.CALL:
            return self._call(instr.callees[0], inputs, wanted)
        if not wanted and not self.needs.acts(instr):
            return Inlined({}, self.controls)
        return (self._loop if instr.form is Form.WHILE else self._choice)(instr, inputs, wanted)

    def after(self, port: Port, nodes: Sequence[Node]) -> Port:
        """Return a copy of `port` that waits for `nodes`."""
        if nodes:
            awaited = ancestors([port.node], lambda n: n.control_inputs if n is port.node or n.op == "NoOp" else ())
            nodes = [node for node in nodes if node not in awaited]
        return self._add("Identity", port, nodes) if nodes else port

    def _add(self, op: str, port: Port, controls: Sequence[Node] = (), **attrs: DType) -> Port:
        return Port(
            self.scope.add(op, [port], attrs, name=f"{self.name}/{op}", controls=controls, device=self.device), 0
        )

    def _within(self, scope: Scope, name: str) -> Site:
        return Site(self.needs, scope, f"{self.name}/{name}", self.device)

    def _typed(self, port: Port, dtype: DType, what: str) -> Port:
        """Return `port` as a plain value of `dtype`. An unknown op's output is untyped; a reference is read now."""
        if port.dtype and port.dtype is not dtype:
            raise InvalidArgumentError(f"node '{self.name}': {what} must be {dtype}, not {port.dtype}", self.name)
        return self._add("Identity", port, self.controls, T=dtype) if port.is_ref or not port.dtype else port

    def _call(self, body: Body, inputs: PortsBySlot, outputs: Sequence[int]) -> Inlined:
        need, label = self.needs.of(body, frozenset(outputs)), f"of function '{body.name}'"
        arguments = {k: self._typed(inputs[k], body.input_types[k], f"input {k} {label}") for k in need.arguments}
        made: dict[Instruction | None, Inlined] = {None: Inlined(arguments, ())}
        for instr, read in need.instrs.items():
            made[instr] = self._instr(body, instr, read, made)
        for instr in need.instrs if body.has_tf1_flow else ():
            for slot, (producer, output) in enumerate(instr.inputs):
                if is_back_edge(producer, instr):
                    self.scope.graph._set_input(made[instr].effects[0], slot, made[producer].outputs[output])
        results = {}
        for slot in outputs:
            producer, output = body.results[slot]
            port = self.after(made[producer].outputs[output], () if producer else self.controls)
            results[slot] = self._typed(port, body.output_types[slot], f"output {slot} {label}")
        # Among TF1's Switches an effect may be dead, or in an inner frame, so only the results can be waited for.
        calls = [instr for instr in need.instrs if self.needs.acts(instr)]
        acting = () if body.has_tf1_flow else dict.fromkeys([*self.needs.effects(body), *calls])
        return Inlined(results, [node for instr in acting for node in made[instr].effects] or self.controls)

    def _instr(
        self, body: Body, instr: Instruction, outputs: Collection[int], made: Mapping[Instruction | None, Inlined]
    ) -> Inlined:
        name, device = f"{self.name}/{instr.name}", instr.device or self.device
        values = {slot: instr.inputs[slot] for slot in self.needs.inputs(instr, outputs)}
        if body.has_tf1_flow:  # for now, a Merge's other input stands in for its back edge
            forward = [value for value in values.values() if not is_back_edge(value.instr, instr)]
            values = {slot: value if value in forward or not forward else forward[0] for slot, value in values.items()}
        inputs = {slot: made[producer].outputs[output] for slot, (producer, output) in values.items()}
        controls = [node for control in self.needs.controls(body, instr) for node in made[control].effects]
        # A plain instruction that reads another already comes after what the call waits for.
        if self.controls and not controls and (instr.callees or not any(producer for producer, _ in values.values())):
            controls = list(self.controls)
        if instr.callees:
            return replace(self, name=name, device=device, controls=controls).inline(instr, inputs, outputs)
        attrs = (
            instr.attrs | {"frame_name": f"{self.name}/{instr.attrs['frame_name']}"}
            if "frame_name" in instr.attrs
            else instr.attrs
        )
        node = self.scope.add(
            instr.op, list(inputs.values()), attrs, name=name, controls=controls, device=device, is_loaded=True
        )
        return Inlined({slot: Port(node, slot) for slot in outputs}, [node])

    def _results(self, body: Body, inputs: PortsBySlot, outputs: Sequence[int], with_token: bool) -> list[Port]:
        """Return a branch's or a loop body's results, which wait for its effects. A token does only that."""
        results, effects = self._call(body, inputs, outputs)
        token = [self.scope.constant(True, f"{self.name}/token", effects)] if with_token else []
        return [self.after(results[slot], effects) for slot in outputs] + token

    def _predicate(self, instr: Instruction, port: Port) -> Port:
        if port.dtype is dtypes.bool_ and instr.attrs.get(LOWERING_ATTR):
            return port
        return self._add("ToBool", port, T=port.dtype or dtypes.bool_)

    def _choice(self, instr: Instruction, inputs: PortsBySlot, outputs: Sequence[int]) -> Inlined:
        arguments = self._arguments(instr.callees[0], {slot - 1: port for slot, port in inputs.items() if slot})

        def build(name: str, body: Body, scope: Scope) -> list[Port]:
            return self._within(scope, name)._results(body, arguments, outputs, not outputs)

        names = ["then", "else"] if instr.form is Form.IF else [f"branch_{k}" for k in range(len(instr.callees))]
        branches = [partial(build, name, body) for name, body in zip(names, instr.callees, strict=True)]
        if instr.form is Form.IF:
            test = self._predicate(instr, inputs[0])
            results = Cond(
                self.scope, test, *branches, name=self.name, controls=self.controls, device=self.device
            ).results
        else:
            index = self._typed(inputs[0], dtypes.int32, "the index")
            results = lower_case(
                self.scope, index, branches, name=self.name, controls=self.controls, device=self.device
            )
        return Inlined(dict(zip(outputs, results, strict=False)), [results[0].node])

    def _loop(self, instr: Instruction, inputs: PortsBySlot, outputs: Sequence[int]) -> Inlined:
        (condition, body), carried = instr.callees, sorted(self.needs.variables(instr, outputs)[0])
        initial = self._arguments(body, inputs)
        if not carried and not self.needs.acts(instr):
            return Inlined({slot: self.after(initial[slot], self.controls) for slot in outputs}, self.controls)

        def current(ports: Sequence[Port]) -> PortsBySlot:
            return {**initial, **dict(zip(carried, ports, strict=False))}

        def test(scope: Scope, ports: list[Port]) -> Port:
            site = self._within(scope, "cond")
            return site._predicate(instr, site._results(condition, current(ports), [0], False)[0])

        def advance(scope: Scope, ports: list[Port]) -> list[Port]:
            return self._within(scope, "body")._results(body, current(ports), carried, not carried)

        loop = Loop(
            self.scope,
            [initial[slot] for slot in carried] or [self.scope.constant(True, f"{self.name}/token")],
            test,
            advance,
            name=self.name,
            parallel_iterations=max(instr.attrs.get("parallel_iterations", 10), 1),
            controls=self.controls,
            device=self.device,
        )
        final, done = current(loop.results), [loop.results[0].node]
        waits = done if self.needs.acts(instr) else self.controls
        return Inlined({slot: self.after(final[slot], () if slot in carried else waits) for slot in outputs}, done)

    def _arguments(self, body: Body, inputs: PortsBySlot) -> PortsBySlot:
        return {slot: self._typed(port, body.input_types[slot], f"input {slot}") for slot, port in inputs.items()}
