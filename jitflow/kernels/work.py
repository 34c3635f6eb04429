"""Estimating a kernel's work, and cutting it into tasks for the pool."""

from __future__ import annotations

import numpy as np

from jitflow.native.calls import Context
from jitflow.native.language import inlined

BYTES_A_NANOSECOND = 16  # that are copied
_WORK_A_TASK = 5_000  # nanoseconds
_MOST_TASKS = 32


@inlined
def task_count(context: int, nanoseconds: int, most: int) -> int:
    """Return how many tasks to cut some work into, given that it has `most` parts. Below 2, it is done in place."""
    return min(nanoseconds // _WORK_A_TASK, most, _MOST_TASKS) if Context(context).threads > 1 else 1


@inlined
def ceil_div(a: int, b: int) -> int:
    return np.int64(np.uint64(a + b - 1) // np.uint64(b))  # type: ignore[return-value]
