"""Marks the steps of a plan that updates state; see `ops/flow/steps.py`.

    await -> update a                       await -> _BeginStep -> read -> ... -> _CommitStep -> update a -> _EndStep
    read -> ... -> update b        =>                                                        -> update b ->

In a loop, a token orders each iteration's step after the one before, and a step begins only when the awaits that it
needs have answered. Awaits still overlap, and a loop that waits for data is between two steps.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from jitflow.graph.devices import is_remote, parse_device
from jitflow.graph.effects import is_seeded_draw, is_state, updates_state
from jitflow.graph.frames import Frame, Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.loops import Item, nodes_within, starts_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.graph.order import back_edge_producers, forward_producers
from jitflow.graph.polling import loop_deciders
from jitflow.ops.flow.collective_rendezvous import RENDEZVOUS_OP
from jitflow.ops.flow.loans import LENDS_ATTR, SETTLE_LOAN, with_loan
from jitflow.ops.flow.steps import (
    BEGIN_STEP,
    COMMIT_STEP,
    DEPTH_ATTR,
    END_STEP,
    IN_PLAIN_STEP,
    LAST_LEVEL,
    PREFETCHES_ATTR,
    STEP_OPS,
    STEPS_DONE_ATTR,
)
from jitflow.passes.edits import add_in_place_of
from jitflow.passes.enqueues import SplitEnqueue, split_enqueues
from jitflow.passes.loop_tokens import IN_ORDER_ATTR, LoopToken
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.send_recv import HOST_ATTR
from jitflow.passes.step_outline import Outline


def mark_steps(graph: DataflowGraph) -> bool:
    """Add the markers, and return whether the graph needed any."""
    stateful = [node for node in graph.nodes if node._is_stateful]
    updates, draws = list(filter(updates_state, stateful)), list(filter(is_seeded_draw, stateful))
    frames = find_frames(graph)
    enqueues = split_enqueues(_enqueues_in_steps(frames, stateful))
    if not updates and not enqueues and sum(frames.of[node] is frames.root for node in draws) < 2:
        return False
    graph._custom_ops |= STEP_OPS
    _Plan(find_frames(graph) if enqueues else frames, updates, draws, enqueues).mark()
    return True


def _enqueues_in_steps(frames: Frames, stateful: list[Node]) -> list[Node]:
    """Return the enqueues that a checkpoint must keep in step with an update, a seeded draw or a dequeue."""
    changes = [node for node in stateful if updates_state(node) or is_seeded_draw(node) or traits_of(node).dequeues]
    changing = {*frames.loops_around(changes), *(frames.of[node] for node in changes)}
    enqueues = [node for node in stateful if traits_of(node).enqueues]
    return [node for node in enqueues if not changing.isdisjoint([frames.of[node], *frames.loops_around([node])])]


class _Plan:
    """What is known of the plan's frames. A loop counts as one item of its parent frame."""

    def __init__(self, frames: Frames, updates: list[Node], draws: list[Node], enqueues: list[SplitEnqueue]) -> None:
        self.enqueues: dict[Item, SplitEnqueue] = {each.settle: each for each in enqueues}
        self.stages = {each.stage for each in enqueues}
        self._positions: dict[Item, int] = {each.deliver: each.position for each in enqueues}
        updates = [*updates, *(each.settle for each in enqueues)]
        self.frames, self.updates = frames, set(updates)
        self.stepping_loops = frames.loops_around(updates)
        drawing: set[Item] = {*draws, *frames.loops_around(draws)}
        self.draws = drawing - self.stepping_loops
        # Runs that meet must all be within their steps, or a checkpoint could hold the update of one replica alone.
        waits = [node for node in frames.of if _is_async(node) and node.op != RENDEZVOUS_OP and node not in self.stages]
        polls = [node for node in loop_deciders(frames) if _reads_state(node)]
        self.waiting: set[Item] = {*waits, *frames.loops_around(waits + polls)}
        self.waits = self.waiting - self.stepping_loops - self.updates
        self.model = (updates or draws)[0]
        self._first_updates = {loop: node for node in reversed(updates) for loop in frames.loops_around([node])}

    def position(self, item: Item) -> int:
        """Return a number that gives the order in which the items were written."""
        return self._positions.get(item, starts_of(item)[0]._id)

    def mark(self) -> None:
        outlines = {
            frame: Outline(self.frames, frame, self.updates, self.draws, self.stepping_loops)
            for frame in (self.frames.root, *self.stepping_loops)
        }
        if all(outline.is_regular for outline in outlines.values()):
            self._mark_frame(outlines, self.frames.root, None, 0)
        else:
            self._mark_whole_run()

    def _mark_frame(
        self, outlines: dict[Frame, Outline], frame: Frame, token: LoopToken | None, level: int
    ) -> Node | None:
        """Mark a frame and the loops in it, which are at most 100 deep. Return the Exit of the frame's token."""
        outline = outlines[frame]
        marker = _FrameMarker(self, outline, token)
        is_compound = level < LAST_LEVEL and bool(outline.loops) and len(outline.loops) + len(outline.members) > 1
        compound = marker.begin([*outline.members, *outline.loops], level, is_compound=True) if is_compound else None
        for loop in outline.loops:
            test, device = outlines[loop].test, self._first_updates[loop]._assigned_device
            assert test
            inner = LoopToken(loop, test, marker.start_of(loop, compound), device)
            exit_node = self._mark_frame(outlines, loop, inner, level + is_compound)
            assert exit_node
            marker.exits[loop] = exit_node
        steps = [marker.begin(phase, level + is_compound, within=compound) for phase in outline.phases()]
        return marker.end_all([*steps, compound] if compound else steps)

    def _mark_whole_run(self) -> None:
        """Make the run one step, which ends when the run does. Its loops have no clear iterations to stop between."""
        root = self.frames.root
        begin = add_in_place_of(self.model, BEGIN_STEP, [], {HOST_ATTR: True})
        enters = [enter for loop in root.children if loop in self.stepping_loops for enter in loop.enters]
        for node in [*enters, *(node for node in root.nodes if node in self.updates or node in self.draws)]:
            node.graph.add_control_edge(begin, node)
        _set_depth(self.frames.of, IN_PLAIN_STEP)


