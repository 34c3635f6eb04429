"""For each op that runs on a GPU and is not elementwise, a function that checks its inputs and queues its kernels."""

from jitflow.cuda.launchers import arrays, convolution, pooling, products, reductions, updates
from jitflow.cuda.launchers.table import LAUNCHERS, Call, Launcher

__all__ = ["LAUNCHERS", "Call", "Launcher", "arrays", "convolution", "pooling", "products", "reductions", "updates"]
