"""The kernel of attention: it checks the shapes, and shares the heads and their rows out among the threads."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import Head
from jitflow.ir.attention import BLOCK_ROWS, KEY_MULTIPLE, MOST_AXES, MOST_DOT_ROWS, MOST_OPERANDS
from jitflow.kernels.outputs import finish_or_release
from jitflow.kernels.work import ceil_div
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, Context, claim_work, input_of, is_stopping
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, size_of, stack_words, words
from jitflow.native.values import Value, new_buffer, new_tensor, release_any

_QUERIES, _KEYS, _VALUES, _FIRST_OPERAND = 0, 1, 2, 3
_RESULT = _FIRST_OPERAND + MOST_OPERANDS
_MOST_TASK_ROWS = 16 * BLOCK_ROWS  # each task packs the keys anew, and a run can be stopped between two
_TASKS_FOR_A_THREAD = 4
_MOST_ROWS_FOR_VALUES_IN_PLACE = 16  # more rows read them often enough to pay for a compact copy
_LINE = 64


class View(Struct):
    """An `ops.neural.attention.View`."""

    rank: int
    width: int  # 0 if the last axis is not split into heads
    start: int
    number: int
    depth: int
    by_key: int  # for an operand
    axes: Words = inline_words(MOST_AXES)


class Params(Struct):
    attend: int  # the emitted code
    rank: int
    depth: int
    value_depth: int
    has_keys_last: int
    joins_heads: int
    result_axes: Words = inline_words(MOST_AXES)
    views: Words = inline_words()


class _Job(Struct):
    call: int
    result: int
    rows: int
    keys: int
    items: int
    task_rows: int
    scratch: int
    scratch_bytes: int  # for each worker
    sizes: Words = inline_words(MOST_AXES)  # of the result, as attention sees it
    strides: Words = inline_words((_RESULT + 1) * MOST_AXES)  # in bytes, for each tensor; 0 where it broadcasts


@inlined
def _view(call: int, index: int) -> View:
    return View(address_of(Params(Call(call).params).views) + index * size_of(View))


@routine
def _read_view(address: int, index: int, sizes: int) -> bool:
    """Find the sizes and strides of an input as attention sees it, and return whether its batch axes fit."""
    job = _Job(address)
    x, view, rank = Value(input_of(job.call, index)), _view(job.call, index), Params(Call(job.call).params).rank
    if x.rank != view.rank or x.size == 0 or (view.width and x.dims[x.rank - 1] != view.width):
        return False
    fits = True
    for axis in range(rank):
        stored, size, stride = view.axes[axis], 1, x.itemsize
        if view.width and stored >= x.rank - 1:
            size, stride = (view.depth, stride) if stored == x.rank else (view.number, stride * view.depth)
        elif stored >= 0:
            size = x.dims[stored]
            for later in range(stored + 1, x.rank):
                stride *= x.dims[later]
        words(sizes)[axis], job.strides[index * MOST_AXES + axis] = size, stride if size > 1 else 0
        if axis < rank - 2 and size > 1:
            fits &= job.sizes[axis] in (1, size)
            job.sizes[axis] = size
    return fits


@inlined
def _read_inputs(job: _Job) -> bool:
    params, sizes = Params(Call(job.call).params), stack_words(MOST_AXES)
    for axis in range(params.rank):
        job.sizes[axis] = 1
    for index in range(Call(job.call).input_count):
        if not _read_view(address_of(job), index, sizes):
            return False
        rows, columns = words(sizes)[params.rank - 2], words(sizes)[params.rank - 1]
        if index == _QUERIES:
            job.rows, fits = rows, columns == params.depth
        elif index == _KEYS:
            job.keys, fits = rows, columns == params.depth
        elif index == _VALUES:
            fits = rows == job.keys and columns == params.value_depth
        else:
            fits = rows in (1, job.rows) and columns == (job.keys if _view(job.call, index).by_key else 1)
        if not fits:
            return False
    job.sizes[params.rank - 2], job.sizes[params.rank - 1] = job.rows, params.value_depth
    return True


@inlined
def _new_result(job: _Job) -> int:
    params, q, dims = Params(Call(job.call).params), Value(input_of(job.call, _QUERIES)), words(stack_words(MOST_AXES))
    for axis in range(params.rank):
        dims[params.result_axes[axis]] = job.sizes[axis]
    for axis in range(params.rank):
        stride = q.itemsize
        for later in range(params.result_axes[axis] + 1, params.rank):
            stride *= dims[later]
        job.strides[_RESULT * MOST_AXES + axis] = stride
    if params.joins_heads:
        dims[params.rank - 2] *= dims[params.rank - 1]
    return new_tensor(Call(job.call).context, q.dtype, q.itemsize, params.rank - params.joins_heads, address_of(dims))


@routine
def _start_of(address: int, index: int, item: int, row: int) -> int:
    """Return the offset in bytes of a row of one head of a tensor."""
    job = _Job(address)
    rank = Params(Call(job.call).params).rank
    offset = row * job.strides[index * MOST_AXES + rank - 2]
    for axis in range(rank - 3, -1, -1):
        item, place = divmod(item, job.sizes[axis])
        offset += place * job.strides[index * MOST_AXES + axis]
    return offset


@inlined
def _input_at(job: _Job, index: int, item: int, row: int) -> int:
    x = Value(input_of(job.call, index))
    return x.data + _view(job.call, index).start * x.itemsize + _start_of(address_of(job), index, item, row)


@routine
def _lay_out_scratch(address: int, head_address: int, start: int) -> int:
    """Give a head its scratch memory, and return where that ends."""
    job, head = _Job(address), Head(head_address)
    params, size = Params(Call(job.call).params), Value(job.result).itemsize
    padded, rows = ceil_div(job.keys, KEY_MULTIPLE) * KEY_MULTIPLE, min(job.rows, BLOCK_ROWS)
    head.score_stride = padded + _LINE // size  # so that the rows fall in different sets of the cache
    head.scores, start = start, start + rows * head.score_stride * size
    head.panels, head.values, head.value_stride = 0, head.v, head.v_stride
    if job.rows > MOST_DOT_ROWS or params.has_keys_last:
        head.panels, start = start, start + padded * params.depth * size
    if job.rows > _MOST_ROWS_FOR_VALUES_IN_PLACE:
        head.values, head.value_stride = start, params.value_depth * size
        start += padded * head.value_stride
    head.queries, head.statistics = start, start + rows * params.depth * size
    return head.statistics + rows * size


@routine
def _attend(address: int, task: int, worker: int) -> None:
    job, head = _Job(address), Head(on_stack(Head))
    params = Params(Call(job.call).params)
    if is_stopping(Call(job.call).context):
        return
    item, part = divmod(task, ceil_div(job.rows, job.task_rows))
    first, row_axis = part * job.task_rows, params.rank - 2
    head.rows, head.key_count = min(job.task_rows, job.rows - first), job.keys
    head.q, head.q_stride = _input_at(job, _QUERIES, item, first), job.strides[_QUERIES * MOST_AXES + row_axis]
    head.k = _input_at(job, _KEYS, item, 0)
    head.k_stride = job.strides[_KEYS * MOST_AXES + row_axis + params.has_keys_last]
    head.v, head.v_stride = _input_at(job, _VALUES, item, 0), job.strides[_VALUES * MOST_AXES + row_axis]
    head.result = Value(job.result).data + _start_of(address, _RESULT, item, first)
    head.result_stride = job.strides[_RESULT * MOST_AXES + row_axis]
    for index in range(_FIRST_OPERAND, Call(job.call).input_count):
        head.operands[index - _FIRST_OPERAND] = _input_at(job, index, item, first)
        head.operand_strides[index - _FIRST_OPERAND] = job.strides[index * MOST_AXES + row_axis]
    _lay_out_scratch(address, address_of(head), job.scratch + worker * job.scratch_bytes)
    call_address(params.attend, address_of(head))


@routine
def attention(call: int) -> int:
    context, params, job = Call(call).context, Params(Call(call).params), _Job(on_stack(_Job))
    job.call = call
    job.result = _new_result(job) if _read_inputs(job) else 0
    if not job.result:
        return DECLINED
    result, threads = Value(job.result), Context(context).threads
    job.items = result.size // (job.rows * params.value_depth)
    per_score = (params.depth + params.value_depth + 64) * result.itemsize / 200
    work = int(min(job.items * ((job.rows + 4.0) * job.keys * per_score + 20.0 * job.rows), 1e18))
    if not claim_work(context, work):
        return finish_or_release(call, job.result, SUSPENDED)
    parts = max(ceil_div(job.rows, _MOST_TASK_ROWS), ceil_div(_TASKS_FOR_A_THREAD * (threads - 1) + 1, job.items))
    job.task_rows = ceil_div(job.rows, parts * BLOCK_ROWS) * BLOCK_ROWS
    tasks = job.items * ceil_div(job.rows, job.task_rows)
    job.scratch_bytes = ceil_div(_lay_out_scratch(address_of(job), on_stack(Head), 0), _LINE) * _LINE
    scratch = new_buffer(context, threads * job.scratch_bytes)
    if not scratch:
        return finish_or_release(call, job.result, DECLINED)
    job.scratch = Value(scratch).data
    parallel_for(context, address_of(_attend), address_of(job), tasks, work)
    release_any(context, scratch)
    return finish_or_release(call, job.result, SUSPENDED if is_stopping(context) else DONE)
