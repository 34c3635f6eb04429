"""Emits the epilogue of a GEMM or a convolution: on sums in registers, or as a pass over a few rows of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from jitflow.codegen.dense.jobs import Strip
from jitflow.codegen.dense.reading import Job
from jitflow.codegen.maths import Lanes, Vectors
from jitflow.codegen.maths.loops import Elements, Index, counted, run_steps
from jitflow.ir.gemm import Epilogue


class EpilogueEmitter:
    """Applies an epilogue to vectors of a result that has `columns` columns. `addresses` are those of its operands."""

    def __init__(
        self, builder: ir.IRBuilder, epilogue: Epilogue, addresses: Sequence[ir.Value], columns: Index
    ) -> None:
        self._epilogue, self._columns = epilogue, columns
        self._sources = [Elements.at(builder, at, x.dtype) for at, x in zip(addresses, epilogue.operands, strict=True)]

    @staticmethod
    def of_job(job: Job, epilogue: Epilogue, row_bytes: Index) -> EpilogueEmitter:
        """Return the emitter for a job whose field `operands` leads to the address of each operand's elements."""
        addresses = [job.word(job.operands, index).value for index in range(len(epilogue.operands))]
        return EpilogueEmitter(job.builder, epilogue, addresses, job.elements(row_bytes))

    def along(self, vectors: Vectors, column: Index) -> Any:
        """Load what all rows share from this column on, and return `apply(sums, row)`."""
        operands = self._epilogue.operands

        def load(index: int, row: Index) -> Lanes:
            source = self._sources[index]
            if operands[index].by_column:
                return source.load(vectors, row * self._columns + column)
            return vectors.load_splat(source.after(row).pointer, source.dtype)

        shared = {index: load(index, 0) for index, operand in enumerate(operands) if not operand.by_row}

        def apply(sums: Lanes, row: Index) -> Lanes:
            values = [sums, *(shared[index] if index in shared else load(index, row) for index in range(len(operands)))]
            return run_steps(vectors, self._epilogue.steps, lambda read: values[read.input])[-1]

        return apply


def epilogue_pass(epilogue: Epilogue) -> ir.Module:
    """Return `entry(strip, first, end, sums, sums_stride)`, which fills the strip's `c`. The sums may be `c`."""
    strip = Job.begin(Strip, epilogue.dtype, 5)
    _, first, end, sums, sums_stride = strip.arguments
    c, c_stride, rows, first_row, first_column = strip.at(strip.c), strip.c_stride, strip.rows, strip.row, strip.column
    emitter = EpilogueEmitter.of_job(strip, epilogue, c_stride)
    for vectors, offset in strip.spans(first, end, (2, 1)):
        apply = emitter.along(vectors, first_column + strip.elements(offset))
        with counted(strip.builder, 0, rows) as row:
            result = apply(strip.at(sums).skip(row * sums_stride + offset).load(vectors), first_row + row)
            vectors.store(result, c.skip(row * c_stride + offset).pointer)
    return strip.finish()
