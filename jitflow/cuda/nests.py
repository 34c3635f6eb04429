"""Renders the IR's loop nests as the source of a CUDA kernel, and launches it.

Sizes, strides and offsets become parameters, so one kernel serves every nest of the same form.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from jitflow.cuda.expressions import KernelWriter, Symbol
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.kernel import BLOCK_THREADS, MOST_BLOCKS, Kernel
from jitflow.cuda.memory import Operand, Tensor
from jitflow.ir.expressions import Read, Reduce
from jitflow.ir.nests import Nest, Write, dense_strides
from jitflow.ir.schedule import row_passes
from jitflow.ops.maths.primitives import convert
from jitflow.ops.maths.reductions import value_range

_COMBINE: dict[str, Any] = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
_ELEMENTS_PER_LANE = 4
_MANY_ROWS = 1 << 16
_MOST_LANES_ACROSS = 8  # of a block whose neighbouring threads take neighbouring rows


def launch_nests(gpu: Gpu, nests: Sequence[Nest], inputs: Sequence[Operand], outputs: Sequence[Tensor]) -> None:
    """Queue one kernel for independent nests whose sizes are ints. Inputs that no step reads are left out."""
    if nests := tuple(nest for nest in nests if _size(nest, _kept(nest))):
        read = sorted({step.input for nest in nests for step in nest.steps if isinstance(step, Read)})
        types = tuple((index, inputs[index].dtype) for index in read)
        kernel, blocks, sizes = _rendered(nests, types, len(outputs))
        tensors = [*outputs, *(gpu.resident(inputs[index]) for index in read)]
        gpu.launch_grid(kernel, blocks, BLOCK_THREADS, *tensors, *sizes)


@lru_cache(maxsize=4096)
def _rendered(nests: Sequence[Nest], types: Sequence[tuple[int, Any]], outputs: int) -> tuple[Kernel, int, list[int]]:
    writer = KernelWriter([*(f"out{index}" for index in range(outputs)), *(f"in{index}" for index, _ in types)])
    blocks = max(_NestWriter(writer, nest, dict(types)).write() for nest in nests)
    return writer.kernel(), min(blocks, MOST_BLOCKS), writer.sizes


def _kept(nest: Nest) -> list[int]:
    return [axis for axis in range(len(nest.dims)) if axis not in nest.reduced]


def _size(nest: Nest, axes: Sequence[int]) -> Any:
    return math.prod(nest.dims[axis] for axis in axes)


class _NestWriter:
    """A nest without reductions has a thread for each index. Otherwise several *lanes* of a block share each row."""

    def __init__(self, writer: KernelWriter, nest: Nest, types: dict[int, Any]) -> None:
        self._writer, self._nest, self._types = writer, nest, types
        self._values: dict[int, Symbol] = {}
        self._sizes: dict[tuple[int, Any], str] = {}

    def write(self) -> int:
        """Write the nest, and return how many blocks it can use."""
        writer, nest, kept = self._writer, self._nest, _kept(self._nest)
        if nest.reduced:
            return self._write_rows()
        writer.add("index = cuda.grid(1)")
        with writer.block(f"while index < {writer.size(_size(nest, kept))}"):
            self._split("index", kept)
            self._finish(nest.writes)
            writer.add("index += cuda.gridsize(1)")
        return -(-_size(nest, kept) // BLOCK_THREADS)

    def _write_rows(self) -> int:
        writer, nest = self._writer, self._nest
        rows, length = _size(nest, _kept(nest)), _size(nest, nest.reduced)
        lanes = min(1 << (length // _ELEMENTS_PER_LANE).bit_length(), BLOCK_THREADS)
        is_across = len(nest.dims) - 1 not in nest.reduced  # so that neighbouring threads read neighbouring elements
        if is_across:
            lanes = (
                min(lanes, max(_MOST_LANES_ACROSS, BLOCK_THREADS >> (rows - 1).bit_length()))
                if rows < _MANY_ROWS
                else 1
            )
        count, at_once = writer.size(rows), writer.size(BLOCK_THREADS // lanes)
        writer.add(f"thread, lanes, length = as_int64(cuda.threadIdx.x), {writer.size(lanes)}, {writer.size(length)}")
        if is_across:
            writer.add(f"lane, slot, apart = quotient(thread, {at_once}), thread & ({at_once} - 1), {at_once}")
        else:
            writer.add("lane, slot, apart = thread & (lanes - 1), quotient(thread, lanes), 1")
        writer.add(f"first = cuda.blockIdx.x * {at_once}")
        with writer.block(f"while first < {count}"):
            # A thread past the last row has no elements, but must still reach every barrier.
            writer.add(f"row, start = min(first + slot, {count} - 1), lane if first + slot < {count} else length + 1")
            self._split("row", _kept(nest))
            for each in row_passes(nest):
                self._compute(nest.needed_for(each.invariants))
                totals = {number: self._begin(step) for number, step in each.reductions.items()}
                writer.add("place = start")
                with writer.block("while place < length"):
                    self._split("place", nest.reduced)
                    for number, write in each.reloads.items():
                        self._values[number] = writer.assigned(self._element(write), self._values[number].dtype)
                    self._compute([n for n in each.steps if n not in each.reloads and n not in each.invariants])
                    self._store(each.writes)
                    for number, step in each.reductions.items():
                        total, term = totals[number], convert(self._values[step.operand], totals[number].dtype)
                        writer.add(f"{total.name} = {_COMBINE[step.reducer](total, term).name}")
                    writer.add("place += lanes")
                self._values |= {number: self._joined(step, totals[number]) for number, step in each.reductions.items()}
            with writer.block("if start == 0"):
                self._finish([write for write in nest.writes if not nest.varies_in_row(write)])
            writer.add(f"first += cuda.gridDim.x * {at_once}")
        return -(-rows // (BLOCK_THREADS // lanes))

    def _begin(self, step: Reduce) -> Symbol:
        dtype = step.dtype.dtype
        dtype = np.dtype(f"{dtype.kind}8") if step.divisor != 1 and dtype.kind in "iu" else dtype
        lowest, highest = value_range(dtype)
        start = self._writer.literal({"Sum": 0, "Prod": 1, "Max": lowest, "Min": highest}[step.reducer], dtype)
        return self._writer.assigned(start.name, dtype)

    def _joined(self, step: Reduce, total: Symbol) -> Symbol:
        """Combine the lanes' totals in pairs, and give each lane the result."""
        writer, shared = self._writer, self._writer.shared_array(total.dtype)
        writer.add(f"{shared}[thread] = {total.name}", "cuda.syncthreads()", "width = lanes >> 1")
        with writer.block("while width > 0"):
            with writer.block("if lane < width"):
                pair = [writer.assigned(f"{shared}[thread{way}]", total.dtype) for way in ("", " + width * apart")]
                writer.add(f"{shared}[thread] = {_COMBINE[step.reducer](*pair).name}")
            writer.add("cuda.syncthreads()", "width >>= 1")
        total = writer.assigned(f"{shared}[thread - lane * apart]", total.dtype)
        writer.add("cuda.syncthreads()")
        if step.divisor == 1:
            return total
        divisor = writer.assigned(writer.size(step.divisor), total.dtype)
        if total.dtype.kind == "f":
            return total / divisor
        magnitude = writer.assigned(
            f"quotient(abs({total.name}), max({divisor.name}, as_{total.dtype}(1)))", total.dtype
        )
        return convert(np.where(total < 0, 0 - magnitude, cast(Any, magnitude)), step.dtype.dtype)

    def _split(self, name: str, axes: Sequence[int]) -> None:
        """Set the index along each of these axes, from a number that counts through them in C order."""
        for axis in axes[:0:-1]:
            size = self._writer.size(self._nest.dims[axis])
            self._writer.add(f"i{axis}, rest = {name} - quotient({name}, {size}) * {size}, quotient({name}, {size})")
            name = "rest"
        self._writer.add(*(f"i{axis} = {name}" for axis in axes[:1]))

    def _element(self, access: Read | Write) -> str:
        terms = [self._writer.size(access.offset)] if access.offset else []
        if not self._nest.reduced and access.strides == dense_strides(self._nest.dims):
            terms.append("index")
        else:
            for axis, stride in enumerate(access.strides):
                if stride not in (0, 1) and (axis, stride) not in self._sizes:
                    self._sizes[axis, stride] = self._writer.size(stride)
                terms += [f"i{axis}" if stride == 1 else f"i{axis} * {self._sizes[axis, stride]}"] if stride else []
        buffer = f"in{access.input}" if isinstance(access, Read) else f"out{access.output}"
        return f"{buffer}[{' + '.join(terms) or 0}]"

    def _compute(self, numbers: Sequence[int]) -> None:
        def read(step: Read) -> Symbol:
            return self._writer.assigned(self._element(step), self._types[step.input])

        for number in numbers:
            if not isinstance(step := self._nest.steps[number], Reduce):
                self._values[number] = self._writer.run_step(step, self._values, read)

    def _store(self, writes: Sequence[Write]) -> None:
        self._writer.add(*(f"{self._element(write)} = {self._values[write.step].name}" for write in writes))

    def _finish(self, writes: Sequence[Write]) -> None:
        self._compute(self._nest.needed_for(write.step for write in writes))
        self._store(writes)
        self._writer.add(*["pass"] * (not writes))
