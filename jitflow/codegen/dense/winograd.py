"""The three transforms of Winograd's F(2x2, 3x3). Each gives `M @ square @ M.T` for every channel."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from jitflow.codegen.dense.jobs import Patch
from jitflow.codegen.dense.registers import Registers, Values
from jitflow.codegen.memory import I64, word_pointer

_MATRICES = {
    "image": ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
    "filter": ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)),
    "result": ((1, 1, 1, 0), (0, 1, -1, -1)),
}


def transform(itemsize: int, kind: str) -> ir.Module:
    """`entry(patch)`. That of the result adds the bias and clamps, and returns 1 if it met an infinity or a NaN."""
    r, matrix = Registers(itemsize), _MATRICES[kind]
    builder, width, side = r.builder, r.field(Patch, "width"), len(matrix[0])

    def pixel(field: str, index: int, offset: ir.Value) -> ir.Value:
        return r.at(r.pointer(builder.load(word_pointer(builder, r.field(Patch, field), index))), offset)

    def channels(offset: ir.Value, poison: ir.Value, mask: ir.Value | None = None) -> Values:
        square = [r.load(pixel("sources", index, offset), mask) for index in range(side * side)]
        columns = [[_combined(r, factors, square[column::side]) for factors in matrix] for column in range(side)]
        results = [_combined(r, factors, row) for row in zip(*columns, strict=True) for factors in matrix]
        if kind == "result":
            (bias,) = r.loaded_or_zeros(r.field(Patch, "start"), 1, lambda start: [r.load(r.at(start, offset), mask)])
            poison = r.multiply_add(_combined(r, [1] * len(results), results), r.zero, poison)
            low, high = r.field(Patch, "low"), r.field(Patch, "high")
            results = [r.clamp(builder.fadd(result, bias), low, high) for result in results]
        for index, result in enumerate(results):
            r.store(result, pixel("targets", index, offset), mask)
        return [poison]

    whole = builder.and_(width, I64(-r.bytes))
    carried = r.loop(0, whole, r.bytes, channels, [r.zero])
    rest = r.mask(builder.sub(width, whole))
    (poison,) = r.loop(whole, width, r.bytes, lambda offset, poison: channels(offset, poison, rest), carried)
    lanes = builder.bitcast(builder.fcmp_unordered("uno", poison, poison), ir.IntType(r.lanes))
    builder.ret(builder.zext(builder.icmp_unsigned("!=", lanes, lanes.type(0)), I64))
    return builder.module


def _combined(r: Registers, factors: Sequence[float], vectors: Sequence[ir.Value]) -> ir.Value:
    """LLVM turns the multiplications by 1 and -1 into plain sums and differences."""
    terms = [r.builder.fmul(x, r.constant(float(factor))) for factor, x in zip(factors, vectors, strict=True) if factor]
    total = terms[0]
    for term in terms[1:]:
        total = r.builder.fadd(total, term)
    return total
