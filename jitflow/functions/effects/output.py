"""`print` and `yield`."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.build.core import apply_op
from jitflow.build.ndarray.values import as_traced
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.host import host_node
from jitflow.functions.effects.order import in_order
from jitflow.functions.state.packing import Packer, Unpack
from jitflow.ops.flow.emit import EMIT


def print_(interpreter: Interpreter, *args: Any, **kwargs: Any) -> None:
    in_order(interpreter, lambda: host_node(interpreter, "print", _print, [args, kwargs]))


def _print(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    print(*args, **kwargs)


class Emitter:
    """Consumes the values of the outermost generator. Each goes to the stream with the number of its `yield`."""

    def __init__(self) -> None:
        self.unpackers: list[Unpack] = []

    def consume(self, interpreter: Interpreter, value: Any) -> bool:
        packer = Packer(interpreter.heap, interpreter.captures)
        self.unpackers.append(packer.pack(value))
        tensors = [*packer.tensors, as_traced(np.int32(len(self.unpackers) - 1)).tensor]
        in_order(interpreter, lambda: apply_op(EMIT, tensors, {"T": tuple(x.dtype for x in tensors)}, "yield"))
        return False
