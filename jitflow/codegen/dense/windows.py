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

_PIXELS_AT_ONCE = 4  # they share each load of a weight, and their sums hide each other's latency


def pixel_run(dtype: DType, kind: str, epilogue: Epilogue | None) -> ir.Module:
    """Return `entry(run)`. `kind` is "weighted", "normalised" (as by batch norm), "maximum" or "average"."""
    run = Job.begin(PixelRun, dtype)
    width, first_row = run.width, run.row
    emitter = epilogue and EpilogueEmitter.of_job(run, epilogue, width)

    def give(pixels: list[Index], registers: tuple[int, ...]) -> None:
        for vectors, offset in run.spans(0, width, registers):
            totals = _reduce_windows(run, kind, vectors, pixels, offset)
            apply = emitter.along(vectors, run.elements(offset)) if emitter else None
            for pixel, total in zip(pixels, totals, strict=True):
                result = apply(total, first_row + pixel) if apply else total
                vectors.store(result, run.at(run.target).skip(pixel * width + offset).pointer)

    grouped = run.pixels & -_PIXELS_AT_ONCE if kind == "weighted" else 0
    if kind == "weighted":
        with counted(run.builder, 0, grouped, _PIXELS_AT_ONCE) as pixel:
            give([pixel + k for k in range(_PIXELS_AT_ONCE)], (2, 1))
    with counted(run.builder, grouped, run.pixels) as pixel:
        give([pixel], (4, 1) if epilogue and not epilogue.is_cheap else (8, 4, 1))
    return run.finish()


def _reduce_windows(run: Job, kind: str, vectors: Vectors, pixels: list[Index], offset: Index) -> list[Scalar]:
    """Return these pixels' channels from byte `offset` on."""

    def load(address: Index, skipped: Index = 0) -> Scalar:
        return run.at(address).skip(offset).skip(skipped).load(vectors)

    start = vectors.constant(np.finfo(run.dtype.dtype).min if kind == "maximum" else 0, run.dtype)
    totals, sources = [Variable(start) for _ in pixels], [run.source + pixel * run.source_stride for pixel in pixels]
    with counted(run.builder, 0, run.tap_rows) as row, counted(run.builder, 0, run.tap_columns) as column:
        is_weighted = kind in ("weighted", "normalised")
        weight = load(run.weights, row * run.weights_row_stride + column * run.width) if is_weighted else None
        for source, total in zip(sources, totals, strict=True):
            x = load(source, row * run.tap_row_stride + column * run.tap_column_stride)
            if kind == "maximum":
                total.set(where(x > total.get(), x, total.get()))
            elif kind == "average":
                total.set(x + total.get())
            else:
                total.set(multiply_add(x - load(run.centre) if kind == "normalised" else x, weight, total.get()))
    if kind == "average":
        count = vectors.splat(convert(run.tap_rows * run.tap_columns, run.dtype).value, run.dtype)
        return [total.get() / count for total in totals]
    return [total.get() + load(run.shift) if kind == "normalised" else total.get() for total in totals]
