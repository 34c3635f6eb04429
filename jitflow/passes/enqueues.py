"""Makes enqueues part of their steps, without a step ever waiting for room in a queue.

    enqueue(queue, x)   =>   deposit = _Stage(queue, x);  _Deliver(queue, deposit);  _SettleDeposit(deposit)

Only the last is within the step. From then on checkpoints count the elements, whether or not they are in the queue yet.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from jitflow.dtypes import DType
from jitflow.graph.node import Node, Port
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.ops.flow.loans import LENDS_ATTR
from jitflow.ops.state.channel import Deposit, Loan
from jitflow.ops.traits import Effect
from jitflow.passes.edits import add_in_place_of
from jitflow.passes.prune import TARGET_ATTR


class SplitEnqueue(NamedTuple):
    stage: Node  # is async only so that its run owns the deposit; it never waits
    deliver: Node
    settle: Node
    position: int  # the id of the enqueue, which gives the order in which nodes were written


def split_enqueues(enqueues: list[Node]) -> list[SplitEnqueue]:
    """Replace each enqueue by its three nodes. The one that delivers takes its name."""
    stages = {node: _add(node, _stage_op(node.op), node.inputs, {**node.attrs, LENDS_ATTR: True}) for node in enqueues}
    for node, stage in stages.items():
        stage.attrs.pop(TARGET_ATTR, None)
        for producer in node.control_inputs:  # staging does not wait for an earlier enqueue to find room
            node.graph.add_control_edge(stages.get(producer, producer), stage)
    return [_replace(node, stage) for node, stage in stages.items()]


def _replace(enqueue: Node, stage: Node) -> SplitEnqueue:
    graph, deposit = enqueue.graph, Port(stage, 0)
    attrs = {TARGET_ATTR: True} if TARGET_ATTR in enqueue.attrs else {}
    deliver = _add(enqueue, _deliver_op(enqueue.op), [enqueue.inputs[0], deposit], attrs)
    settle = _add(enqueue, _SETTLE, [deposit], {})
    for producer in enqueue.control_inputs:
        graph.add_control_edge(producer, deliver)
    graph._replace_uses(enqueue, Port(deliver, 0))
    graph.remove_node(enqueue)
    graph._rename(deliver, enqueue.name)
    return SplitEnqueue(stage, deliver, settle, enqueue._id)


def _add(enqueue: Node, definition: OpDef, inputs: list[Port], attrs: dict[str, Any]) -> Node:
    enqueue.graph._custom_ops[definition.name] = definition
    return add_in_place_of(enqueue, definition.name, inputs, attrs)


@cache
def _stage_op(op: str) -> OpDef:
    plain = DEFINED[op]
    elements_of = plain.enqueues

    async def stage(handle: Any, components: list[Any], *, Tcomponents: tuple[DType, ...]) -> Deposit:
        assert elements_of
        channel, elements = elements_of(handle, components, Tcomponents=Tcomponents)
        return Deposit(channel, elements, Loan.current())

    return _container_op(f"_Stage{op}", f"{plain.args} deposit: resource", stage)


@cache
def _deliver_op(op: str) -> OpDef:
    async def deliver(handle: Any, deposit: Deposit) -> None:
        await deposit.deliver()

    handle = str(DEFINED[op].args).partition(",")[0]
    return _container_op(f"_Deliver{op}", f"{handle}, deposit: resource ->", deliver)


def _settle(deposit: Deposit) -> None:
    deposit.settle()


def _container_op(name: str, args: str, kernel: Any) -> OpDef:
    return OpDef(name, args, "", kernel, traits={"effect": Effect.CONTAINER})


_SETTLE = _container_op("_SettleDeposit", "deposit: resource ->", _settle)