class _Step(NamedTuple):
    begin: Node
    members: Sequence[Item]
    settlements: list[Node]  # of the elements that it has dequeued
    attrs: dict[str, Any]
    may_overlap: bool  # it awaits between its members, so the next iteration's step need not wait for its end


class _FrameMarker:
    """Adds the markers of one frame. Where a loop's condition updates state, its step spans the test and the body."""

    def __init__(self, plan: _Plan, outline: Outline, token: LoopToken | None) -> None:
        self.exits: dict[Item, Node] = {}  # the Exit of each inner loop's token
        self._outline, self._plan, self._token, self._model = outline, plan, token, plan.model

    def start_of(self, loop: Frame, compound: _Step | None) -> list[Node]:
        """Return what an inner loop's token waits for: all that the loop reads, and the steps that precede it."""
        after = [compound.begin] if compound else self._pivot([loop])
        return [*after, *self._trigger(producer for enter in loop.enters for producer in forward_producers(enter))]

    def begin(
        self, members: Sequence[Item], level: int, *, is_compound: bool = False, within: _Step | None = None
    ) -> _Step:
        outline, plan = self._outline, self._plan
        upstream, downstream = outline.upstream(members), outline.downstream(members)
        spans_test = self._spans_test(members)
        # A step that spans the loop's test cannot wait for the body.
        earlier = upstream - downstream - (outline.in_body if spans_test else set())
        replies = self._replies(members, earlier)
        awaited, has_all_waits = self._awaited(members, earlier - replies)
        after = [*self._pivot(members), *self._trigger(node for item in awaited for node in self._ends(item))]
        attrs = {"level": level, "is_compound": is_compound, "is_committed": False, HOST_ATTR: True}
        begin = self._add(BEGIN_STEP, attrs, [*after, *([within.begin] if within else [])])

        # A step reads its variables within the lock too, or it could undo a restore with what it had read before.
        inside = upstream - outline.upstream(awaited) - set(awaited)
        updates = [x for x in members if isinstance(x, Node) and x in plan.updates and x not in plan.enqueues]
        locked = [node for item in members if item not in plan.stepping_loops for node in starts_of(item)]
        early = self._needed_by_answers(awaited, downstream)
        deliveries = [plan.enqueues[item].deliver for item in members if item in plan.enqueues]
        locked += [node for node in deliveries if node not in early and node not in earlier - inside]
        if is_compound or not outline.loops:
            held = inside - early
            tied = [item for item in outline.order if item in held and (spans_test or self._is_in_body(item))]
            locked += [node for item in tied for node in starts_of(item) if _needs_lock(node)]
        for node in locked:
            node.graph.add_control_edge(begin, node)

        _set_depth(set(nodes_within([*inside, *members])) - plan.stages, level + 1 if is_compound else IN_PLAIN_STEP)
        attrs["is_committed"] = has_all_waits and not replies and not is_compound and self._commit(begin, updates)
        dequeues = [item for item in outline.order if item in upstream and _is_dequeue(item)]
        settlements = [_lend(node, begin) for node in dequeues if isinstance(node, Node)]
        return _Step(begin, members, settlements, attrs, not plan.waits.isdisjoint(inside - replies))

    def end_all(self, steps: list[_Step]) -> Node | None:
        """End the steps, and send the frame's token round once the next iteration's steps may begin."""
        ends = [self._end(step) for step in steps]
        if not self._token:
            return None
        in_body = self._outline.in_body
        after = [step.begin if step.may_overlap else end for step, (end, _) in zip(steps, ends, strict=True)]
        self._keep_iterations_open([*(end for end, _ in ends), *self.exits.values()])
        lasts = [last for _, last in ends if last] + [node for loop, node in self.exits.items() if loop not in in_body]
        return self._token.close_in_body([*after, *self._trigger(self.exits.values())], self._trigger(lasts))

    def _awaited(self, members: Sequence[Item], earlier: set[Item]) -> tuple[list[Item], bool]:
        """Return what may keep the members waiting, for the step to begin after, and whether that is all of it."""
        outline, plan = self._outline, self._plan
        candidates = [item for item in outline.order if item in earlier]
        stepping = {*outline.members, *outline.loops}
        steps = [item for item in candidates if item in stepping]
        waits = [item for item in candidates if item in plan.waits]
        if not self._token:
            # Outside loops, an update does not wait for what it has no edge from: that may be waiting for the update.
            masks = outline.masks(waits)
            common = reduce(and_, (masks[member] for member in members))
            shared = [item for bit, item in enumerate(waits) if common >> bit & 1]
            return steps + shared, len(shared) == len(waits)
        if not plan.waits.isdisjoint(outline.order):
            # A loop variable may carry an await's answer. One from within the last step must not hold this one back.
            overlapped = outline.downstream(plan.waits & outline.upstream(members) & outline.downstream(members))
            nexts = {item: back_edge_producers(item) for item in candidates if isinstance(item, Node)}
            waits += [item for item, following in nexts.items() if following and following[0] not in overlapped]
        return steps + waits, not self._spans_test(members)

    def _replies(self, members: Sequence[Item], earlier: set[Item]) -> set[Item]:
        """Return what the step cannot begin after, since it may be the reply to something that an update sends.

        That is any stateful await that was written after one which depends on an update, and what follows from it.
        """
        outline, plan = self._outline, self._plan
        updated = outline.downstream(item for item in members if item not in plan.enqueues)
        requests = [item for item in updated & plan.waiting if _has_effects(item)]
        waits = [item for item in earlier & plan.waits if _has_effects(item)] if requests else []
        masks = outline.masks(waits)
        return outline.downstream(
            wait
            for bit, wait in enumerate(waits)
            if any(plan.position(each) < plan.position(wait) and not masks[each] >> bit & 1 for each in requests)
        )

    def _needed_by_answers(self, awaited: list[Item], downstream: set[Item]) -> set[Item]:
        """Return what must not wait for the step to begin: the requests that `awaited` may answer, and their inputs."""
        outline, waits = self._outline, self._plan.waits
        answers = [item for item in awaited if item in waits]
        masks, everything = outline.masks(answers), (1 << len(answers)) - 1
        requests = {item for item in outline.order if item in waits and masks[item] != everything} - downstream
        return requests | outline.upstream(requests)

    def _commit(self, begin: Node, updates: list[Node]) -> bool:
        """Hold the updates back until only computing is left, and return True, if there is such a point."""
        outline = self._outline
        downstream = outline.downstream(updates)
        between = [*updates, *(outline.upstream(updates) & downstream)]
        device = begin._assigned_device
        only_computes = not any(
            item in self._plan.waits or item in self._plan.stepping_loops for item in between
        ) and all(not _is_async(node) and node._assigned_device == device for node in nodes_within(between))
        if len(updates) < 2 or not only_computes or (parse_device(device).kind != "CPU" and not is_remote(device)):
            return False
        inputs = {producer for item in between for producer in outline.producers[item]} - downstream
        ready = [node for item in outline.order if item in inputs for node in self._ends(item) if not _is_given(node)]
        commit = self._add(COMMIT_STEP, {HOST_ATTR: True}, [begin, *self._trigger(ready)])
        for update in updates:
            update.graph.add_control_edge(commit, update)
        return True

    def _end(self, step: _Step) -> tuple[Node, Node | None]:
        """Return the step's end, and its end in the last iteration if the step spans the loop's test."""
        done = [*step.settlements, *(node for item in step.members for node in self._ends(item))]
        if not self._token or not self._spans_test(step.members):
            return self._add(END_STEP, step.attrs, [step.begin, *self._trigger(done)]), None
        in_head = [node for item in step.members if item not in self._outline.in_body for node in self._ends(item)]
        end = self._add(END_STEP, step.attrs, [step.begin, self._token.body, *self._trigger(done)])
        return end, self._add(END_STEP, step.attrs, [step.begin, self._token.last, *self._trigger(in_head)])

    def _keep_iterations_open(self, ends: list[Node]) -> None:
        """Make each device that awaits data hear of a step's end, where it needs that to put off the data's end."""
        outline = self._outline
        stepping = [*outline.members, *outline.loops]
        untied = outline.in_body - outline.upstream(stepping) - outline.downstream(stepping)
        prefetches = [item for item in untied if isinstance(item, Node) and _is_async(item) and item._output_types]
        for node in prefetches:
            node.attrs[PREFETCHES_ATTR] = True
        awaiting = {node._assigned_device for node in nodes_within(outline.order) if _is_async(node)}
        for device in awaiting - {ends[0]._assigned_device} | {node._assigned_device for node in prefetches}:
            attrs = {IN_ORDER_ATTR: True, STEPS_DONE_ATTR: True, TARGET_ATTR: True}
            self._add("ControlTrigger", attrs, ends)._assigned_device = device

    def _spans_test(self, members: Collection[Item]) -> bool:
        return bool(self._token) and not self._outline.in_body.issuperset(members)

    def _is_in_body(self, item: Item) -> bool:
        return not self._token or item in self._outline.in_body

    def _pivot(self, members: Collection[Item]) -> list[Node]:
        if not self._token:
            return []
        return [self._token.head if self._spans_test(members) else self._token.body]

    def _ends(self, item: Item) -> list[Node]:
        if isinstance(item, Node):
            return [item]
        return [self.exits[item]] if item in self.exits else item.exits

    def _trigger(self, nodes: Iterable[Node]) -> list[Node]:
        """Return a node that waits for these and is live even if they are dead, or no node if there are none."""
        waits = list(dict.fromkeys(nodes))
        return [self._add("ControlTrigger", {}, waits)] if waits else []

    def _add(self, op: str, attrs: dict[str, Any], after: Iterable[Node]) -> Node:
        return (
            self._token.add(op, [], attrs, after) if self._token else add_in_place_of(self._model, op, [], attrs, after)
        )


