"""The inner loops of depthwise convolution and pooling, which treat each channel on its own."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.epilogue import finished
from jitflow.codegen.dense.jobs import PixelRun
from jitflow.codegen.dense.registers import Registers, Values
from jitflow.codegen.memory import I64

_VECTORS_AT_ONCE = (8, 4, 1)


def pixel_run(itemsize: int, kind: str, operators: str) -> ir.Module:
    """`entry(run)`. `kind` is "weighted", "centred" (and then weighted), "maximum" or "average"."""
    r = Registers(itemsize)
    builder, width = r.builder, r.field(PixelRun, "width")

    def pixel(index: ir.Value) -> None:
        source = r.at(r.pointer(r.field(PixelRun, "source")), index, r.field(PixelRun, "source_step"))
        target = r.at(r.pointer(r.field(PixelRun, "target")), index, width)

        def channels(start: ir.Value, end: ir.Value, masks: list[ir.Value | None]) -> None:
            r.loop(
                start,
                end,
                len(masks) * r.bytes,
                lambda offset: _channels(r, kind, operators, source, target, offset, masks),
            )

        done = I64(0)
        for vectors in _VECTORS_AT_ONCE:
            start, done = done, builder.and_(width, I64(-vectors * r.bytes))
            channels(start, done, [None] * vectors)
        channels(done, width, [r.mask(builder.sub(width, done))])

    r.loop(0, r.field(PixelRun, "pixels"), 1, pixel)
    return r.finish()


def _channels(
    r: Registers,
    kind: str,
    operators: str,
    source: ir.Value,
    target: ir.Value,
    offset: ir.Value,
    masks: list[ir.Value | None],
) -> None:
    """One pixel's channels from byte `offset` on, one vector for each mask."""
    builder = r.builder
    tap_rows, tap_columns = r.field(PixelRun, "tap_rows"), r.field(PixelRun, "tap_columns")
    weighted = kind in ("weighted", "centred")

    def load(pointer: ir.Value) -> Values:
        return [r.load(r.at(r.at(pointer, offset), index * r.bytes), mask) for index, mask in enumerate(masks)]

    def tap_row(row: ir.Value, *totals: ir.Value) -> Values:
        pixels = r.at(source, row, r.field(PixelRun, "tap_row_step"))
        weights = r.at(r.pointer(r.field(PixelRun, "weights")), row, r.field(PixelRun, "weights_row_step"))

        def tap(column: ir.Value, *totals: ir.Value) -> Values:
            values = load(r.at(pixels, column, r.field(PixelRun, "tap_column_step")))
            if kind == "centred":
                values = list(map(builder.fsub, values, load(r.pointer(r.field(PixelRun, "centre")))))
            if weighted:
                return list(
                    map(r.multiply_add, values, load(r.at(weights, column, r.field(PixelRun, "width"))), totals)
                )
            return list(map(r.larger if kind == "maximum" else builder.fadd, values, totals))

        return r.loop(0, tap_columns, 1, tap, totals)

    first = r.constant(float(np.finfo(f"f{r.itemsize}").min)) if kind == "maximum" else r.zero
    totals = r.loop(0, tap_rows, 1, tap_row, [first] * len(masks))
    if weighted:
        totals = finished(r, PixelRun, operators, totals, load)
    elif kind == "average":
        count = r.splat(builder.sitofp(builder.mul(tap_rows, tap_columns), r.element))
        totals = [builder.fdiv(total, count) for total in totals]
    for index, (total, mask) in enumerate(zip(totals, masks, strict=True)):
        r.store(total, r.at(r.at(target, offset), index * r.bytes), mask)
