"""The Apply ops: every update rule on ref and on resource variables, with a dense gradient or with some rows of one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_indices, shaped, with_least_rank, with_rank
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.numerics import widened
from jitflow.ops.state.update_rules import RULES, Rule
from jitflow.ops.state.variables import updating
from jitflow.ops.static import same_shape, shape_text


@dataclass(eq=False, kw_only=True)
class OptimiserDef(OpDef):
    rule: Rule
    is_sparse: bool

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        rule = self.rule
        update = partial(rule.update, **{name: attrs[name] for name in rule.options})

        def kernel(inputs: Sequence[Any]) -> Any:
            operands = list(inputs)
            indices = operands.pop(rule.gradient + 1) if self.is_sparse else None
            with updating(operands[: rule.variables], attrs["T"]) as variables:
                operands[: rule.variables] = variables
                check_operands(rule, operands, indices)
                for rows, picked in [(..., ...)] if indices is None else _rounds(indices):
                    part = [x[rows] for x in variables] + operands[rule.variables :]
                    part[rule.gradient] = part[rule.gradient][picked]
                    for variable, new in zip(variables, update(*map(widened, part)), strict=True):
                        variable[rows] = new
            return inputs[0]

        return kernel


def check_operands(rule: Rule, operands: list[Array], indices: Array | None) -> None:
    shape = gradient_shape = operands[0].shape
    if indices is not None:
        with_least_rank(shaped(operands[0]), 1, "var")
        with_rank(indices, 1, "indices")
        check_indices(indices, shape[0])
        gradient_shape = (len(indices), *shape[1:])
    for place, (name, x) in enumerate(zip(rule.inputs, operands, strict=True)):
        wanted = shape if place < rule.variables else gradient_shape if place == rule.gradient else ()
        if x.shape != wanted:
            raise InvalidArgumentError(f"{name} must have shape {shape_text(wanted)}, not {shape_text(x.shape)}")


def _rounds(indices: Array) -> Iterator[tuple[Any, Any]]:
    """Return rows with their places among the indices. A repeated row is updated again in each later round."""
    left = np.arange(len(indices))
    while left.size:
        rows, first = np.unique(indices[left], return_index=True)
        yield rows, left[first]
        left = np.delete(left, first)


def _define(name: str, rule: Rule, *, is_ref: bool, is_sparse: bool) -> None:
    args = [f"{arg}: {'&T' if is_ref else 'resource'}" for arg in rule.inputs[: rule.variables]]
    args += [f"{arg}: {'int64' if arg == 'global_step' else 'T'}" for arg in rule.inputs[rule.variables :]]
    if is_sparse:
        args[rule.gradient] = "grad: T, indices: Tindices"
    register(
        OptimiserDef(
            f"{'' if is_ref else 'Resource'}{'Sparse' * is_sparse}Apply{name}",
            f"{', '.join(args)} -> {'out: &T' * is_ref}",
            "T: float|complex" + ", Tindices: index" * is_sparse,
            rule.update,
            same_shape if is_ref else None,
            stateful=True,
            rule=rule,
            is_sparse=is_sparse,
        )
    )


for _name, _rule in RULES.items():
    for _is_ref in {False, _rule.has_ref_form}:
        for _is_sparse in {False, _rule.has_sparse_form}:
            _define(_name, _rule, is_ref=_is_ref, is_sparse=_is_sparse)