def _has_effects(item: Item) -> bool:
    return any(node._is_stateful for node in nodes_within([item]))


def _is_dequeue(item: Item) -> bool:
    return isinstance(item, Node) and traits_of(item).dequeues


def _lend(dequeue: Node, begin: Node) -> Node:
    """Have a dequeue lend its elements until a step has begun. Return the node that then ends the loan."""
    dequeue._definition = definition = with_loan(dequeue.op)
    dequeue._ports, dequeue._statics = definition.ports(dequeue.attrs), None
    dequeue.attrs[LENDS_ATTR] = True
    dequeue.graph._custom_ops[SETTLE_LOAN.name] = SETTLE_LOAN
    return add_in_place_of(dequeue, SETTLE_LOAN.name, [Port(dequeue, len(dequeue._output_types) - 1)], {}, [begin])


def _set_depth(nodes: Iterable[Node], depth: int) -> None:
    for node in filter(_is_async, nodes):
        node.attrs[DEPTH_ATTR] = max(depth, node.attrs.get(DEPTH_ATTR, 0))


def _is_async(node: Node) -> bool:
    return bool(node._definition and node._definition.is_async)


def _reads_state(node: Node) -> bool:
    return not node._is_control_flow and any(map(is_state, node.inputs))


def _needs_lock(node: Node) -> bool:
    """Return whether a node reads a variable, takes one into a loop, or meets another run."""
    is_entering = node._node_class is NodeClass.ENTER and is_state(node.inputs[0])
    return is_entering or node.op == RENDEZVOUS_OP or (_reads_state(node) and not _is_async(node))


def _is_given(node: Node) -> bool:
    """Return whether a node's value is there from the start, so that waiting for it would only cost time."""
    is_source = bool(node._definition and node._definition.source)
    return (is_source or node._node_class is NodeClass.CONSTANT or node.op == "_Arg") and not node.control_inputs
