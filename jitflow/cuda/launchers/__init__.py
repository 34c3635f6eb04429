"""For each op that runs on a GPU, a function that checks its inputs and queues its kernels."""

from jitflow.cuda.launchers import (
    arrays,
    checks,
    convolution,
    elementwise,
    epilogues,
    indexing,
    pooling,
    products,
    reductions,
    updates,
)
from jitflow.cuda.launchers.table import Call, Launcher, launcher_of

__all__ = ["Call", "Launcher", "launcher_of"]
# Importing these fills the table.
_MODULES = (arrays, checks, convolution, elementwise, epilogues, indexing, pooling, products, reductions, updates)
