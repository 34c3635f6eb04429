"""Divides a product into blocks that fit a core's cache, and shares them among the threads."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.kernels.dense.gemm import (
    UNSPLIT_DEPTH,
    WIDEST_TILE,
    Gemm,
    Loops,
    matches,
    multiply_strip,
    nanoseconds_for,
)
from jitflow.kernels.dense.packing import kept_packing, pack, panel_stride, scratch_bytes
from jitflow.kernels.work import ceil_div
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Context, is_stopping
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import (
    address_of,
    copy_bytes,
    on_stack,
    stack_words,
    words,
)
from jitflow.native.values import Value, new_buffer, release_any
from jitflow.ops.matrices.panels import FLOAT32, is_packed, packing_of

BLOCK_BYTES = 256 << 10  # of b: half of the smallest L2 cache in use today
_CACHED_BYTES = 4 * BLOCK_BYTES  # most of a b of this size is still there from the last time
_FEW_STRIPS = 4
_LEAST_AHEAD_STRIDE = 16
_NEAR_BYTES = 2048
_BLOCK_DEPTH = BLOCK_BYTES // WIDEST_TILE
_MOST_BLOCK_ROWS = 256 * STRIP_ROWS
_SMALL_BYTES = 8 << 10  # a b of this size is read as quickly where it lies
_FEW_ROWS = 2 * STRIP_ROWS  # too few to repay packing a b that is used once
_CONFLICTING_STRIDE = 512  # lines this far apart, or a multiple of it, fall in few sets of the L1 cache
_GATHERED_WORDS = _BLOCK_DEPTH * STRIP_ROWS
_MOST_DOT_ROWS = 3  # unless b is large and would be packed for one use
_MOST_TRANSPOSED_BYTES_TO_KEEP = 32 << 20  # as of a tied embedding, which is mostly multiplied by a row or two
_LEAST_DOT_BYTES = 64
_LEAST_WORK_TO_SPLIT = 7_000  # nanoseconds; operands and results take about two thousand to pass between cores
_LEAST_READING_TO_SPLIT = 3_500  # with a row or two, little passes between them, and each reads from its own cache
_TASK_NANOSECONDS = 25_000
_TASKS_FOR_A_THREAD = 8


@routine
def multiply_in_blocks(address: int) -> int:
    gemm = Gemm(address)
    context, depth = gemm.context, gemm.depth * gemm.segments
    transposed = gemm.b_column_stride != gemm.itemsize
    stored = gemm.b_value != 0 and is_packed(gemm.b_value)
    if stored and not (packing_of(gemm.b_value).form == FLOAT32 and matches(gemm, packing_of(gemm.b_value))):
        return DECLINED
    if transposed and not stored and depth * gemm.width > _MOST_TRANSPOSED_BYTES_TO_KEEP:
        gemm.b_value = 0
    gemm.by_dots = (
        transposed
        and not stored
        and gemm.rows <= (_MOST_DOT_ROWS if gemm.b_value or depth * gemm.width <= _CACHED_BYTES else _FEW_ROWS)
        and gemm.a_stride == gemm.itemsize
        and depth * gemm.itemsize >= _LEAST_DOT_BYTES
    )
    in_place = gemm.by_dots or (not transposed and not stored and depth * gemm.width <= _SMALL_BYTES)
    work = nanoseconds_for(gemm.rows * gemm.items, depth, gemm.width)
    if in_place and work < _LEAST_WORK_TO_SPLIT and gemm.items == 1:
        _multiply_rows(address, _whole_strip(address, on_stack(Strip)), gemm.a, 0, gemm.rows)
        return DONE
    room = 0 if in_place or stored else kept_packing(address)
    gemm.packed = Value(room).data if room else 0
    if stored:
        gemm.packed, gemm.panel_stride = packing_of(gemm.b_value).panels, packing_of(gemm.b_value).panel_stride
    is_one_strip = gemm.rows <= STRIP_ROWS and gemm.items == 1 and not _pays_to_split(gemm, work)
    if gemm.packed and is_one_strip and not _is_streamed(gemm):  # planning its one block would take a tenth of the time
        strip = Strip(_whole_strip(address, on_stack(Strip)))
        strip.b, strip.b_stride, strip.b_panel_stride = gemm.packed, PANEL_BYTES, gemm.panel_stride
        _multiply_rows(address, address_of(strip), gemm.a, 0, gemm.rows)
        release_any(context, room)
        return DONE
    gemm.scratch = 0
    packs_blocks = not in_place and not gemm.packed and (transposed or gemm.rows > _FEW_ROWS)
    _plan_blocks(address, work, in_place or gemm.packed != 0 or packs_blocks)
    if packs_blocks:
        gemm.panel_stride = panel_stride(min(gemm.block_depth, depth))
        room = new_buffer(context, Context(context).threads * scratch_bytes(address))
        if not room:
            return DECLINED
        gemm.scratch = Value(room).data
    tasks = gemm.items * gemm.row_blocks * gemm.column_blocks
    parallel_for(context, address_of(_multiply_block), address, tasks, work if _pays_to_split(gemm, work) else 0)
    release_any(context, room)
    return SUSPENDED if is_stopping(context) else DONE


@inlined
def _is_streamed(gemm: Gemm) -> bool:
    """Return whether b is packed, and likely to come from memory. Weights are stored packed only in large models."""
    is_large = gemm.depth * gemm.segments * gemm.width > _CACHED_BYTES
    return gemm.packed != 0 and (is_large or is_packed(gemm.b_value))


@inlined
def _pays_to_split(gemm: Gemm, work: int) -> bool:
    return work >= (_LEAST_READING_TO_SPLIT if gemm.rows <= 2 and gemm.packed else _LEAST_WORK_TO_SPLIT)


@routine
def _plan_blocks(address: int, work: int, reads_deeply: bool) -> None:
    gemm = Gemm(address)
    threads = Context(gemm.context).threads if _pays_to_split(gemm, work) else 1
    depth, strips = gemm.depth * gemm.segments, ceil_div(gemm.rows, STRIP_ROWS)
    tiles = ceil_div(gemm.width, WIDEST_TILE)
    if gemm.by_dots or (strips == 1 and gemm.packed):  # with one strip b is read only once, so no cache helps
        gemm.block_depth, column_blocks = depth, ceil_div(depth * gemm.width, BLOCK_BYTES) if strips > 1 else 1
    else:
        gemm.block_depth = ceil_div(depth, ceil_div(depth, _BLOCK_DEPTH if reads_deeply else UNSPLIT_DEPTH))
        # A few strips wait for memory unless the next block is on its way, so they begin with a small one.
        depths = _BLOCK_DEPTH // (4 if strips <= _FEW_STRIPS and _is_streamed(gemm) else 1)
        column_blocks = ceil_div(tiles, max(depths // gemm.block_depth, 1))
    wanted = ceil_div(threads * max(1, min(work // (threads * _TASK_NANOSECONDS), _TASKS_FOR_A_THREAD)), gemm.items)
    if gemm.rows * gemm.itemsize < gemm.width:
        # Each thread takes its own part of the larger operand, and finds it in its cache the next time.
        shares = min(threads, wanted)
        column_blocks = ceil_div(column_blocks, shares) * shares
    unit = WIDEST_TILE if tiles >= 4 * column_blocks or tiles % column_blocks == 0 else PANEL_BYTES
    gemm.block_width = ceil_div(gemm.width, column_blocks * unit) * unit
    gemm.column_blocks = ceil_div(gemm.width, gemm.block_width)
    if not gemm.packed and gemm.column_blocks >= threads:
        wanted = 1  # each block of rows would pack the same block of b again
    gemm.block_rows = min(ceil_div(strips, ceil_div(wanted, gemm.column_blocks)) * STRIP_ROWS, _MOST_BLOCK_ROWS)
    gemm.row_blocks = ceil_div(gemm.rows, gemm.block_rows)


@inlined
def _whole_strip(address: int, room: int) -> int:
    gemm, strip = Gemm(address), Strip(room)
    strip.width, strip.depth, strip.a_stride = gemm.width, gemm.depth, gemm.a_stride
    strip.segments, strip.segment_offsets = gemm.segments, gemm.segment_offsets
    strip.b, strip.b_stride = gemm.b, gemm.b_stride
    strip.b_panel_stride = gemm.b_column_stride if gemm.by_dots else PANEL_BYTES
    strip.c, strip.c_stride, strip.has_partial_sums, strip.is_last = gemm.c, gemm.c_stride, 0, 1
    strip.operands, strip.row, strip.column, strip.ahead = address_of(gemm.operands), 0, gemm.column, 0
    strip.ahead_stride = 0
    return room


@routine
def _multiply_block(address: int, task: int, worker: int) -> None:
    gemm = Gemm(address)
    task, column_block = divmod(task, gemm.column_blocks)
    item, row_block = divmod(task, gemm.row_blocks)
    first_row, offset = row_block * gemm.block_rows, column_block * gemm.block_width
    rows = min(gemm.block_rows, gemm.rows - first_row)
    offsets = words(gemm.item_offsets + 2 * WORD * item)
    b = gemm.b + offsets[1] + offset // gemm.itemsize * gemm.b_column_stride
    c = gemm.c + (item * gemm.rows + first_row) * gemm.c_stride + offset

    strip = Strip(_whole_strip(address, on_stack(Strip)))
    strip.width = min(gemm.block_width, gemm.width - offset)
    strip.column += offset // gemm.itemsize
    if gemm.packed or gemm.scratch:
        strip.b_stride, strip.b_panel_stride = PANEL_BYTES, gemm.panel_stride
    done, depth, segment, within = 0, gemm.depth * gemm.segments, 0, 0
    while done < depth and not is_stopping(gemm.context):
        # A block of depth is some whole segments, or part of one.
        strip.segment_offsets = gemm.segment_offsets + segment * WORD
        strip.segments = max(1, min(gemm.block_depth // gemm.depth, gemm.segments - segment))
        strip.depth = min(gemm.block_depth, gemm.depth - within)
        length = strip.segments * strip.depth
        strip.b = b + done * gemm.b_stride
        if gemm.packed:
            strip.b = gemm.packed + offset // PANEL_BYTES * gemm.panel_stride + done * PANEL_BYTES
            _aim_ahead(gemm, strip, rows, done, _columns_to_next(gemm, column_block, worker))
        elif gemm.by_dots and rows > 1 and depth * gemm.width > _CACHED_BYTES:
            strip.ahead, strip.ahead_stride = gemm.b_column_stride, ceil_div(PANEL_BYTES, rows)
        elif gemm.scratch:
            source, strip.b = strip.b, gemm.scratch + worker * scratch_bytes(address)
            pack(address, strip.b, source, strip.width, length)
        strip.c, strip.row, strip.has_partial_sums = c, item * gemm.rows + first_row, done
        done += length
        strip.is_last = done == depth
        _multiply_rows(address, address_of(strip), gemm.a + offsets[0] + within * gemm.a_stride, first_row, rows)
        within += strip.depth
        if within == gemm.depth:
            segment, within = segment + strip.segments, 0


@inlined
def _aim_ahead(gemm: Gemm, strip: Strip, rows: int, done: int, to_next: int) -> None:
    """Have the first strips of one block of a large b fetch the thread's next block, a part each.

    Otherwise a block's first strip spends most of its time waiting for it.
    """
    depth, length = gemm.depth * gemm.segments, strip.segments * strip.depth
    if not _is_streamed(gemm):
        return
    if rows <= STRIP_ROWS:  # with no other strip, it prefetches for itself
        strip.ahead, strip.ahead_stride = _NEAR_BYTES, PANEL_BYTES
        return
    strip.ahead = length * PANEL_BYTES
    strip.ahead_stride = max(ceil_div(PANEL_BYTES, ceil_div(rows, STRIP_ROWS)), _LEAST_AHEAD_STRIDE)
    if done + length == depth:
        strip.ahead = to_next // PANEL_BYTES * gemm.panel_stride - done * PANEL_BYTES


@inlined
def _columns_to_next(gemm: Gemm, column_block: int, worker: int) -> int:
    """Return the distance in bytes to the block that this thread is likely to take next; see `parallel_for`."""
    following = (column_block + (-1 if worker else 1)) % gemm.column_blocks
    return (following - column_block) * gemm.block_width


@inlined
def rows_of_next_strip(rows: int) -> int:
    """Return how many of the remaining rows to take, so that no strip has only one or two."""
    return 4 if STRIP_ROWS < rows < 9 else min(rows, STRIP_ROWS)


@routine
def _multiply_rows(address: int, strip_address: int, a: int, first_row: int, rows: int) -> None:
    gemm, strip, loops = Gemm(address), Strip(strip_address), Loops(Gemm(address).loops)
    image, line, pixel, fetched = 0, 0, first_row, 0
    if pixel >= gemm.line_length:
        line, pixel = divmod(pixel, gemm.line_length)
        image, line = divmod(line, gemm.image_lines)
    line_start = a + image * gemm.image_stride + line * gemm.line_stride
    is_transposed_matrix = gemm.row_stride == gemm.itemsize and gemm.line_length == gemm.rows
    gathers = (
        is_transposed_matrix
        and gemm.a_stride % _CONFLICTING_STRIDE == 0
        and gemm.segments == 1
        and strip.depth <= _BLOCK_DEPTH
        and strip.width >= WIDEST_TILE
    )
    while rows:
        count = rows_of_next_strip(rows)
        for row in range(count):
            strip.a_rows[row] = line_start + pixel * gemm.row_stride
            pixel += 1
            if pixel == gemm.line_length:
                line, pixel = line + 1, 0
                if line == gemm.image_lines:
                    image, line = image + 1, 0
                line_start = a + image * gemm.image_stride + line * gemm.line_stride
        strip.rows = count
        if gathers and count == STRIP_ROWS:
            _multiply_gathered(address, strip_address)
        else:
            multiply_strip(gemm.loops, loops.dots if gemm.by_dots else loops.tiles, strip)
        fetched += strip.ahead_stride
        strip.ahead += strip.ahead_stride * strip.segments * strip.depth
        strip.ahead_stride = strip.ahead_stride if fetched < PANEL_BYTES else 0
        strip.c += count * strip.c_stride
        strip.row += count
        rows -= count


@routine
def _multiply_gathered(address: int, strip_address: int) -> None:
    """Copy a strip of a transposed `a` and then multiply it, since its lines would keep evicting each other."""
    gemm, strip, gathered = Gemm(address), Strip(strip_address), stack_words(_GATHERED_WORDS)
    source = strip.a_rows[0]
    for index in range(strip.depth):
        if gemm.itemsize == 4:  # a constant length is copied without a call
            copy_bytes(gathered + index * STRIP_ROWS * 4, source + index * gemm.a_stride, STRIP_ROWS * 4)
        else:
            copy_bytes(gathered + index * STRIP_ROWS * 8, source + index * gemm.a_stride, STRIP_ROWS * 8)
    for row in range(STRIP_ROWS):
        strip.a_rows[row] = gathered + row * gemm.itemsize
    strip.a_stride = STRIP_ROWS * gemm.itemsize
    multiply_strip(gemm.loops, Loops(gemm.loops).tiles, strip)
    strip.a_stride = gemm.a_stride
