"""How the micro-kernels read their jobs, and cover a row whose width is known only at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.jobs import PANEL_BYTES
from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements, Index, Variable, counted, index_of, register_lanes
from jitflow.codegen.memory import I64, begin_entry, load_field
from jitflow.dtypes import DType
from jitflow.native.language import Struct


class Job:
    """A struct as emitted code sees it: `job.width` loads that field. Its addresses lead to elements of `dtype`."""

    def __init__(self, builder: ir.IRBuilder, struct: type[Struct], address: ir.Value, dtype: DType) -> None:
        self.builder, self.dtype, self._struct, self._address = builder, dtype, struct, address
        self.vectors = Vectors(builder, register_lanes(dtype))
        self.vector_bytes = self.vectors.count * dtype.itemsize

    @staticmethod
    def begin(struct: type[Struct], dtype: DType, arity: int = 1) -> Job:
        """Start a unit's entry, whose first argument is the job."""
        builder = begin_entry(arity)
        return Job(builder, struct, builder.function.args[0], dtype)

    def finish(self) -> ir.Module:
        self.builder.ret(I64(0))
        return self.builder.module

    def __getattr__(self, name: str) -> Any:
        return index_of(self.builder, load_field(self.builder, self._struct, self._address, name))

    @property
    def arguments(self) -> list[Index]:
        return [index_of(self.builder, word) for word in self.builder.function.args]

    def at(self, address: Index, dtype: Any = None) -> Elements:
        return Elements.at(self.builder, address.value, dtype or self.dtype)

    def word(self, address: Index, index: Index) -> Index:
        return self.at(address, np.int64).item(index)

    def spans(self, start: Index, end: Index, registers: Sequence[int] = (1,)) -> Iterator[tuple[Vectors, Index]]:
        """Cover a range of bytes with so many registers at a time, and the rest under a mask.

        The caller's loop body is emitted once for each of those, and is given the offset in bytes.
        """
        for count in registers:
            whole = start + ((end - start) & -count * self.vector_bytes)
            with counted(self.builder, start, whole, count * self.vector_bytes) as offset:
                yield Vectors(self.builder, count * self.vectors.count), offset
            start = whole
        with self.builder.if_then((start < end).value):
            yield self.vectors.first(self.elements(end - start)), start

    def elements(self, byte_count: Index) -> Index:
        return byte_count >> self.dtype.itemsize.bit_length() - 1


def cases(builder: ir.IRBuilder, selector: Index, values: Sequence[int]) -> Iterator[int]:
    """Emit the caller's loop body for each value, to run when `selector` has that value."""
    after = builder.append_basic_block()
    switch = builder.switch(selector.value, after)
    for value in values:
        switch.add_case(I64(value), block := builder.append_basic_block())
        builder.position_at_end(block)
        yield value
        builder.branch(after)
    builder.position_at_end(after)


def place_in_panels(offset: Index, panel_stride: Index) -> Index:
    """Return how far the column at this offset in a row lies from the start of a matrix of panels."""
    return (offset >> PANEL_BYTES.bit_length() - 1) * panel_stride + (offset & PANEL_BYTES - 1)


class Prefetcher:
    """Walks through the memory that a strip is to prefetch."""

    def __init__(self, strip: Job, start: Index = 0) -> None:
        self._vectors, self._ahead, self._step = strip.vectors, strip.ahead, strip.ahead_stride
        # Hidden behind a shift, the count cannot make LLVM give each row of the tile a pointer of its own to advance.
        self._twice_fetched = Variable(index_of(strip.builder, 2 * start))

    def step(self, panels: Sequence[Elements]) -> None:
        for panel in panels:
            self._vectors.prefetch(panel.skip(self._ahead).skip(self._twice_fetched.get() >> 1).pointer)
        self._twice_fetched.set(self._twice_fetched.get() + 2 * self._step)
