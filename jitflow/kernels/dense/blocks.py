"""Divides a product into blocks that fit a core's cache, and shares them among the threads."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.kernels.dense.packing import kept_packing, pack, panel_step, scratch_bytes
from jitflow.kernels.dense.product import (
    UNSPLIT_DEPTH,
    WIDEST_TILE,
    Loops,
    Product,
    matches,
    multiply_strip,
    nanoseconds_for,
)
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
_LEAST_AHEAD_STEP = 16
_NEAR_BYTES = 2048
_BLOCK_DEPTH = BLOCK_BYTES // WIDEST_TILE
_MOST_BLOCK_ROWS = 256 * STRIP_ROWS
_SMALL_BYTES = 8 << 10  # a b of this size is read as quickly where it lies
_FEW_ROWS = 2 * STRIP_ROWS  # too few to repay packing a b that is used once
_CONFLICTING_STEP = 512  # lines this far apart, or a multiple of it, fall in few sets of the L1 cache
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
    product = Product(address)
    context, depth = product.context, product.depth * product.segments
    transposed = product.b_column_step != product.itemsize
    stored = product.b_value != 0 and is_packed(product.b_value)
    if stored and not (packing_of(product.b_value).form == FLOAT32 and matches(product, packing_of(product.b_value))):
        return DECLINED
    if transposed and not stored and depth * product.width > _MOST_TRANSPOSED_BYTES_TO_KEEP:
        product.b_value = 0
    product.by_dots = (
        transposed
        and not stored
        and product.rows <= (_MOST_DOT_ROWS if product.b_value or depth * product.width <= _CACHED_BYTES else _FEW_ROWS)
        and product.a_step == product.itemsize
        and depth * product.itemsize >= _LEAST_DOT_BYTES
    )
    in_place = product.by_dots or (not transposed and not stored and depth * product.width <= _SMALL_BYTES)
    work = nanoseconds_for(product.rows * product.items, depth, product.width)
    if in_place and work < _LEAST_WORK_TO_SPLIT and product.items == 1:
        _multiply_rows(address, _whole_strip(address, on_stack(Strip)), product.a, 0, product.rows)
        return DONE
    room = 0 if in_place or stored else kept_packing(address)
    product.packed = Value(room).data if room else 0
    if stored:
        product.packed, product.panel_step = packing_of(product.b_value).panels, packing_of(product.b_value).panel_step
    product.scratch = 0
    packs_blocks = not in_place and not product.packed and (transposed or product.rows > _FEW_ROWS)
    _plan_blocks(address, work, in_place or product.packed != 0 or packs_blocks)
    if packs_blocks:
        product.panel_step = panel_step(min(product.block_depth, depth))
        room = new_buffer(context, Context(context).threads * scratch_bytes(address))
        if not room:
            return DECLINED
        product.scratch = Value(room).data
    tasks = product.items * product.row_blocks * product.column_blocks
    parallel_for(context, address_of(_multiply_block), address, tasks, work if _pays_to_split(product, work) else 0)
    release_any(context, room)
    return SUSPENDED if is_stopping(context) else DONE


@inlined
def _is_streamed(product: Product) -> bool:
    """Return whether b is packed, and likely to come from memory. Weights are stored packed only in large models."""
    is_large = product.depth * product.segments * product.width > _CACHED_BYTES
    return product.packed != 0 and (is_large or is_packed(product.b_value))


@inlined
def _pays_to_split(product: Product, work: int) -> bool:
    return work >= (_LEAST_READING_TO_SPLIT if product.rows <= 2 and product.packed else _LEAST_WORK_TO_SPLIT)


@routine
def _plan_blocks(address: int, work: int, reads_deeply: bool) -> None:
    product = Product(address)
    threads = Context(product.context).threads if _pays_to_split(product, work) else 1
    depth, strips = product.depth * product.segments, ceil_div(product.rows, STRIP_ROWS)
    tiles = ceil_div(product.width, WIDEST_TILE)
    if product.by_dots or (strips == 1 and product.packed):  # with one strip b is read only once, so no cache helps
        product.block_depth, column_blocks = depth, ceil_div(depth * product.width, BLOCK_BYTES) if strips > 1 else 1
    else:
        product.block_depth = ceil_div(depth, ceil_div(depth, _BLOCK_DEPTH if reads_deeply else UNSPLIT_DEPTH))
        # A few strips wait for memory unless the next block is on its way, so they begin with a small one.
        depths = _BLOCK_DEPTH // (4 if strips <= _FEW_STRIPS and _is_streamed(product) else 1)
        column_blocks = ceil_div(tiles, max(depths // product.block_depth, 1))
    wanted = ceil_div(threads * max(1, min(work // (threads * _TASK_NANOSECONDS), _TASKS_FOR_A_THREAD)), product.items)
    if product.rows * product.itemsize < product.width:
        # Each thread takes its own part of the larger operand, and finds it in its cache the next time.
        shares = min(threads, wanted)
        column_blocks = ceil_div(column_blocks, shares) * shares
    unit = WIDEST_TILE if tiles >= 4 * column_blocks or tiles % column_blocks == 0 else PANEL_BYTES
    product.block_width = ceil_div(product.width, column_blocks * unit) * unit
    product.column_blocks = ceil_div(product.width, product.block_width)
    if not product.packed and product.column_blocks >= threads:
        wanted = 1  # each block of rows would pack the same block of b again
    product.block_rows = min(ceil_div(strips, ceil_div(wanted, product.column_blocks)) * STRIP_ROWS, _MOST_BLOCK_ROWS)
    product.row_blocks = ceil_div(product.rows, product.block_rows)


@inlined
def _whole_strip(address: int, room: int) -> int:
    product, strip = Product(address), Strip(room)
    strip.width, strip.depth, strip.a_step = product.width, product.depth, product.a_step
    strip.segments, strip.segment_offsets = product.segments, product.segment_offsets
    strip.b, strip.b_step = product.b, product.b_step
    strip.b_panel_step = product.b_column_step if product.by_dots else PANEL_BYTES
    strip.c, strip.c_step, strip.has_partial_sums, strip.is_last = product.c, product.c_step, 0, 1
    strip.operands, strip.row, strip.column, strip.ahead = product.operands, 0, product.column, 0
    strip.ahead_step = 0
    return room


@routine
def _multiply_block(address: int, task: int, worker: int) -> None:
    product = Product(address)
    task, column_block = divmod(task, product.column_blocks)
    item, row_block = divmod(task, product.row_blocks)
    first_row, offset = row_block * product.block_rows, column_block * product.block_width
    rows = min(product.block_rows, product.rows - first_row)
    offsets = words(product.item_offsets + 2 * WORD * item)
    b = product.b + offsets[1] + offset // product.itemsize * product.b_column_step
    c = product.c + (item * product.rows + first_row) * product.c_step + offset

    strip = Strip(_whole_strip(address, on_stack(Strip)))
    strip.width = min(product.block_width, product.width - offset)
    strip.column += offset // product.itemsize
    if product.packed or product.scratch:
        strip.b_step, strip.b_panel_step = PANEL_BYTES, product.panel_step
    done, depth, segment, within = 0, product.depth * product.segments, 0, 0
    while done < depth and not is_stopping(product.context):
        # A block of depth is some whole segments, or part of one.
        strip.segment_offsets = product.segment_offsets + segment * WORD
        strip.segments = max(1, min(product.block_depth // product.depth, product.segments - segment))
        strip.depth = min(product.block_depth, product.depth - within)
        length = strip.segments * strip.depth
        strip.b = b + done * product.b_step
        if product.packed:
            strip.b = product.packed + offset // PANEL_BYTES * product.panel_step + done * PANEL_BYTES
            _aim_ahead(product, strip, rows, done, _columns_to_next(product, column_block, worker))
        elif product.by_dots and rows > 1 and depth * product.width > _CACHED_BYTES:
            strip.ahead, strip.ahead_step = product.b_column_step, ceil_div(PANEL_BYTES, rows)
        elif product.scratch:
            source, strip.b = strip.b, product.scratch + worker * scratch_bytes(address)
            pack(address, strip.b, source, strip.width, length)
        strip.c, strip.row, strip.has_partial_sums = c, item * product.rows + first_row, done
        done += length
        strip.is_last = done == depth
        _multiply_rows(address, address_of(strip), product.a + offsets[0] + within * product.a_step, first_row, rows)
        within += strip.depth
        if within == product.depth:
            segment, within = segment + strip.segments, 0


@inlined
def _aim_ahead(product: Product, strip: Strip, rows: int, done: int, to_next: int) -> None:
    """Have the first strips of one block of a large b fetch the thread's next block, a part each.

    Otherwise a block's first strip spends most of its time waiting for it.
    """
    depth, length = product.depth * product.segments, strip.segments * strip.depth
    if not _is_streamed(product):
        return
    if rows <= STRIP_ROWS:  # with no other strip, it prefetches for itself
        strip.ahead, strip.ahead_step = _NEAR_BYTES, PANEL_BYTES
        return
    strip.ahead = length * PANEL_BYTES
    strip.ahead_step = max(ceil_div(PANEL_BYTES, ceil_div(rows, STRIP_ROWS)), _LEAST_AHEAD_STEP)
    if done + length == depth:
        strip.ahead = to_next // PANEL_BYTES * product.panel_step - done * PANEL_BYTES


@inlined
def _columns_to_next(product: Product, column_block: int, worker: int) -> int:
    """Return the distance in bytes to the block that this thread is likely to take next; see `parallel_for`."""
    following = (column_block + (-1 if worker else 1)) % product.column_blocks
    return (following - column_block) * product.block_width


@inlined
def rows_of_next_strip(rows: int) -> int:
    """Return how many of the remaining rows to take, so that no strip has only one or two."""
    return 4 if STRIP_ROWS < rows < 9 else min(rows, STRIP_ROWS)


@routine
def _multiply_rows(address: int, strip_address: int, a: int, first_row: int, rows: int) -> None:
    product, strip, loops = Product(address), Strip(strip_address), Loops(Product(address).loops)
    image, line, pixel, fetched = 0, 0, first_row, 0
    if pixel >= product.line_length:
        line, pixel = divmod(pixel, product.line_length)
        image, line = divmod(line, product.image_lines)
    line_start = a + image * product.image_step + line * product.line_step
    is_transposed_matrix = product.row_step == product.itemsize and product.line_length == product.rows
    gathers = (
        is_transposed_matrix
        and product.a_step % _CONFLICTING_STEP == 0
        and product.segments == 1
        and strip.depth <= _BLOCK_DEPTH
        and strip.width >= WIDEST_TILE
    )
    while rows:
        count = rows_of_next_strip(rows)
        for row in range(count):
            strip.a_rows[row] = line_start + pixel * product.row_step
            pixel += 1
            if pixel == product.line_length:
                line, pixel = line + 1, 0
                if line == product.image_lines:
                    image, line = image + 1, 0
                line_start = a + image * product.image_step + line * product.line_step
        strip.rows = count
        if gathers and count == STRIP_ROWS:
            _multiply_gathered(address, strip_address)
        else:
            multiply_strip(product.loops, loops.dots if product.by_dots else loops.tiles, strip)
        fetched += strip.ahead_step
        strip.ahead += strip.ahead_step * strip.segments * strip.depth
        strip.ahead_step = strip.ahead_step if fetched < PANEL_BYTES else 0
        strip.c += count * strip.c_step
        strip.row += count
        rows -= count


@routine
def _multiply_gathered(address: int, strip_address: int) -> None:
    """Copy a strip of a transposed `a` and then multiply it, since its lines would keep evicting each other."""
    product, strip, gathered = Product(address), Strip(strip_address), stack_words(_GATHERED_WORDS)
    source = strip.a_rows[0]
    for index in range(strip.depth):
        if product.itemsize == 4:  # a constant length is copied without a call
            copy_bytes(gathered + index * STRIP_ROWS * 4, source + index * product.a_step, STRIP_ROWS * 4)
        else:
            copy_bytes(gathered + index * STRIP_ROWS * 8, source + index * product.a_step, STRIP_ROWS * 8)
    for row in range(STRIP_ROWS):
        strip.a_rows[row] = gathered + row * product.itemsize
    strip.a_step = STRIP_ROWS * product.itemsize
    multiply_strip(product.loops, Loops(product.loops).tiles, strip)
    strip.a_step = product.a_step
