"""GEMM with bfloat16 or int8 weights. A task takes a block of rows through a few panels, over the whole depth."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.kernels.dense.gemm import (
    PASS_BYTES,
    Gemm,
    Loops,
    Narrow,
    matches,
    multiply_and_apply,
    nanoseconds_for,
)
from jitflow.kernels.work import ceil_div
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Context, is_stopping
from jitflow.native.derived import find_derived, stamp_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, words
from jitflow.native.values import Value, new_buffer, release_any, retain
from jitflow.ops.matrices.panels import (
    BLOCK_DEPTH,
    FLOAT32,
    NARROW_TAG,
    PANEL_COLUMNS,
    PANEL_GROUP,
    ROW_BLOCK_BYTES,
    Packing,
    is_packed,
    packing_of,
)

_PANELS_BYTES = 128 << 10  # a task's, and as much again is fetched for the next: half of the smallest L2 cache
_MOST_ROWS_BYTES = 512 << 10
_NEAR_BYTES = 2048
_MOST_STRIPS = 32
_THREADS_TO_A_ROW_BLOCK = 4  # each of them quantises it for itself


class _Job(Struct):
    gemm: int
    packing: int
    row_bytes: int  # when quantised; 0 if the rows are read where they lie
    scratch: int  # for each worker, a line that says which block of rows it has quantised, and then those
    block_rows: int
    block_panels: int
    column_blocks: int


@inlined
def _narrow_of(gemm: Gemm) -> Narrow:
    return Narrow(address_of(Loops(gemm.loops).narrow))


@routine
def multiply_narrow(address: int) -> int:
    """Return a kernel's status. Weights that are not in the narrow form go to the float32 driver."""
    gemm, b = Gemm(address), Gemm(address).b_value
    packed = 0 if not b else retain(b) if is_packed(b) else find_derived(b, stamp_of(b, NARROW_TAG))
    if packed and packing_of(packed).form != FLOAT32 and _fits(gemm, packing_of(packed)):
        status = multiply_packed(address, Value(packed).data)
    else:
        status = call_address(Loops(gemm.loops).multiply_in_blocks, address)
    release_any(gemm.context, packed)
    return status


@inlined
def _fits(gemm: Gemm, packing: Packing) -> bool:
    is_plain_matrix = gemm.a_stride == gemm.itemsize and gemm.line_length == gemm.rows
    return is_plain_matrix and packing.form == _narrow_of(gemm).form and matches(gemm, packing)


@inlined
def _worker_bytes(job: _Job) -> int:
    return (job.block_rows * job.row_bytes + 2 * PANEL_BYTES - 1) & -PANEL_BYTES


@routine
def multiply_packed(address: int, packing_address: int) -> int:
    gemm, packing, job = Gemm(address), Packing(packing_address), _Job(on_stack(_Job))
    context, threads, strips = gemm.context, Context(gemm.context).threads, ceil_div(gemm.rows, STRIP_ROWS)
    job.gemm, job.packing = address, packing_address
    job.row_bytes = ceil_div(packing.depth, BLOCK_DEPTH) * ROW_BLOCK_BYTES if _narrow_of(gemm).quantise else 0
    groups = ceil_div(packing.columns, PANEL_GROUP * PANEL_COLUMNS)
    most = min(_PANELS_BYTES // packing.panel_stride, PASS_BYTES // PANEL_BYTES) // PANEL_GROUP
    job.column_blocks = min(groups, ceil_div(ceil_div(groups, max(most, 1)), 2 * threads) * 2 * threads)
    job.block_panels = groups // job.column_blocks * PANEL_GROUP
    job.column_blocks = ceil_div(groups * PANEL_GROUP, job.block_panels)
    most = min(_MOST_ROWS_BYTES // (STRIP_ROWS * (job.row_bytes or gemm.row_stride)), _MOST_STRIPS)
    row_blocks = max(ceil_div(strips, max(most, 1)), ceil_div(2 * threads, job.column_blocks))
    job.block_rows = ceil_div(strips, max(row_blocks, threads // _THREADS_TO_A_ROW_BLOCK)) * STRIP_ROWS
    scratch = new_buffer(context, threads * _worker_bytes(job))
    if not scratch:
        return DECLINED
    job.scratch = Value(scratch).data
    for worker in range(threads):
        words(job.scratch + worker * _worker_bytes(job))[0] = -1
    tasks = ceil_div(gemm.rows, job.block_rows) * job.column_blocks
    work = nanoseconds_for(gemm.rows, packing.depth, gemm.width) // 2
    parallel_for(context, address_of(_multiply_block), address_of(job), tasks, work)
    release_any(context, scratch)
    return SUSPENDED if is_stopping(context) else DONE


@routine
def _multiply_block(address: int, task: int, worker: int) -> None:
    job, strip = _Job(address), Strip(on_stack(Strip))
    gemm, packing, narrow = Gemm(job.gemm), Packing(job.packing), _narrow_of(Gemm(job.gemm))
    if is_stopping(gemm.context):
        return
    row_block, column_block = divmod(task, job.column_blocks)
    first_row, first_panel = row_block * job.block_rows, column_block * job.block_panels
    rows, offset = min(job.block_rows, gemm.rows - first_row), first_panel * PANEL_BYTES
    a = gemm.a + first_row * gemm.row_stride
    row_stride = gemm.row_stride
    scratch = job.scratch + worker * _worker_bytes(job)
    strip.depth, steps = packing.depth, packing.depth
    if job.row_bytes:
        for row in range(0 if words(scratch)[0] == row_block else rows):
            call_address(
                narrow.quantise, scratch + PANEL_BYTES + row * job.row_bytes, a + row * row_stride, packing.depth
            )
        words(scratch)[0], a, row_stride = row_block, scratch + PANEL_BYTES, job.row_bytes
        strip.depth = job.row_bytes // ROW_BLOCK_BYTES
        steps = strip.depth * BLOCK_DEPTH // 8

    strip.b, strip.b_panel_stride = packing.panels + first_panel * packing.panel_stride, packing.panel_stride
    strip.width, strip.c_stride = min(job.block_panels * PANEL_BYTES, gemm.width - offset), gemm.c_stride
    strip.operands, strip.column = address_of(gemm.operands), first_panel * PANEL_COLUMNS
    # Each strip fetches its share of the panels that this thread is likely to take next; see `parallel_for`.
    following = (column_block + (-1 if worker else 1)) % job.column_blocks
    strip.ahead = (following - column_block) * job.block_panels * packing.panel_stride
    strip.ahead_stride = ceil_div(packing.panel_stride, steps * ceil_div(rows, STRIP_ROWS))
    if rows <= 2:  # these read several panels at once, which the CPU's own prefetcher follows best
        strip.ahead, strip.ahead_stride = 0, 0
    elif rows <= STRIP_ROWS:  # with no other strip, it prefetches for itself
        strip.ahead = _NEAR_BYTES
    for first in range(0, rows, STRIP_ROWS):
        strip.rows, strip.row = min(rows - first, STRIP_ROWS), first_row + first
        strip.c = gemm.c + strip.row * gemm.c_stride + offset
        for row in range(strip.rows):
            strip.a_rows[row] = a + (first + row) * row_stride
        multiply_and_apply(narrow.tiles, narrow.apply, address_of(strip))
        strip.ahead += steps * strip.ahead_stride
