"""Renders the IR's loop nests as the source of a CUDA kernel, and launches it.

Sizes, strides and offsets become parameters, so one kernel serves every nest of the same form.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.expressions import KernelWriter, Symbol
from jitflow.cuda.kernel import BLOCK_THREADS, VECTOR_LANES, Kernel
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.queues import Queue
from jitflow.ir.expressions import Read, Reduce
from jitflow.ir.nests import Nest, Write, dense_strides
from jitflow.ir.schedule import row_passes
from jitflow.ops.maths.primitives import convert
from jitflow.ops.maths.reductions import value_range

_COMBINE: dict[str, Any] = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
_ELEMENTS_PER_LANE = 4
_LEAST_TO_VECTORISE, _MOST_STEPS_TO_VECTORISE = 1 << 15, 100
_MANY_ROWS = 1 << 16
_MOST_LANES_ACROSS = 8  # of a block whose neighbouring threads take neighbouring rows


def launch_nests(gpu: Queue, nests: Sequence[Nest], inputs: Sequence[Operand], outputs: Sequence[Tensor]) -> None:
    """Queue one kernel for independent nests whose sizes are ints. Inputs that no step reads are left out."""
    if not (nests := tuple(nest for nest in nests if _size(nest, _kept(nest)))):
        return
    numbers = sorted({step.input for nest in nests for step in nest.steps if isinstance(step, Read)})
    read = {number: gpu.resident(inputs[number]) for number in numbers}
    if gpu.nests is not None:
        gpu.nests += [(nest, read, outputs) for nest in nests]
        return
    buffers = {f"out{number}": x for number, x in enumerate(outputs)} | {f"in{k}": x for k, x in read.items()}
    is_aligned = not any(x.address % (4 * VECTOR_LANES) for x in buffers.values())
    kernel, blocks, sizes = _rendered(nests, tuple((name, x.dtype) for name, x in buffers.items()), is_aligned)
    gpu.launch(kernel, blocks, list(buffers.values()), sizes)


@lru_cache(maxsize=4096)
def _rendered(
    nests: Sequence[Nest], buffers: Sequence[tuple[str, Any]], is_aligned: bool
) -> tuple[Kernel, int, list[int]]:
    writer, types = KernelWriter(dict(buffers)), dict(buffers)
    vectorised = [_vectorised(nest, types) if is_aligned and not IS_SIMULATED else None for nest in nests]
    writers = [_NestWriter(writer, x or y, types, bool(x)) for x, y in zip(vectorised, nests, strict=True)]
    blocks = max(each.write() for each in writers)
    return writer.kernel(), blocks, writer.sizes


def _buffer_of(access: Read | Write) -> str:
    return f"in{access.input}" if isinstance(access, Read) else f"out{access.output}"


def _vectorised(nest: Any, types: dict[str, Any]) -> Nest | None:
    """Return the nest with a vector at each index of its last axis, if it is large and all its accesses allow that."""
    last = len(nest.dims) - 1
    is_large = math.prod(nest.dims) >= _LEAST_TO_VECTORISE and len(nest.steps) <= _MOST_STEPS_TO_VECTORISE
    if not is_large or nest.dims[last] % VECTOR_LANES or (nest.reduced and last not in nest.reduced):
        return None
    accesses: list[Any] = [x for x in nest.steps + nest.writes if isinstance(x, Read | Write)]
    for access in accesses:
        is_aligned = not any(each % VECTOR_LANES for each in (access.offset, *access.strides[:-1]))
        is_vector = access.strides[-1] == 1 and is_aligned and types[_buffer_of(access)].itemsize == 4
        if not is_vector and (access.strides[-1] or (isinstance(access, Write) and not nest.reduced)):
            return None

    def widened(x: Any) -> Any:
        is_access = isinstance(x, Read | Write)
        return x._replace(strides=(*x.strides[:-1], x.strides[-1] * VECTOR_LANES)) if is_access else x

    dims = (*nest.dims[:-1], nest.dims[-1] // VECTOR_LANES)
    return Nest(dims, tuple(map(widened, nest.steps)), tuple(map(widened, nest.writes)), nest.reduced)


def _kept(nest: Nest) -> list[int]:
    return [axis for axis in range(len(nest.dims)) if axis not in nest.reduced]


def _size(nest: Nest, axes: Sequence[int]) -> Any:
    return math.prod(nest.dims[axis] for axis in axes)


class _NestWriter:
    """A nest without reductions has a thread for each index. Otherwise several *lanes* of a block share each row."""

    def __init__(self, writer: KernelWriter, nest: Nest, types: dict[str, Any], has_vectors: bool) -> None:
        self._writer, self._nest, self._types = writer, nest, types
        # The steps' values at each element of a vector. NVIDIA's compiler merges those that are the same.
        self._values: list[dict[int, Symbol]] = [{} for _ in range(VECTOR_LANES if has_vectors else 1)]
        self._sizes: dict[tuple[int, Any], str] = {}

    def write(self) -> int:
        """Write the nest, and return how many blocks it can use."""
        writer, nest, kept = self._writer, self._nest, _kept(self._nest)
        if nest.reduced:
            return self._write_rows()
        with writer.grid_loop(_size(nest, kept)):
            self._split("index", kept)
            self._finish(nest.writes)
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
            for each in row_passes(nest, has_scratch=False):
                self._compute(nest.needed_for(each.invariants))
                totals = {number: self._begin(step) for number, step in each.reductions.items()}
                writer.add("place = start")
                with writer.block("while place < length"):
                    self._split("place", nest.reduced)
                    for number, write in each.reloads.items():
                        self._load(number, write)
                    self._compute([n for n in each.steps if n not in each.reloads and n not in each.invariants])
                    self._store(each.writes)
                    for values, (number, step) in itertools.product(self._values, each.reductions.items()):
                        total, term = totals[number], convert(values[step.operand], totals[number].dtype)
                        writer.add(f"{total.name} = {_COMBINE[step.reducer](total, term).name}")
                    writer.add("place += lanes")
                joined = {number: self._joined(step, totals[number]) for number, step in each.reductions.items()}
                for values in self._values:
                    values |= joined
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

    def _place(self, access: Read | Write) -> str:
        terms, width = [self._writer.size(access.offset)] if access.offset else [], len(self._values)
        if not self._nest.reduced and access.strides == tuple(width * x for x in dense_strides(self._nest.dims)):
            return " + ".join([*terms, f"index * {width}"])
        for axis, stride in enumerate(access.strides):
            if stride not in (0, 1, width) and (axis, stride) not in self._sizes:
                self._sizes[axis, stride] = self._writer.size(stride)
            terms += [f"i{axis} * {self._sizes.get((axis, stride), stride)}"] if stride else []
        return " + ".join(terms) or "0"

    def _is_vector(self, access: Read | Write) -> bool:
        return len(self._values) > 1 and bool(access.strides[-1])

    def _load(self, number: int, access: Read | Write) -> None:
        writer, buffer, place = self._writer, _buffer_of(access), self._place(access)
        if self._is_vector(access):
            writer.add(f"{(vector := f'v{len(writer.lines)}')} = load_vector({buffer}, {place})")
            loaded = [writer.assigned(f"{vector}[{lane}]", self._types[buffer]) for lane in range(VECTOR_LANES)]
        else:
            loaded = [writer.load(buffer, place)] * len(self._values)
        for values, symbol in zip(self._values, loaded, strict=True):
            values[number] = symbol

    def _compute(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if isinstance(step := self._nest.steps[number], Read):
                self._load(number, step)
            elif not isinstance(step, Reduce):
                for values in self._values:
                    values[number] = self._writer.run_step(step, values)

    def _store(self, writes: Sequence[Write]) -> None:
        for write in writes:
            buffer, place = _buffer_of(write), self._place(write)
            if self._is_vector(write):
                names = ", ".join(values[write.step].name for values in self._values)
                self._writer.add(f"store_vector({buffer}, {place}, ({names}))")
            else:
                self._writer.store(buffer, place, self._values[0][write.step])

    def _finish(self, writes: Sequence[Write]) -> None:
        self._compute(self._nest.needed_for(write.step for write in writes))
        self._store(writes)
        self._writer.add(*["pass"] * (not writes))
