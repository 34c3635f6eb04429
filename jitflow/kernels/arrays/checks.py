"""Kernels that pass when a check holds. When it fails they decline, and the NumPy kernel words the error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import typed
from jitflow.native.values import Value, retain


@routine
def assert_true(call: int) -> int:
    condition = Value(input_of(call, 0))
    return DONE if condition.rank == 0 and typed(condition.data, np.uint8)[0] else DECLINED


@inlined
def are_finite(items: Any, count: int) -> bool:
    finite = 0
    for index in range(count):
        finite += abs(items[index]) < np.inf
    return finite == count


def check_numerics(element: Any) -> Callable[[int], int]:
    @routine
    def kernel(call: int) -> int:
        x = Value(input_of(call, 0))
        if not claim_work(Call(call).context, x.size // 4):
            return SUSPENDED
        return finish(call, retain(input_of(call, 0))) if are_finite(typed(x.data, element), x.size) else DECLINED

    return kernel
