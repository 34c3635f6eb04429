"""The kernel that reads a flag which Python sets."""

from __future__ import annotations

import numpy as np

from jitflow.kernels.arguments import integer_at
from jitflow.kernels.choice import Choice
from jitflow.kernels.outputs import BOOL
from jitflow.native.calls import Call, finish, input_of
from jitflow.native.language import routine
from jitflow.native.primitives import atomic_load, typed
from jitflow.native.unit import Unit
from jitflow.native.values import Value, new_scalar


@routine
def is_clear(call: int) -> int:
    """Give whether a flag is clear.

    The first input is the address of a word, which the conversion of a function vouches for.
    """
    result = new_scalar(Call(call).context, BOOL, 1)
    if result:
        typed(Value(result).data, np.uint8)[0] = atomic_load(integer_at(input_of(call, 0), 0)) == 0
    return finish(call, result)


def flag_kernel() -> Choice:
    return Choice(Unit(is_clear))
