"""Products and convolutions with an epilogue, which fusion makes out of several nodes.

    clamp(((start + a @ b + bias) * table[0] + table[1]), low, high)    for operators "*+"

The sum is complete before the epilogue begins, and each step rounds as the node that it stands for does. Fusion makes
such a node only where the epilogue is known to fit. So any error is the product's own, and the node takes its name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import DEFINED, OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.matrices import products  # noqa: F401 - defines ops that are extended
from jitflow.ops.neural import convolution  # noqa: F401 - likewise
from jitflow.ops.static import Static

PREFIX = "_Biased"
EXTENDED_OPS = ("MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative")
MOST_OPERATORS = 6

_OPERATORS = {"+": np.add, "*": np.multiply, "/": np.divide}


@dataclass(eq=False)
class _BiasedDef(OpDef):
    """Has the attrs of the op that it extends, and those of the epilogue.

    Up to three inputs follow the op's own: the part of the sum that is done already if it `has_start`, any bias, and a
    table with a row for each of the `operators`.
    """

    plain: OpDef = field(kw_only=True)

    @cached_property
    def attr_kinds(self) -> dict[str, str]:
        return self.plain.attr_kinds | {
            "N": "int",
            "low": "float",
            "high": "float",
            "operators": "str",
            "has_start": "bool",
        }

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.plain.defaults | {"low": -np.inf, "high": np.inf, "operators": "", "has_start": False}

    def complete_attrs(self, attrs: Attrs) -> dict[str, Any]:
        complete = super().complete_attrs(attrs)
        operators = complete["operators"]
        biases = complete["N"] - complete["has_start"] - bool(operators)
        if biases not in (0, 1) or len(operators) > MOST_OPERATORS or not set(operators) <= set(_OPERATORS):
            raise InvalidArgumentError(f"its inputs do not fit the operators {operators!r:.20}")
        return complete

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        product = self.plain.bind(attrs)
        return lambda inputs: _finish(product(inputs[:2]), inputs, attrs)

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return self.plain.infer(inputs[:2], attrs)


def input_positions(attrs: Attrs) -> tuple[int, int, int]:
    """Return where the start, the bias and the table are among the inputs, or 0 for each that is absent."""
    has_start, has_table = bool(attrs["has_start"]), bool(attrs["operators"])
    has_bias = attrs["N"] > has_start + has_table
    return 2 * has_start, (2 + has_start) * has_bias, (1 + attrs["N"]) * has_table


def _finish(total: Array, inputs: Sequence[Array], attrs: Attrs) -> Array:
    start, bias, table = input_positions(attrs)
    for addend in filter(None, (start, bias)):
        total = total + inputs[addend]
    for operator, row in zip(attrs["operators"], inputs[table] if table else (), strict=True):
        total = _OPERATORS[operator](total, row)
    return np.clip(total, attrs["low"], attrs["high"])


for _name in EXTENDED_OPS:
    register(
        _BiasedDef(
            PREFIX + _name,
            "a: T, b: T, bias: N*T -> output: T",
            "T: float",
            _finish,
            plain=DEFINED[_name],
            traits={"compute_bound": True},
        )
    )
