"""The inner loops of depthwise convolution and pooling, which treat each channel on its own."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.epilogue import EpilogueEmitter
from jitflow.codegen.dense.jobs import PixelRun
from jitflow.codegen.dense.reading import Job
from jitflow.codegen.maths.lanes import Vectors, convert, where
from jitflow.codegen.maths.loops import Index, Variable, counted
from jitflow.codegen.maths.polynomials import multiply_add
from jitflow.dtypes import DType
from jitflow.ir.gemm import Epilogue
from jitflow.ops.maths.primitives import Scalar


def pixel_run(dtype: DType, kind: str, epilogue: Epilogue | None) -> ir.Module:
    """Return `entry(run)`. `kind` is "weighted", "normalised" (as by batch norm), "maximum" or "average"."""
    run = Job.begin(PixelRun, dtype)
    width, first_row = run.width, run.row
    emitter = epilogue and EpilogueEmitter.of_job(run, epilogue, width)
    with counted(run.builder, 0, run.pixels) as pixel:
        for vectors, offset in run.spans(0, width, (4, 1) if epilogue and not epilogue.is_cheap else (8, 4, 1)):
            total = _reduce_window(run, kind, vectors, pixel, offset)
            if emitter:
                total = emitter.along(vectors, run.elements(offset))(total, first_row + pixel)
            vectors.store(total, run.at(run.target).skip(pixel * width + offset).pointer)
    return run.finish()


def _reduce_window(run: Job, kind: str, vectors: Vectors, pixel: Index, offset: Index) -> Scalar:
    """Return one pixel's channels from byte `offset` on."""

    def load(address: Index, skipped: Index = 0) -> Scalar:
        return run.at(address).skip(offset).skip(skipped).load(vectors)

    total = Variable(vectors.constant(np.finfo(run.dtype.dtype).min if kind == "maximum" else 0, run.dtype))
    with counted(run.builder, 0, run.tap_rows) as row, counted(run.builder, 0, run.tap_columns) as column:
        x = load(run.source, pixel * run.source_step + row * run.tap_row_step + column * run.tap_column_step)
        if kind == "maximum":
            total.set(where(x > total.get(), x, total.get()))
        elif kind == "average":
            total.set(x + total.get())
        else:
            weight = load(run.weights, row * run.weights_row_step + column * run.width)
            total.set(multiply_add(x - load(run.centre) if kind == "normalised" else x, weight, total.get()))
    if kind == "average":
        return total.get() / vectors.splat(convert(run.tap_rows * run.tap_columns, run.dtype).value, run.dtype)
    return total.get() + load(run.shift) if kind == "normalised" else total.get()
