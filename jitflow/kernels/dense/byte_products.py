"""The kernel of `_ByteMatMul`. A task takes a block of rows through one panel."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, copy_dims
from jitflow.kernels.outputs import INT32, abandon, deliver
from jitflow.kernels.work import ceil_div
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, input_of, is_stopping
from jitflow.native.language import Struct, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, stack_words, words
from jitflow.native.values import Value, new_tensor
from jitflow.ops.matrices.byte_products import GROUP, PANEL_COLUMNS

_BLOCK_ROWS = 96
_PRODUCTS_A_NANOSECOND = 100


class ByteProductParams(Struct):
    tiles: int  # emitted


class _Job(Struct):
    call: int
    c: int
    rows: int


@routine
def _multiply_block(address: int, task: int, worker: int) -> None:
    job = _Job(address)
    a, panels = Value(input_of(job.call, 0)), Value(input_of(job.call, 1))
    (block, panel), groups, width = divmod(task, panels.dims[0]), panels.dims[1], panels.dims[0] * PANEL_COLUMNS
    first = block * _BLOCK_ROWS
    if not is_stopping(Call(job.call).context):
        call_address(
            ByteProductParams(Call(job.call).params).tiles,
            a.data + first * groups * GROUP,
            panels.data + panel * groups * PANEL_COLUMNS * GROUP,
            job.c + (first * width + panel * PANEL_COLUMNS) * 4,
            min(_BLOCK_ROWS, job.rows - first),
            groups,
            width,
        )


@routine
def byte_matmul(call: int) -> int:
    context, a, panels = Call(call).context, Value(input_of(call, 0)), Value(input_of(call, 1))
    if not 0 < a.rank <= MOST_RANK or panels.rank != 4 or not panels.size:
        return DECLINED
    depth, dims, job = a.dims[a.rank - 1], stack_words(MOST_RANK), _Job(on_stack(_Job))
    if depth != panels.dims[1] * GROUP or panels.dims[2] != PANEL_COLUMNS or panels.dims[3] != GROUP:
        return DECLINED
    words(dims)[copy_dims(dims, 0, input_of(call, 0), 0, a.rank - 1)] = panels.dims[0] * PANEL_COLUMNS
    result = new_tensor(context, INT32, 4, a.rank, dims)
    work = Value(result).size // _PRODUCTS_A_NANOSECOND * depth if result else 0
    status = deliver(call, result, work)
    if status != DONE:
        return status
    job.call, job.c, job.rows = call, Value(result).data, a.size // depth
    tasks = ceil_div(job.rows, _BLOCK_ROWS) * panels.dims[0]
    parallel_for(context, address_of(_multiply_block), address_of(job), tasks, work)
    if is_stopping(context):
        abandon(call, 1)
        return SUSPENDED
    return DONE
