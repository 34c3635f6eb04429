"""Checks that fail a run. Outside a loop or branch, a check runs only if something waits for it."""

from __future__ import annotations

from typing import Any

from jitflow.build.core import TensorLike, call, composite, convert_alike
from jitflow.build.families import described
from jitflow.build.reductions import reduce_all
from jitflow.build.utilities import Assert, check_numerics
from jitflow.graph.node import Node

__all__ = [
    "Assert", "assert_equal", "assert_greater", "assert_greater_equal", "assert_less", "assert_less_equal",
    "assert_none_equal", "check_numerics",
]  # fmt: skip


def _comparing(op: str, relation: str) -> Any:
    def build(
        x: TensorLike, y: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
    ) -> Node:
        x, y = convert_alike(x, y)
        data = [message or f"x {relation} y does not hold", "x =", x, "y =", y]
        return Assert(reduce_all(call(op, x, y)), data, summarize, name)

    return described(composite(build), f"Assert{op}", f"A node that fails the run unless `x {relation} y` throughout.")


assert_equal, assert_none_equal = _comparing("Equal", "=="), _comparing("NotEqual", "!=")
assert_less, assert_less_equal = _comparing("Less", "<"), _comparing("LessEqual", "<=")
assert_greater, assert_greater_equal = _comparing("Greater", ">"), _comparing("GreaterEqual", ">=")
