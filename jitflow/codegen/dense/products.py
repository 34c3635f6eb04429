"""The micro-kernels of matrix products.

A tile of the result stays in registers while the whole depth is summed. Every element is summed in the same order,
wherever it lies and however the work is divided.
"""

from __future__ import annotations

from functools import partial
from itertools import product

from llvmlite import ir

from jitflow.codegen.dense.epilogue import finished
from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.codegen.dense.registers import Registers, Values
from jitflow.codegen.memory import I64, begin_entry, word_pointer
from jitflow.native.target import host

_LEAST_ROWS_TO_FETCH_AHEAD = 4
_DOTS_AT_ONCE = 8
_TRANSPOSED_BYTES = 32


def tiles(itemsize: int, operators: str) -> ir.Module:
    """`entry(strip)`, for a `b` whose rows are contiguous within each panel."""
    r = Registers(itemsize)
    r.cases(r.field(Strip, "rows"), range(1, STRIP_ROWS + 1), lambda rows: _row_of_tiles(r, rows, operators))
    return r.finish()


def _widest_tile(rows: int) -> int:
    """In vectors. Two multiply-add units need eight independent sums, and the operands need a few registers too."""
    return max(host().vector_registers // 8, {1: 8, 2: 4}.get(rows, 0))


def _row_of_tiles(r: Registers, rows: int, operators: str) -> None:
    builder, width, widest = r.builder, r.field(Strip, "width"), _widest_tile(rows)
    whole = builder.and_(width, I64(-widest * r.bytes))

    tile = partial(_tile, r, rows, operators)

    def whole_tiles(fetches_ahead: int) -> None:
        r.loop(0, whole, widest * r.bytes, lambda offset: tile(offset, [None] * widest, bool(fetches_ahead)))

    if rows < _LEAST_ROWS_TO_FETCH_AHEAD:
        whole_tiles(False)
    else:
        r.cases(r.least(r.field(Strip, "ahead_step"), 1), range(2), whole_tiles)
    rest = builder.sub(width, whole)

    def last_tile(vectors: int) -> None:
        mask = r.mask(builder.sub(rest, I64((vectors - 1) * r.bytes)))
        tile(whole, [None] * (vectors - 1) + [mask])

    r.cases(builder.udiv(builder.add(rest, I64(r.bytes - 1)), I64(r.bytes)), range(1, widest + 1), last_tile)


def _tile(
    r: Registers, rows: int, operators: str, offset: ir.Value, masks: list[ir.Value | None], fetches_ahead: bool = False
) -> None:
    """The columns from byte `offset` on, one vector for each mask."""
    places = list(product(range(rows), range(len(masks))))

    def pointers(first: ir.Value, step: ir.Value | int) -> Values:
        return [r.at(r.at(r.at(first, offset), row, step), vector * r.bytes) for row, vector in places]

    def load(first: ir.Value, step: ir.Value | int = 0) -> Values:
        return list(map(r.load, pointers(first, step), masks * rows))

    start = r.field(Strip, "start")
    sums = r.changed_if(start, [r.zero] * len(places), lambda: load(r.pointer(start), r.field(Strip, "c_step")))
    sums = _summed(r, rows, offset, masks, sums, fetches_ahead)
    results = r.changed_if(
        r.field(Strip, "is_last"),
        sums,
        lambda: finished(r, Strip, operators, sums, load, lambda bias: load(bias, r.field(Strip, "bias_step"))),
    )
    targets = pointers(r.pointer(r.field(Strip, "c")), r.field(Strip, "c_step"))
    for result, target, mask in zip(results, targets, masks * rows, strict=True):
        r.store(result, target, mask)


def _summed(
    r: Registers, rows: int, offset: ir.Value, masks: list[ir.Value | None], sums: Values, fetches_ahead: bool
) -> Values:
    builder = r.builder
    a_step, b_step, panel_step, depth = (r.field(Strip, name) for name in ("a_step", "b_step", "b_panel_step", "depth"))
    a_rows = [_a_row(r, row) for row in range(rows)]
    first = r.at(r.pointer(r.field(Strip, "b")), builder.udiv(offset, I64(PANEL_BYTES)), panel_step)
    first = r.at(first, builder.urem(offset, I64(PANEL_BYTES)))
    panels_and_bytes = [divmod(vector * r.bytes, PANEL_BYTES) for vector in range(len(masks))]

    ahead_step = r.field(Strip, "ahead_step")

    def step(_: ir.Value, a_offset: ir.Value, b_row: ir.Value, ahead: ir.Value, *sums: ir.Value) -> Values:
        for panel in range(panels_and_bytes[-1][0] + 1 if fetches_ahead else 0):
            r.prefetch(r.at(ahead, panel, panel_step))
        pointers = [r.at(r.at(b_row, panel, panel_step), within) for panel, within in panels_and_bytes]
        b_vectors = [r.load(pointer, mask) for pointer, mask in zip(pointers, masks, strict=True)]
        totals, added = iter(sums), []
        for a_row in a_rows:
            a_vector = r.splat(r.load_element(r.at(a_row, a_offset)))
            added += [r.multiply_add(a_vector, b_vector, next(totals)) for b_vector in b_vectors]
        return [builder.add(a_offset, a_step), r.at(b_row, b_step), r.at(ahead, ahead_step), *added]

    def segment(index: ir.Value, *carried: ir.Value) -> Values:
        return r.loop(0, depth, 1, step, [_segment_offset(r, index), *carried])[1:]

    return r.loop(0, r.field(Strip, "segments"), 1, segment, [first, r.at(first, r.field(Strip, "ahead")), *sums])[2:]


def _segment_offset(r: Registers, index: ir.Value) -> ir.Value:
    return r.builder.load(word_pointer(r.builder, r.field(Strip, "segment_offsets"), index))


def _a_row(r: Registers, row: int) -> ir.Value:
    return r.pointer(r.builder.load(word_pointer(r.builder, r.field(Strip, "a_rows"), row)))


def dots(itemsize: int, operators: str) -> ir.Module:
    """`entry(strip)`, for one contiguous row of `a` and a `b` whose columns are contiguous within each segment.

    It takes the whole depth at once.
    """
    r = Registers(itemsize)
    out = Registers(itemsize, r.builder, _DOTS_AT_ONCE)
    builder, width, a = r.builder, r.field(Strip, "width"), _a_row(r, 0)
    b, column_step = r.pointer(r.field(Strip, "b")), r.field(Strip, "b_panel_step")
    length = builder.mul(r.field(Strip, "depth"), I64(itemsize))
    whole = builder.and_(length, I64(-r.bytes))
    rest = r.mask(builder.sub(length, whole))
    last_column = builder.sub(builder.udiv(width, I64(itemsize)), I64(1))

    def group(first: ir.Value) -> None:
        indices = [r.least(builder.add(first, I64(index)), last_column) for index in range(_DOTS_AT_ONCE)]
        columns = [r.at(b, index, column_step) for index in indices]

        def segment(index: ir.Value, *sums: ir.Value) -> Values:
            a_part, shift = r.at(a, index, length), _segment_offset(r, index)

            def step(offset: ir.Value, *sums: ir.Value, mask: ir.Value | None = None) -> Values:
                a_vector, b_offset = r.load(r.at(a_part, offset), mask), builder.add(shift, offset)
                b_vectors = [r.load(r.at(column, b_offset), mask) for column in columns]
                return [r.multiply_add(a_vector, vector, total) for vector, total in zip(b_vectors, sums, strict=True)]

            before_rest = r.loop(0, whole, r.bytes, step, sums)
            return r.loop(whole, length, r.bytes, partial(step, mask=rest), before_rest)

        sums = r.loop(0, r.field(Strip, "segments"), 1, segment, [r.zero] * _DOTS_AT_ONCE)
        offset = builder.mul(first, I64(itemsize))
        mask = out.mask(builder.sub(width, offset))

        def load(row: ir.Value) -> Values:
            return [out.load(r.at(row, offset), mask)]

        start = r.field(Strip, "start")
        (first_part,) = out.changed_if(start, [out.zero], lambda: load(r.pointer(start)))
        (total,) = finished(out, Strip, operators, [builder.fadd(first_part, _lane_sums(r, sums))], load)
        out.store(total, r.at(r.pointer(r.field(Strip, "c")), offset), mask)

    r.loop(0, builder.add(last_column, I64(1)), _DOTS_AT_ONCE, group)
    return r.finish()


def _lane_sums(r: Registers, vectors: Values) -> ir.Value:
    """A vector with the sum of each of `vectors`."""
    count = len(vectors)
    while len(vectors) > 1:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        lanes = 2 * vectors[0].type.count
        if len(vectors) * vectors[0].type.count == count:  # each lane is one whole sum already
            vectors = [r.shuffle(*pair, range(lanes)) for pair in pairs]
        else:
            vectors = [_neighbour_sums(r, *pair, lanes) for pair in pairs]
    (vector,) = vectors
    while vector.type.count > count:
        vector = _neighbour_sums(r, vector, vector, vector.type.count)
    return vector


def _neighbour_sums(r: Registers, a: ir.Value, b: ir.Value, lanes: int) -> ir.Value:
    return r.builder.fadd(r.shuffle(a, b, range(0, lanes, 2)), r.shuffle(a, b, range(1, lanes, 2)))


def transposed_panel(itemsize: int) -> ir.Module:
    """`entry(panel, source, column_step, columns, depth)` packs a panel from contiguous columns."""
    r = Registers(itemsize, begin_entry(5), _TRANSPOSED_BYTES // itemsize)
    builder = r.builder
    panel, source, column_step, columns, depth = r.args
    last_column, length = builder.sub(columns, I64(1)), builder.mul(depth, I64(itemsize))

    def part(first: ir.Value) -> None:
        indices = [r.least(builder.add(first, I64(lane)), last_column) for lane in range(r.lanes)]
        starts = [r.at(r.pointer(source), index, column_step) for index in indices]
        target = r.at(r.pointer(panel), first, itemsize)

        def square(offset: ir.Value) -> None:
            mask = r.mask(builder.sub(length, offset))
            rows = _transposed(r, [r.load(r.at(start, offset), mask) for start in starts])
            for index, row in enumerate(rows):
                r.store(row, r.at(r.at(target, offset, PANEL_BYTES // itemsize), index * PANEL_BYTES))

        r.loop(0, length, r.bytes, square)

    r.loop(0, columns, r.lanes, part)
    return r.finish()


def _transposed(r: Registers, rows: Values) -> Values:
    """Swaps the off-diagonal blocks of a square, for blocks of each size in turn."""
    size = len(rows)
    rows = list(rows)
    for block in (1 << power for power in range(size.bit_length() - 1)):
        upper = [size + lane - block if lane & block else lane for lane in range(size)]
        lower = [size + lane if lane & block else lane + block for lane in range(size)]
        for top in (index for index in range(size) if not index & block):
            pair = rows[top], rows[top + block]
            rows[top], rows[top + block] = r.shuffle(*pair, upper), r.shuffle(*pair, lower)
    return rows
