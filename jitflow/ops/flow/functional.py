"""The ops that call functions from a graph's library.

Before a run they are inlined and lowered to Switch and Merge form, so only a recursive call reaches its kernel.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InternalError
from jitflow.ops.attrs import FunctionAttr, Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.static import scalar_shape


def never_reached(*_: Any) -> Any:
    raise InternalError("this op should have been inlined before the run")


@op("PartitionedCall", "args: *Tin -> output: *Tout")
@op("StatefulPartitionedCall", "args: *Tin -> output: *Tout", stateful=True)
async def call(args: list[Any], *, f: FunctionAttr, env: Environment) -> list[Any]:
    return await env.resources.call_function(f, args)


@op("BatchFunction", "in_tensors: *Tin, captured_tensors: *Tcaptured -> out_tensors: *Tout")
def batched_call(inputs: list[Any], captured: list[Any], *, f: FunctionAttr) -> list[Any]:
    """Call the function plainly, since `batched` on a callable is what joins concurrent calls."""
    return never_reached()


@op("StatelessIf", "cond: Tcond, input: *Tin -> output: *Tout")
@op("If", "cond: Tcond, input: *Tin -> output: *Tout", stateful=True)
def if_(cond: Any, inputs: list[Any], *, then_branch: FunctionAttr, else_branch: FunctionAttr) -> list[Any]:
    return never_reached()


@op("StatelessCase", "branch_index: int32, input: *Tin -> output: *Tout")
@op("Case", "branch_index: int32, input: *Tin -> output: *Tout", stateful=True)
def case(index: Any, inputs: list[Any], *, branches: tuple[FunctionAttr, ...]) -> list[Any]:
    return never_reached()


@op("StatelessWhile", "input: *T -> output: *T")
@op("While", "input: *T -> output: *T", stateful=True)
def while_(inputs: list[Any], *, cond: FunctionAttr, body: FunctionAttr, parallel_iterations: int = 10) -> list[Any]:
    return never_reached()


@op("ToBool", "input: T -> output: bool", shape=scalar_shape)
def to_bool(x: Array) -> np.bool_:
    """Return a tensor's truth value.

    A scalar is true unless it is zero or an empty string, and any other tensor unless it is empty.
    """
    return np.bool_(x.size if x.ndim else x.item())


def _fake_shape(*, shape: ShapeAttr) -> Shape:
    return tuple(size or 0 for size in shape.dims or ())


@op("FakeParam", "-> output: dtype", shape=_fake_shape)
def fake_param(*, dtype: DType, shape: ShapeAttr) -> Array:
    """Return what one branch gives in the place of a value that only the other has, and that nothing will read."""
    return np.full(_fake_shape(shape=shape) or (), b"" if dtype is dtypes.string else 0, dtype.dtype)
