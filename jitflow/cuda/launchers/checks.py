"""Assertions within a CUDA graph. One that fails sets the queue's fault flag, and is then reported from the host."""

from __future__ import annotations

from typing import Any

from jitflow.cuda.expressions import KernelWriter
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Tensor
from jitflow.errors import InvalidArgumentError


@launcher("Assert", indices=slice(None))
def check(call: Call, condition: Any, *data: Any) -> list[Tensor]:
    if not any(isinstance(x, Tensor) for x in (condition, *data)):
        return call.on_host([condition, *data])
    if condition.shape not in ((), (1,)):
        raise InvalidArgumentError("the condition must be a scalar")
    if isinstance(condition, Tensor) or not condition.all():
        buffers = {"fault": call.gpu.fault_flag(), "condition": call.gpu.resident(condition)}
        writer = KernelWriter({name: x.dtype for name, x in buffers.items()})
        writer.add("if not condition[0]: fault[0] = True")
        call.gpu.launch(writer.kernel(), 1, list(buffers.values()), writer.sizes)
    return []
