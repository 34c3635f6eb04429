"""Stacks, on which a loop leaves the values that its gradient needs."""

from __future__ import annotations

from jitflow.dtypes import Array, DType
from jitflow.native.arrays import Held
from jitflow.ops.arguments import scalar, valued
from jitflow.ops.definition import op
from jitflow.ops.state.holding import reference_to
from jitflow.ops.state.layout import STACK
from jitflow.ops.state.lists import Sequence, changing
from jitflow.ops.static import Static, scalar_shape
from jitflow.ops.traits import Effect


@op("StackV2", "max_size: int32 -> handle: resource", shape=scalar_shape, effect=Effect.CONTAINER)
def new_stack(max_size: Array, *, elem_type: DType, stack_name: str = "") -> Held:
    stack = Sequence.new(STACK, elem_type)
    stack.tags.limit = scalar(valued(max_size), "max_size")
    return stack.held


@op("Stack", "-> handle: &string", effect=Effect.CONTAINER)
def new_old_stack(*, elem_type: DType, stack_name: str = "") -> Held:
    return reference_to(Sequence.new(STACK, elem_type).held)


def _pushed_static(stack: Static, element: Static) -> Static:
    return Static(element.shape, element=element.element)


@op(
    "StackPushV2", "handle: resource, elem: @T -> output: T", shape=_pushed_static, effect=Effect.CONTAINER, pushes=True
)
@op("StackPush", "handle: &string, elem: @T -> output: T", shape=_pushed_static, effect=Effect.CONTAINER)
def push(handle: Held, element: Held, *, T: DType, swap_memory: bool = False) -> Held:
    with changing(handle, STACK, T) as stack:
        stack.extend([element])
    return element


@op("StackPopV2", "handle: resource -> elem: elem_type", effect=Effect.CONTAINER, popped_output=0)
@op("StackPop", "handle: &string -> elem: elem_type", effect=Effect.CONTAINER)
def pop(handle: Held, *, elem_type: DType) -> Held | None:
    with changing(handle, STACK, elem_type) as stack:
        return stack.pop()


@op("StackCloseV2", "handle: resource ->", effect=Effect.CONTAINER, ignores_elements=True)
@op("StackClose", "handle: &string ->", effect=Effect.CONTAINER)
def close(handle: Held) -> None:
    with changing(handle, STACK) as stack:
        stack.close()
