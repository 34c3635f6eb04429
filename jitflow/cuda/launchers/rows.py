"""A builder of the nests with reductions that stand for single ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow.cuda.launchers.table import Call
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.nests import launch_nests
from jitflow.cuda.strides import Window
from jitflow.dtypes import DType
from jitflow.ir.expressions import Apply, Reduce
from jitflow.ir.nests import NestBuilder, Write, dense_strides
from jitflow.ops.maths.layout import Dims


class Rows(NestBuilder):
    """`dtype` is that of the node's result, unless it is set."""

    dims: tuple[int, ...]  # a launch has no symbolic sizes

    def __init__(self, call: Call, dims: Dims, reduced: Sequence[int]) -> None:
        super().__init__(dims, tuple(reduced))
        self.dtype = call.dtype
        self._gpu, self._inputs = call.gpu, list[Operand]()

    def read(self, x: Operand, window: Window | None = None) -> int:
        """Add the step that reads a window of `x`, by default all of it, broadcast to the nest's shape."""
        self._inputs.append(x)
        return self.add((window or Window.whole(x.shape)).broadcast(self.dims).read(len(self._inputs) - 1))

    def call(self, function: Any, *operands: int) -> int:
        """Add a step that applies a module-level function of scalars."""
        return self.add(Apply(function, (), operands))

    def reduce(self, reducer: str, operand: int, dtype: DType | None = None, divisor: int = 1) -> int:
        return self.add(Reduce(reducer, operand, dtype or self.dtype, divisor))

    def launch(self, shapes: Sequence[Dims], of_rows: Sequence[int], of_elements: Sequence[int] = ()) -> list[Tensor]:
        """Return the results: first those with a step's value for each row, and then for each element."""
        kept = dense_strides(tuple(1 if axis in self.reduced else size for axis, size in enumerate(self.dims)))
        by_row = tuple(0 if axis in self.reduced else stride for axis, stride in enumerate(kept))
        for number, step in enumerate([*of_rows, *of_elements]):
            self.writes.append(Write(step, number, 0, by_row if number < len(of_rows) else dense_strides(self.dims)))
        results = [self._gpu.empty(shape, self.dtype.dtype) for shape in shapes]
        launch_nests(self._gpu, [self.finish()], self._inputs, results)
        return results

    def launch_dot(self, shape: Dims, x: int, y: int) -> list[Tensor]:
        return self.launch([shape], [self.reduce("Sum", self.apply("Mul", self.dtype, x, y))])
