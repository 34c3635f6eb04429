"""Calls the `gradient=` function of a user's op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitflow.autodiff.building import Built
from jitflow.build.core import convert_to_tensor, static_shape
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError
from jitflow.ops.gradients.terms import Applied, Forward, Gradients, Rule, Term
from jitflow.ops.static import compatible, shape_text


class _Tensors(Sequence[Tensor]):
    """A forward value is kept only if it is looked up."""

    def __init__(self, values: list[Forward], build: Callable[[Term], Tensor]) -> None:
        self._values, self._build = values, build

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Any:
        picked = self._values[index]
        return list(map(self._build, picked)) if isinstance(picked, list) else self._build(picked)


class ForwardOp:
    """The first argument of a gradient function. In a loop, its tensors are those of the matching iteration."""

    def __init__(self, node: Applied, build: Callable[[Term], Tensor]) -> None:
        self.inputs, self.outputs, self.attrs = _Tensors(node.inputs, build), _Tensors(node.outputs, build), node.attrs

    def get_attr(self, name: str) -> Any:
        return self.attrs[name]


def user_rule(function: Callable[..., Any], build: Callable[[Term], Tensor]) -> Rule:
    def rule(node: Applied, *dys: Term) -> Gradients:
        result = function(ForwardOp(node, build), *map(build, dys))
        results = result if isinstance(result, list | tuple) else [result]
        if len(results) != len(node.inputs):
            raise InvalidArgumentError(
                f"its gradient function gave {len(results)} values for {len(node.inputs)} inputs"
            )
        return [None if dx is None else _checked(dx, x) for dx, x in zip(results, node.inputs, strict=True)]

    return rule


def _checked(value: Any, x: Forward) -> Term:
    dx = convert_to_tensor(value, x.dtype)
    if not compatible(static_shape(dx), x.dims):
        given, wanted = shape_text(dx.shape), shape_text(x.dims)
        raise InvalidArgumentError(f"its gradient function gave shape {given} for an input of shape {wanted}")
    return Built(dx._port)
