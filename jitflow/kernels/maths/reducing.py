"""The kernel of every reduction whose shapes are known only at run time.

Each run of neighbouring reduced axes is one pass of an emitted loop (see `codegen.maths.rows`), innermost first.
"""

from __future__ import annotations

from jitflow.ir.costs import LEAST_WORK_TO_SHARE
from jitflow.kernels.arguments import from_front, integer_at
from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, stack_words, words
from jitflow.native.values import Value, new_buffer, new_tensor, release_any

AXES_FROM_INPUT, ALL_AXES, ALL_BUT_LAST, ALL_BUT_SECOND = range(4)
MEAN = 0  # as a divisor: the number of elements that make up each result

_MOST_AXES = 32
_BYTES_PER_NANOSECOND = 40
_MOST_TASKS = 32
_COLUMN_GRAIN = 64


class Params(Struct):
    first_pass: int
    later_pass: int  # 0 if partial results would not fit the dtype
    axes: int
    keeps_dims: int
    divisor: int


class _Pass(Struct):
    """Reduces the middle axis of three. Tasks share the outer one, else the middle one, else the inner one."""

    loop: int
    source: int
    target: int
    itemsize: int
    outer: int
    length: int
    inner: int
    divisor: int
    share: int


@inlined
def fixed_task_count(nanoseconds: int) -> int:
    """Return the number of tasks, which is 1 or even.

    It ignores the number of threads, which therefore cannot change how sums round.
    """
    return max(1, min(2 * nanoseconds // LEAST_WORK_TO_SHARE, _MOST_TASKS) & -2)


@inlined
def _reduced_axes(call: int, rank: int) -> int:
    """Return a bit for each reduced axis, or -1 if they are invalid."""
    rule, everything = Params(Call(call).params).axes, (1 << rank) - 1
    if rule == ALL_AXES:
        return everything
    if rule != AXES_FROM_INPUT:
        return -1 if rank < 2 else everything ^ (1 << (rank - 1 if rule == ALL_BUT_LAST else 1))
    axes = 0
    for index in range(Value(input_of(call, 1)).size):
        axis = from_front(integer_at(input_of(call, 1), index), rank)
        if axis < 0 or axes >> axis & 1:
            return -1
        axes |= 1 << axis
    return axes


@routine
def reduction_kernel(call: int) -> int:
    context, params, x = Call(call).context, Params(Call(call).params), Value(input_of(call, 0))
    axes = _reduced_axes(call, x.rank) if x.rank <= _MOST_AXES else -1
    if axes < 0:
        return DECLINED
    dims, rank, count = words(stack_words(_MOST_AXES)), 0, 1
    for axis in range(x.rank):
        is_reduced = axes >> axis & 1
        count *= x.dims[axis] if is_reduced else 1
        dims[rank] = 1 if is_reduced else x.dims[axis]
        rank += params.keeps_dims or not is_reduced
    if not claim_work(context, x.size * x.itemsize // _BYTES_PER_NANOSECOND):
        return SUSPENDED
    result = new_tensor(context, x.dtype, x.itemsize, rank, address_of(dims))
    divisor = count if params.divisor == MEAN else params.divisor
    if result and Value(result).size and not _reduce(call, axes, count, divisor, result):
        release_any(context, result)
        return DECLINED
    return finish(call, result)


@inlined
def _reduce(call: int, axes: int, count: int, divisor: int, result: int) -> bool:
    context, params, x = Call(call).context, Params(Call(call).params), Value(input_of(call, 0))
    job = _Pass(on_stack(_Pass))
    job.loop, job.source, job.itemsize, job.inner = params.first_pass, x.data, x.itemsize, 1
    axis, held = x.rank - 1, 0
    while True:
        while axis >= 0 and not axes >> axis & 1:
            job.inner *= x.dims[axis]
            axis -= 1
        job.length = 1
        while axis >= 0 and (axes >> axis & 1 or x.dims[axis] == 1):
            job.length *= x.dims[axis]
            axis -= 1
        if count == 0:
            job.length, job.inner = 0, Value(result).size
        count = count // job.length if count else 1
        job.outer = Value(result).size * count // job.inner
        is_last = count == 1
        partial = 0 if is_last or not params.later_pass else new_buffer(context, job.outer * job.inner * x.itemsize)
        has_run = False
        if is_last or partial:
            job.target, job.divisor = Value(result if is_last else partial).data, divisor if is_last else 1
            has_run = _run_pass(context, address_of(job), params.later_pass)
        release_any(context, held)
        if is_last or not has_run:
            release_any(context, partial)
            return has_run
        job.loop, job.source, held = params.later_pass, job.target, partial


@inlined
def _run_pass(context: int, address: int, later_pass: int) -> bool:
    """Run one pass of a reduction.

    How the work is split depends on the sizes alone, so rounding does not change with the number of threads.
    """
    job = _Pass(address)
    work = job.outer * job.length * job.inner * job.itemsize // _BYTES_PER_NANOSECOND
    tasks = fixed_task_count(work)
    if tasks == 1:
        call_address(job.loop, job.source, job.target, job.outer, job.length, job.inner, job.inner, job.divisor)
    elif job.outer > 1:
        job.share = -(-job.outer // tasks)
        parallel_for(context, address_of(_share_outer), address, -(-job.outer // job.share), work)
    elif job.length >= 8 * tasks and later_pass:
        job.share = -(-job.length // tasks)
        tasks, target = -(-job.length // job.share), job.target
        partials = new_buffer(context, tasks * job.inner * job.itemsize)
        if not partials:
            return False
        job.target = Value(partials).data
        parallel_for(context, address_of(_share_middle), address, tasks, work)
        call_address(later_pass, job.target, target, 1, tasks, job.inner, job.inner, job.divisor)
        job.target = target
        release_any(context, partials)
    else:
        job.share = -(-job.inner // (tasks * _COLUMN_GRAIN)) * _COLUMN_GRAIN
        parallel_for(context, address_of(_share_inner), address, -(-job.inner // job.share), work)
    return True


@routine
def _share_outer(address: int, task: int, worker: int) -> None:
    job = _Pass(address)
    skipped, outer = task * job.share * job.inner * job.itemsize, min(job.share, job.outer - task * job.share)
    source, target = job.source + skipped * job.length, job.target + skipped
    call_address(job.loop, source, target, outer, job.length, job.inner, job.inner, job.divisor)


@routine
def _share_middle(address: int, task: int, worker: int) -> None:
    job = _Pass(address)
    skipped, length = task * job.inner * job.itemsize, min(job.share, job.length - task * job.share)
    call_address(job.loop, job.source + skipped * job.share, job.target + skipped, 1, length, job.inner, job.inner, 1)


@routine
def _share_inner(address: int, task: int, worker: int) -> None:
    job = _Pass(address)
    skipped, columns = task * job.share * job.itemsize, min(job.share, job.inner - task * job.share)
    call_address(job.loop, job.source + skipped, job.target + skipped, 1, job.length, job.inner, columns, job.divisor)
