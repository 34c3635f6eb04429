"""Ops on resource variables. An update makes new tensors, so that earlier reads keep their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitflow.cuda.launchers.elementwise import launch_formula
from jitflow.cuda.launchers.indexing import gathered
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Operand, Tensor
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ir.expressions import Apply, Read
from jitflow.native.arrays import Held
from jitflow.ops.attrs import Shape
from jitflow.ops.state.optimisers import check_operands
from jitflow.ops.state.update_rules import RULES, Rule
from jitflow.ops.state.variables import uninitialised_error, variable_name, variable_shape
from jitflow.ops.static import shape_text


@launcher("ReadVariableOp", host=(0,))
def read(call: Call, cell: Held) -> list[Tensor]:
    return [call.variables.read(cell, call.attrs["dtype"])]


@launcher("ResourceGather", host=(0, 1), indices=slice(1, 2), accepts=lambda node: not node.attrs["batch_dims"])
def gather(call: Call, cell: Held, indices: Operand) -> list[Tensor]:
    return [gathered(call.gpu, call.variables.read(cell, call.attrs["dtype"]), indices, 0)]


@launcher("VariableShape", host=(0,), measures=True)
def measure(call: Call, cell: Held) -> list[Array]:
    if (shape := variable_shape(cell)) is None:
        raise uninitialised_error(cell.handle)
    return [np.array(shape, np.int64)]


def _check_shape(cell: Held, shape: Shape, value: Operand, action: str) -> None:
    if shape not in (None, value.shape):
        raise InvalidArgumentError(
            f"variable '{variable_name(cell.handle)}' has shape {shape_text(shape)},"
            f" and cannot be {action} a value of shape {shape_text(value.shape)}"
        )


@launcher("AssignVariableOp", host=(0,))
def assign(call: Call, cell: Held, value: Tensor) -> list[Tensor]:
    if call.attrs["validate_shape"]:
        _check_shape(cell, variable_shape(cell), value, "assigned")
    call.variables.assign(cell, call.attrs["dtype"], value)
    return []


def _updated(call: Call, operands: Sequence[Tensor], *steps: Apply) -> list[Tensor]:
    results = [call.gpu.empty(operands[0].shape, operands[0].dtype) for _ in steps]
    launch_formula(call.gpu, [*map(Read, range(len(operands))), *steps], operands, results)
    return results


@launcher("AssignAddVariableOp AssignSubVariableOp", host=(0,))
def combine(call: Call, cell: Held, value: Tensor) -> list[Tensor]:
    def combined(old: Tensor) -> list[Tensor]:
        _check_shape(cell, old.shape, value, "updated with")
        return _updated(call, [old, value], Apply(op, (("T", call.attrs["dtype"]),), (0, 1)))

    op = "AddV2" if call.node.op == "AssignAddVariableOp" else "Sub"
    call.variables.update([cell], call.attrs["dtype"], combined)
    return []


def _new_value(*operands: Any, update: Callable[..., Any], variable: int, **options: Any) -> Any:
    results = update(*operands, **options)
    return results[variable] if isinstance(results, tuple) else results


def _apply(rule: Rule, call: Call, *inputs: Any) -> list[Tensor]:
    attrs = (("update", rule.update), *((name, call.attrs[name]) for name in rule.options))
    function: Any = _new_value
    steps = [Apply(function, (*attrs, ("variable", n)), tuple(range(len(inputs)))) for n in range(rule.variables)]

    def updated(*values: Tensor) -> list[Tensor]:
        operands: list[Any] = [*values, *inputs[rule.variables :]]
        check_operands(rule, operands, None)
        return _updated(call, operands, *steps)

    call.variables.update(inputs[: rule.variables], call.attrs["T"], updated)
    return []


for _name, _rule in RULES.items():
    launcher(f"ResourceApply{_name}", host=tuple(range(_rule.variables)))(partial(_apply, _rule))
