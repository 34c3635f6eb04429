"""Products and convolutions with an epilogue (`ir.gemm.Epilogue`), which fusion makes out of several nodes.

The sum is complete before the epilogue begins, and each step rounds as the node that it stands for does. Fusion makes
such a node only where the epilogue is known to fit. So any error is the product's own, and the node takes its name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import DEFINED, OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.matrices import products  # noqa: F401 - defines ops that are extended
from jitflow.ops.neural import convolution  # noqa: F401 - likewise
from jitflow.ops.static import Static

PREFIX = "_Epilogue"
EXTENDED_OPS = ("MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative")


@dataclass(eq=False)
class _EpilogueDef(OpDef):
    """Has the inputs and attrs of the op that it extends, and then the epilogue's operands."""

    plain: OpDef = field(kw_only=True)

    @cached_property
    def attr_kinds(self) -> dict[str, str]:
        return self.plain.attr_kinds | self.signature.attr_kinds() | {"epilogue": "Epilogue"}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.plain.defaults

    def complete_attrs(self, attrs: Attrs) -> dict[str, Any]:
        complete = super().complete_attrs(attrs)
        epilogue = complete["epilogue"]
        if (complete["T"], *complete["Toperands"]) != (epilogue.dtype, *(x.dtype for x in epilogue.operands)):
            raise InvalidArgumentError("its inputs do not fit its epilogue")
        return complete

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        product = self.plain.bind(attrs)
        return lambda inputs: _apply(attrs["epilogue"], product(inputs[:2]), inputs[2:])

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return self.plain.infer(inputs[:2], attrs)


def epilogue_of(attrs: Attrs) -> Any:
    """Return a node's epilogue, or None. A GraphDef may give any node an attr of that name, but none of that class."""
    return attrs["epilogue"] if type(attrs.get("epilogue")).__name__ == "Epilogue" else None


def _apply(epilogue: Any, sums: Array, operands: Sequence[Array]) -> Array:
    rows, columns = math.prod(sums.shape[:-1]), sums.shape[-1]
    shapes = epilogue.operand_shapes(rows, columns)
    if [x.size for x in operands] != list(map(math.prod, shapes)):
        raise InvalidArgumentError(f"the operands of its epilogue do not fit a result of shape {list(sums.shape)}")
    matrices = [x.reshape(shape) for x, shape in zip([sums, *operands], [(rows, columns), *shapes], strict=True)]
    return epilogue.evaluate(matrices).reshape(sums.shape)


for _name in EXTENDED_OPS:
    register(
        _EpilogueDef(
            PREFIX + _name,
            "a: T, b: T, operands: *Toperands -> output: T",
            "T: float",
            _apply,
            plain=DEFINED[_name],
            traits={"compute_bound": True, "reads_packed": DEFINED[_name].reads_packed},
        )
    )
