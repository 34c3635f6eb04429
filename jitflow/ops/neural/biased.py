"""Products and convolutions with a bias added and the result clamped, which fusion makes out of several nodes.

It does so only where the bias is known to fit. So any error is the product's own, and the node takes its name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import DEFINED, OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.matrices import products  # noqa: F401 - defines ops that are extended
from jitflow.ops.neural import convolution  # noqa: F401 - likewise
from jitflow.ops.static import Static

PREFIX = "_Biased"
EXTENDED_OPS = ("MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative")


@dataclass(eq=False)
class _BiasedDef(OpDef):
    """Has the attrs of the op that it extends, and the bounds `low` and `high`. There is one bias or none."""

    plain: OpDef = field(kw_only=True)

    @cached_property
    def attr_kinds(self) -> dict[str, str]:
        return self.plain.attr_kinds | {"N": "int", "low": "float", "high": "float"}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.plain.defaults | {"low": -np.inf, "high": np.inf}

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        product = self.plain.bind(attrs)
        return lambda inputs: _finish(product(inputs[:2]), inputs[2:], low=attrs["low"], high=attrs["high"])

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return self.plain.infer(inputs[:2], attrs)


def _finish(product: Array, bias: Sequence[Array], *, low: float, high: float) -> Array:
    return np.clip(sum(bias, product), low, high)


for _name in EXTENDED_OPS:
    register(
        _BiasedDef(PREFIX + _name, "a: T, b: T, bias: N*T -> output: T", "T: float", _finish, plain=DEFINED[_name])
    )
