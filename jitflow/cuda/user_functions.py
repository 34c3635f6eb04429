"""The functions of `jf.elementwise` as device functions."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba import cuda

from jitflow.cuda.kernel import device_function
from jitflow.cuda.kind import IS_SIMULATED
from jitflow.ops.maths.snapshot import Snapshot, is_users
from jitflow.ops.maths.user_functions import ScalarFunction

_MAY_RAISE = ("RAISE_VARARGS", "BINARY_SUBSCR")  # a kernel could not report it, and checks no index
_ANY_CAPABILITY = (8, 0)  # only whether the function compiles is asked here


@lru_cache(maxsize=256)
def device_form(function: ScalarFunction, types: tuple[np.dtype[Any], ...]) -> Any:
    """None if the function has to run on the host."""
    if function.snapshot is None or _may_raise(function.snapshot):
        return None
    if IS_SIMULATED:
        return function.interpreted
    compiled = function.snapshot.rebuilt(lambda value: device_function(value) if is_users(value) else value)
    # Calling through a wrapper lets Numba fill in the parameters that have defaults.
    signature = (numba.types.Tuple([numba.from_dtype(dtype) for dtype in types]),)
    try:
        cuda.compile_ptx(lambda numbers: np.float64(compiled(*numbers)), signature, device=True, cc=_ANY_CAPABILITY)
    except Exception:  # the host runs it, and reports what is wrong with it
        return None
    return compiled


def _may_raise(snapshot: Snapshot) -> bool:
    codes: list[CodeType] = []

    def collect(value: Any) -> Any:
        if is_users(value):
            codes.append(value.__code__)
        return value

    snapshot.rebuilt(collect)
    while codes:
        code = codes.pop()
        if any(step.opname in _MAY_RAISE or step.argrepr == "[]" for step in dis.get_instructions(code)):
            return True
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return False
