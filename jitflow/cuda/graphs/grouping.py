"""Groups a partition's pure nodes and loops into subgraphs, and puts one node in the place of each.

A tensor is *static* if it follows from constants and shapes alone. Such a value is computed when tracing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable

from jitflow.cuda.graphs.steps import Carried, Compute, Forward, Loop, Step, Subgraph, note_last_uses
from jitflow.cuda.launchers import launcher_of
from jitflow.cuda.residence import Residence, note
from jitflow.graph.effects import only_reads
from jitflow.graph.frames import Frame, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.loops import (
    Item,
    ends_of,
    exits_of,
    is_loop_switch,
    item_producers,
    nodes_within,
    order_with_loops,
    starts_of,
    variable_at,
    variable_of,
)
from jitflow.graph.node import CONTROL_SLOT, Node, NodeClass, Port, traits_of
from jitflow.graph.order import past_identities
from jitflow.graph.predicates import find_async_dependencies, find_body, find_predicates, loop_predicate
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.ops.flow.loop_program import DYNAMIC_UPDATE
from jitflow.ops.maths.elementwise import STORED_TYPES
from jitflow.ops.static import Static
from jitflow.passes.device_kinds import NOTE_ATTR
from jitflow.passes.rules.carried import reads_of

_LOOP_NODES = (NodeClass.ENTER, NodeClass.EXIT, NodeClass.NEXT_ITERATION, NodeClass.LOOP_COND)


def _statics(_: list[Static], *, statics: list[Static]) -> list[Static]:
    return statics


GRAPH = OpDef("_Graph", "inputs: *Tin -> outputs: *Tout", "", lambda inputs: inputs, _statics, stateful=True)


def group_into_subgraphs(graph: DataflowGraph) -> None:
    graph._custom_ops[GRAPH.name] = GRAPH
    _Grouping(graph).run()


def _outputs(node: Node) -> list[Port]:
    return [Port(node, slot) for slot in range(len(node._output_types))]


def _is_free_constant(node: Node) -> bool:
    return node._node_class is NodeClass.CONSTANT and not node.control_inputs


def _forwards(node: Node) -> bool:
    return node._node_class in (*_LOOP_NODES, NodeClass.IDENTITY) or is_loop_switch(node)


class _Grouping:
    def __init__(self, graph: DataflowGraph) -> None:
        self._graph, self._residence = graph, Residence(infer_statics(graph))
        self._frames, self._only_reads = find_frames(graph), only_reads(graph.nodes)
        self._launched = set(self._residence.launched)
        self._static: set[Node] = set()
        for node in self._frames.of:
            if self._is_static(node):
                self._static.add(node)

    def run(self) -> None:
        order, cyclic = order_with_loops(self._frames, self._frames.root)
        groups = [] if cyclic else [items for items in self._groups(order) if self._has_kernels(items)]
        traced = [(items, self._subgraph(items)) for items in groups]
        statics = {port: static_of(port) for _, subgraph in traced for port in subgraph.outputs}
        moved: dict[Port, Port] = {}
        for items, subgraph in traced:
            self._replace(items, subgraph, [statics[port] for port in subgraph.outputs], moved)
        for node in [node for node in self._graph.nodes if _is_free_constant(node) and not node.out_edges]:
            self._graph.remove_node(node)

    def _is_static(self, node: Node) -> bool:
        launcher = launcher_of(node)
        if not self._is_pure(node) or node._node_class in (NodeClass.MERGE, NodeClass.SWITCH):
            return False
        if not STORED_TYPES.issuperset([*node._input_types, *node._output_types]):
            return node._node_class is NodeClass.CONSTANT
        if launcher and launcher.measures:
            return True
        is_variable = node._node_class is NodeClass.ENTER and not node.attrs["is_constant"]
        return not is_variable and node not in self._launched and self._static.issuperset(x.node for x in node.inputs)

    def _is_pure(self, node: Node) -> bool:
        definition = node._definition
        if not definition or definition is not DEFINED.get(node.op) or node.attrs.get("_host") or node._is_stateful:
            return False
        return not definition.is_async and self._residence.changing.isdisjoint([*node.inputs, *_outputs(node)])

    def _is_read_or_check(self, node: Node) -> bool:
        """Return whether a node has an effect, but one that may be repeated when a run is tried again."""
        if node.op == "Assert" and node._definition is DEFINED[node.op]:
            is_plain = all(x.dtype in STORED_TYPES or x.node in self._static for x in node.inputs)
            return is_plain and self._residence.changing.isdisjoint(node.inputs)
        return self._only_reads and traits_of(node).reads_variable and node in self._launched

    def _may_trace(self, node: Node) -> bool:
        """Return whether a node outside any loop may be part of a subgraph."""
        if node in self._static:
            return not _is_free_constant(node)
        is_forwarded = node._node_class is NodeClass.IDENTITY and (
            node.inputs[0] in self._residence.on_gpu or node._output_types[0].is_floating
        )
        return self._is_read_or_check(node) or (self._is_pure(node) and (node in self._launched or is_forwarded))

    def _obstacle(self, loop: Frame) -> str:
        """Return why a loop cannot be part of a subgraph, or an empty string if it can."""
        for node in nodes_within([loop]):
            if node._node_class is NodeClass.MERGE and not self._is_plain_variable(node):
                return f"'{node.name}' is part of a cond, or carries something other than numbers"
            if node._node_class is NodeClass.EXIT and not variable_of(node.inputs[0].node.inputs[0].node):
                return f"'{node.name}' gives a value that is not a loop variable"
            if node in self._static or node._node_class is NodeClass.MERGE or node.op == "NoOp":
                continue
            if not (
                self._is_read_or_check(node)
                or (self._is_pure(node) and (_forwards(node) or self._residence.can_launch(node)))
            ):
                return f"'{node.name}' ({node.op}) cannot be part of a CUDA graph"
            if not self._static.issuperset(port.node for port in self._needed_on_host(node)):
                return f"'{node.name}' ({node.op}) needs a value on the host that is not a constant"
        loops = [self._frames.of[node] for node in nodes_within([loop])]
        return "" if all(each.test for each in loops) else "it has several tests"

    def _is_plain_variable(self, merge: Node) -> bool:
        is_number = merge._output_types[0] in STORED_TYPES and self._is_pure(merge)
        return is_number and bool(variable_of(merge)) and all(edge.src_output != 1 for edge in merge.out_edges)

    def _needed_on_host(self, node: Node) -> list[Port]:
        """Return the inputs whose values must be known when a node is traced."""
        launcher = None if node in self._static else launcher_of(node)
        slots = launcher.host_slots(node) - launcher.index_slots(node) if launcher else ()
        return [node.inputs[slot] for slot in slots if slot or not traits_of(node).reads_variable]

    def _groups(self, order: list[Item]) -> Iterable[list[Item]]:
        """Yield the groups of items.

        A path that leaves a group never returns to it, since its level rises wherever the key changes.
        """
        predicates, awaited = find_predicates(self._frames), find_async_dependencies(self._frames)
        producers = item_producers(self._frames, self._frames.root)
        keys: dict[Item, Hashable] = {}
        levels: dict[Item, int] = {}
        groups: defaultdict[Hashable, list[Item]] = defaultdict(list)
        users: defaultdict[Item, list[Item | None]] = defaultdict(list)  # None for one that needs it on the host
        for item in order:
            if isinstance(item, Frame):
                predicate, computed = loop_predicate(item, predicates), set()
                if obstacle := self._obstacle(item):
                    note(item.tests[0] if item.tests else item.nodes[0], f"the host drives this loop, as {obstacle}")
                may_trace = not obstacle and predicate is not None and self._has_kernels([item])
            else:
                predicate, may_trace = predicates[item], self._may_trace(item)
                computed = {port.node for port in self._needed_on_host(item)} - self._static if may_trace else set()
            waits = {node for start in starts_of(item) for node in awaited[start] if _may_wait_for_others(node)}
            keys[item] = key = (predicate, frozenset(waits)) if may_trace else None
            others = [each for each in producers[item] if isinstance(each, Frame) or not _is_free_constant(each)]
            rises = [levels[each] + (keys[each] != key or each in computed) for each in others]
            levels[item] = max([int(may_trace), *rises])
            for each in others:
                users[each].append(None if each in computed else item)
        for item in reversed(order):  # a weight that an earlier group gave would be copied out of it in every run
            later = {(levels[user], keys[user]) if user else (0, None) for user in users[item]}
            if keys[item] and {key for _, key in later} == {keys[item]}:
                levels[item] = min(level for level, _ in later)
        for item in filter(keys.get, order):
            groups[levels[item], keys[item]].append(item)
        return groups.values()

    def _has_kernels(self, items: list[Item]) -> bool:
        return any(
            node.op != "ReadVariableOp" for node in self._launched.intersection(nodes_within(items)) - self._static
        )

    def _subgraph(self, items: list[Item]) -> Subgraph:
        inside = _nodes_of(items)
        read = dict.fromkeys(port for item in items for node in starts_of(item) for port in node.inputs)
        constants = dict.fromkeys(port.node for port in read if _is_free_constant(port.node))
        inputs = [port for port in read if port.node not in inside and port.node not in constants]
        leaving = [
            edge for item in items for node in ends_of(item) for edge in node.out_edges if edge.dst not in inside
        ]
        outputs = list(dict.fromkeys(Port(edge.src, edge.src_output) for edge in leaving if not edge.is_control))
        steps = [self._step(item) for item in [*constants, *items]]
        note_last_uses(steps, outputs)

        needed = {port for item in items if isinstance(item, Node) for port in self._needed_on_host(item)}
        readers = {_outside(node.inputs[0], inside): node for node in inside if traits_of(node).reads_variable}
        return Subgraph(
            inputs,
            steps,
            outputs,
            frozenset(slot for slot, port in enumerate(inputs) if port in needed or port.node in self._static),
            {slot: (readers[x], readers[x].attrs["dtype"]) for slot, x in enumerate(inputs) if x in readers},
            frozenset(slot for slot, port in enumerate(outputs) if port.node in self._static),
        )

    def _step(self, item: Item) -> Step:
        if isinstance(item, Frame):
            return self._loop(item)
        if _forwards(item) or item.op == "NoOp":
            return Forward(list(item.inputs[:1]), _outputs(item))
        launcher = launcher_of(item)
        launcher = launcher if launcher and (launcher.measures or item not in self._static) else None
        return Compute(list(item.inputs), _outputs(item), item, launcher, _updates_in_place(item))

    def _loop(self, frame: Frame) -> Loop:
        order, test = order_with_loops(self._frames, frame)[0], frame.test
        assert test
        variables = []
        for variable in filter(
            None, (variable_of(node) for node in frame.nodes if node._node_class is NodeClass.MERGE)
        ):
            results = [Port(node, 0) for node in exits_of(variable.merge)]
            in_place = _updates_in_place(past_identities(variable.updated).node)
            variables.append(
                Carried(variable.initial, Port(variable.merge, 0), Port(variable.next_iteration, 0), results, in_place)
            )
        body = find_body(order, test)
        items = [x for x in order if isinstance(x, Frame) or x._node_class not in (NodeClass.MERGE, NodeClass.EXIT)]
        steps = {item: self._step(item) for item in sorted(items, key=lambda item: item in body)}
        note_last_uses(list(steps.values()), [Port(test, 0), *(variable.updated for variable in variables)])
        return Loop(
            [enter.inputs[0] for enter in frame.enters],
            [Port(node, 0) for node in frame.exits],
            variables,
            [self._step(enter) for enter in frame.enters if enter.attrs["is_constant"]],
            [step for item, step in steps.items() if item not in body],
            Port(test, 0),
            [step for item, step in steps.items() if item in body],
        )

    def _replace(self, items: list[Item], subgraph: Subgraph, statics: list[Static], moved: dict[Port, Port]) -> None:
        """Replace the items by one node.

        `moved` has the outputs that earlier replacements took over. Their edges have moved with them.
        """
        graph, last = self._graph, ends_of(items[-1])[-1] if ends_of(items[-1]) else starts_of(items[-1])[0]
        inside = _nodes_of(items)
        inputs = [moved.get(port, port) for port in subgraph.inputs]
        on_host = {slot for slot, port in enumerate(subgraph.inputs) if port not in self._residence.on_gpu}
        attrs: dict[str, object] = {
            "Tin": tuple(x.dtype for x in inputs),
            "Tout": tuple(x.dtype for x in subgraph.outputs),
        }
        attrs |= {"statics": statics, "_subgraph": subgraph, "_host_outputs": subgraph.host_outputs}
        on_host -= {slot for slot, port in enumerate(subgraph.inputs) if port in moved}
        new = graph.add_node(
            GRAPH.name,
            inputs,
            attrs | {"_host_inputs": on_host | subgraph.keyed},
            name=graph._unique_name(f"{last.name}/graph"),
        )
        new.device, new._assigned_device, new._origin = last.device, last._assigned_device, last._origin
        moved |= {port: Port(new, slot) for slot, port in enumerate(subgraph.outputs)}
        for node in inside:
            for control in [control for control in node.control_inputs if control not in inside]:
                graph.add_control_edge(control, new)
            ports = [Port(node, slot) for slot in range(len(node._output_types))]
            outputs = {port.slot: moved[port] for port in ports if port in moved}
            graph._replace_uses(node, outputs | {CONTROL_SLOT: Port(new, 0)}, keep=inside)
        for node in inside:
            graph.remove_node(node)
        size = f"a CUDA graph of {len(inside)} node{'s' * (len(inside) > 1)}{', with loops' * subgraph.has_loops}"
        note(new, "; ".join([size, *{node.attrs[NOTE_ATTR]: 0 for node in inside if NOTE_ATTR in node.attrs}]))


def _may_wait_for_others(node: Node) -> bool:
    return node._node_class is not NodeClass.EXIT and node.op != "_Feed"


def _nodes_of(items: list[Item]) -> dict[Node, None]:
    """Return the items' nodes in order, with the Enter nodes of their loops."""
    return dict.fromkeys([*nodes_within(items), *(node for item in items for node in starts_of(item))])


def _outside(port: Port, inside: Container[Node]) -> Port:
    while port.node in inside:
        port = port.node.inputs[0]
    return port


def _updates_in_place(node: Node) -> bool:
    """Return whether a node gives a loop variable its next value, and is all that reads the present one."""
    if node.op != DYNAMIC_UPDATE:
        return False
    current = past_identities(node.inputs[0])
    variable = variable_at(current) if is_loop_switch(current.node) else None
    is_alone = variable and len(variable.merge.out_edges) == len(reads_of(current)) == len(reads_of(Port(node, 0))) == 1
    return bool(variable and is_alone and past_identities(variable.updated).node is node)
