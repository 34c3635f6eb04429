"""Running sums, products and extremes, held lane by lane."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Lanes, Vectors
from jitflow.codegen.maths.lanes import convert
from jitflow.codegen.maths.loops import Index, Variable, index_of, shuffled
from jitflow.ops.maths.primitives import Scalar, truncate_divide
from jitflow.ops.maths.reductions import value_range

_COMBINE = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
_MOST_SINGLE_PRECISION_TERMS = 128


class Accumulator:
    """`terms` bounds how often `add` runs, where that is known. Integers that `are_averaged` are summed in 64 bits."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        reducer: str,
        dtype: Any,
        lanes: int,
        terms: int | None = None,
        are_averaged: bool = False,
    ) -> None:
        self._dtype = held = np.dtype(dtype)
        if are_averaged and held.kind in "iu":
            held = np.dtype(f"{held.kind}8")
        lowest, highest = value_range(held)
        self._identity = {"Sum": 0, "Prod": 1, "Max": lowest, "Min": highest}[reducer]
        self._combine, self._vectors = _COMBINE[reducer], Vectors(builder, lanes)
        self._empty = self._vectors.constant(self._identity, held)
        self._running = Variable(self._empty)
        # A float32 sum stops growing once it dwarfs its terms, so every so often it is moved into a float64 one.
        self._spills = reducer == "Sum" and held == np.float32 and (not terms or terms > _MOST_SINGLE_PRECISION_TERMS)
        if self._spills:
            self._spilled, self._count = Variable(self._vectors.constant(0, np.float64)), Variable(index_of(builder, 0))

    def add(self, x: Scalar) -> None:
        """Add a vector to the accumulator. `x` may have fewer lanes than the accumulator, or a mask."""
        builder = self._vectors.builder
        if x.vectors.mask is not None:
            x = np.where(Lanes(x.vectors, x.vectors.mask, bool), x, self._identity)  # type: ignore[call-overload]
        x = shuffled(convert(x, self._empty.dtype), range(self._vectors.count), self._identity)
        self._running.set(self._combine(self._running.get(), x))
        if self._spills:
            self._count.set(self._count.get() + 1)
            with builder.if_then((self._count.get() % _MOST_SINGLE_PRECISION_TERMS == 0).value, likely=False):
                self._spilled.set(self._spilled.get() + self._running.get())
                self._running.set(self._empty)

    def result(self, divisor: Index, joins_lanes: bool) -> Scalar:
        """Return each lane's result, or all of them combined into one. `divisor` may be None."""
        x = self._total()
        while joins_lanes and x.vectors.count > 1:
            half = 1 << (x.vectors.count - 1).bit_length() - 1
            x = self._combine(shuffled(x, range(half)), shuffled(x, range(half, 2 * half), self._identity))
        return self._divided(x, divisor)

    def _total(self) -> Scalar:
        if self._spills:
            builder = self._vectors.builder
            with builder.if_then((self._count.get() >= _MOST_SINGLE_PRECISION_TERMS).value):
                self._running.set(convert(self._spilled.get() + self._running.get(), np.float32))
        return self._running.get()

    def _divided(self, x: Scalar, divisor: Index) -> Scalar:
        if divisor is None:
            return x
        spread = x.vectors.splat(convert(index_of(x.vectors.builder, divisor), x.dtype).value, x.dtype)
        return x / spread if x.dtype.kind == "f" else convert(truncate_divide(x, spread), self._dtype)
