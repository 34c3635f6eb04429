"""Ops on resource variables. An update makes new tensors, so that earlier reads keep their values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from jitflow.cuda.launchers.arrays import gathered
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.maps import compute
from jitflow.cuda.memory import Operand, Tensor
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held
from jitflow.ops.maths.layout import Dims
from jitflow.ops.state.optimisers import check_operands
from jitflow.ops.state.update_rules import RULES, Rule
from jitflow.ops.state.variables import uninitialised_error, variable_name
from jitflow.ops.static import shape_text


@launcher("ReadVariableOp", host=(0,))
def read(call: Call, cell: Held) -> list[Tensor]:
    return [call.variables.read(cell, call.attrs["dtype"])]


@launcher("ResourceGather", host=(0, 1), accepts=lambda node: not node.attrs["batch_dims"])
def gather(call: Call, cell: Held, indices: Array) -> list[Tensor]:
    return [gathered(call.gpu, call.variables.read(cell, call.attrs["dtype"]), indices, 0)]


@launcher("VariableShape", host=(0,), measures=True)
def measure(call: Call, cell: Held) -> list[Array]:
    if (shape := call.variables.shape(cell)) is None:
        raise uninitialised_error(cell.handle)
    return [np.array(shape, np.int64)]


def _check_shape(cell: Held, shape: Dims | None, value: Operand, action: str) -> None:
    if shape not in (None, value.shape):
        raise InvalidArgumentError(
            f"variable '{variable_name(cell.handle)}' has shape {shape_text(shape)},"
            f" and cannot be {action} a value of shape {shape_text(value.shape)}"
        )


@launcher("AssignVariableOp", host=(0,))
def assign(call: Call, cell: Held, value: Tensor) -> list[Tensor]:
    if call.attrs["validate_shape"]:
        _check_shape(cell, call.variables.shape(cell), value, "assigned")
    call.variables.assign(cell, call.attrs["dtype"], value)
    return []


@launcher("AssignAddVariableOp AssignSubVariableOp", host=(0,), scalars_by_value=True)
def combine(call: Call, cell: Held, value: Operand) -> list[Tensor]:
    def combined(old: Tensor) -> list[Tensor]:
        _check_shape(cell, old.shape, value, "updated with")
        return compute(call.gpu, np.add if call.node.op == "AssignAddVariableOp" else np.subtract, old, value)

    call.variables.update([cell], call.attrs["dtype"], combined)
    return []


@cache
def _with_options(update: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return partial(update, **options)


def _apply(rule: Rule, call: Call, *inputs: Any) -> list[Tensor]:
    update = _with_options(rule.update, **{name: call.attrs[name] for name in rule.options})

    def updated(*values: Tensor) -> list[Tensor]:
        operands: list[Any] = [*values, *inputs[rule.variables :]]
        check_operands(rule, operands, None)
        return compute(call.gpu, update, *operands)

    call.variables.update(inputs[: rule.variables], call.attrs["T"], updated)
    return []


for _name, _rule in RULES.items():
    launcher(f"ResourceApply{_name}", host=tuple(range(_rule.variables)), scalars_by_value=True)(partial(_apply, _rule))
