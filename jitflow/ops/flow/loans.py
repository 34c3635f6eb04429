"""Keeps a dequeued element in checkpoints until the step that it was taken for has begun.

A loop dequeues for several iterations ahead. Such a dequeue gets one more output, the number of a `Loan`, which
`_SettleLoan` ends within the step. Only a pass adds these ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from jitflow.dtypes import Array, DType
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.ops.signature import Signature
from jitflow.ops.state.channel import Loan

LENDS_ATTR = "_lends"  # has the driver give the node's kernel a loan


def _settle(loan: Array) -> None:
    Loan.numbered(int(loan)).end()


SETTLE_LOAN = OpDef("_SettleLoan", "loan: int64 ->", "", _settle, stateful=True)


@cache
def with_loan(op: str) -> OpDef:
    """Return a dequeue op's definition, with the loan as a last output."""
    plain = DEFINED[op]
    dequeue = plain.kernel

    async def kernel(*inputs: Any, component_types: tuple[DType, ...]) -> tuple[Sequence[Any], int]:
        return await dequeue(*inputs, component_types=component_types), id(Loan.current())

    assert isinstance(plain.args, str)
    return replace(plain, args=Signature.parse(f"{plain.args}, loan: int64", plain.types), kernel=kernel)
