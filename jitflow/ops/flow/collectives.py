"""TensorFlow's collective ops. Before a run, each instance is replaced by ordinary nodes on its members' devices."""

from __future__ import annotations

from jitflow.dtypes import Array
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.flow.functional import never_reached
from jitflow.ops.static import Static, same_shape

REDUCE, GATHER = "CollectiveReduce", "CollectiveGather"
BROADCAST_SEND, BROADCAST_RECEIVE = "CollectiveBcastSend", "CollectiveBcastRecv"
RANK_ATTR = "_jitflow_rank"  # the builder's order of the members; without it, theirs is that of their devices


def _gathered_shape(x: Static) -> Shape:
    return (None, *x.shape[1:]) if x.shape else None


def _declared_shape(*, shape: ShapeAttr) -> Shape:
    return shape.dims


@op(REDUCE, "input: T -> data: T", "T: number", shape=same_shape, stateful=True)
def reduce(
    x: Array,
    *,
    group_size: int,
    group_key: int,
    instance_key: int,
    merge_op: str,
    final_op: str,
    subdiv_offsets: tuple[int, ...],
) -> Array:
    return never_reached()


@op(GATHER, "input: T -> data: T", shape=_gathered_shape, stateful=True)
@op(BROADCAST_SEND, "input: T -> data: T", shape=same_shape, stateful=True)
def share(x: Array, *, group_size: int, group_key: int, instance_key: int, shape: ShapeAttr) -> Array:
    return never_reached()


@op(BROADCAST_RECEIVE, "-> data: T", shape=_declared_shape, stateful=True)
def receive(*, group_size: int, group_key: int, instance_key: int, shape: ShapeAttr) -> Array:
    return never_reached()
