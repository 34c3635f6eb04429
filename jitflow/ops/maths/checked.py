"""The op with which converted Python raises where Python would: on an overflow, or a division by zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.ops.maths.elementwise import elementwise
from jitflow.ops.maths.primitives import Scalar, fail_if

CHECKED = "_Checked"


def _pass_on(ops: Any, dy: Any, *_: Any, message: str) -> tuple[Any, None]:
    return dy, None


@elementwise(CHECKED, "x: T, has_failed: bool -> y: T", "T: number|bool", gradient=_pass_on, checks_values=True)
def checked(x: Scalar, has_failed: Scalar, *, message: str) -> Scalar:
    """Return `x`, or raise if `has_failed` holds anywhere. Unlike an Assert, it is fused with the ops around it."""
    fail_if(has_failed, message)
    return np.where(has_failed, x, x)  # broadcasts as every elementwise op does
