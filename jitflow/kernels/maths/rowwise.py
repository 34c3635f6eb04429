"""Kernels that treat each row on its own: softmax, the cross entropies, and the positions of extremes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow.kernels.arguments import integer_at, read_axis
from jitflow.kernels.maths.reducing import fixed_task_count
from jitflow.kernels.outputs import set_integer
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, stack_words, typed, words
from jitflow.native.values import Value, is_reusable, new_like, new_tensor, release_any, retain, same_shape

_MOST_AXES = 32
_ROW_NANOSECONDS = 20


class SoftmaxParams(Struct):
    loop: int  # an emitted `softmax`


class PositionParams(Struct):
    dtype: int  # of the result, as is the itemsize
    itemsize: int


class _Rows(Struct):
    call: int
    result: int
    losses: int
    rows: int
    length: int
    inner: int
    share: int


@inlined
def _run_rows(address: int, task: int, nanoseconds: int) -> None:
    job = _Rows(address)
    job.share = max(1, -(-job.rows // fixed_task_count(nanoseconds)))
    parallel_for(Call(job.call).context, task, address, -(-job.rows // job.share), nanoseconds)


@inlined
def _softmax_work(logits: int) -> int:
    x = Value(logits)
    return x.size * x.itemsize // 6 + x.size // x.dims[x.rank - 1] * _ROW_NANOSECONDS


@routine
def _softmax_share(address: int, task: int, worker: int) -> None:
    job = _Rows(address)
    x, first = Value(input_of(job.call, 0)), task * job.share
    skipped, rows = first * job.length * x.itemsize, min(job.share, job.rows - first)
    call_address(
        SoftmaxParams(Call(job.call).params).loop, x.data + skipped, Value(job.result).data + skipped, rows, job.length
    )


@routine
def softmax_kernel(call: int) -> int:
    context, logits = Call(call).context, input_of(call, 0)
    x = Value(logits)
    if x.rank == 0 or x.size == 0:
        return DECLINED
    if not claim_work(context, _softmax_work(logits)):
        return SUSPENDED
    job = _Rows(on_stack(_Rows))
    job.call, job.length = call, x.dims[x.rank - 1]
    job.rows = x.size // job.length
    job.result = retain(logits) if is_reusable(logits) else new_like(context, logits, x.dtype, x.itemsize)
    if job.result:
        _run_rows(address_of(job), address_of(_softmax_share), _softmax_work(logits))
    return finish(call, job.result)


def cross_entropy_kernel(element: type[np.generic], is_sparse: bool) -> Callable[[int], int]:

    @routine
    def run_share(address: int, task: int, worker: int) -> None:
        _softmax_share(address, task, worker)
        job = _Rows(address)
        logits, labels = typed(Value(input_of(job.call, 0)).data, element), input_of(job.call, 1)
        backprop, weights = typed(Value(job.result).data, element), typed(Value(labels).data, element)
        for row in range(task * job.share, min((task + 1) * job.share, job.rows)):
            # Small probabilities may have been flushed to zero, so all logarithms are measured from the greatest.
            first = best = row * job.length
            for index in range(first, first + job.length):
                best = index if logits[index] > logits[best] else best
            top, least_loss, loss = logits[best], -math.log(backprop[best]), 0.0
            if is_sparse:
                chosen = first + integer_at(labels, row)
                loss = least_loss + (top - logits[chosen])
                backprop[chosen] -= 1
            else:
                for index in range(first, first + job.length):
                    loss += weights[index] * (least_loss + (top - logits[index]))
                    backprop[index] -= weights[index]
            typed(Value(job.losses).data, element)[row] = loss

    @routine
    def kernel(call: int) -> int:
        context, logits, labels = Call(call).context, input_of(call, 0), input_of(call, 1)
        x = Value(logits)
        if (
            x.rank != 2
            or x.size == 0
            or not (_are_classes(labels, logits) if is_sparse else same_shape(labels, logits))
        ):
            return DECLINED
        work = _softmax_work(logits) + x.size
        if not claim_work(context, work):
            return SUSPENDED
        job = _Rows(on_stack(_Rows))
        job.call, job.rows, job.length = call, x.dims[0], x.dims[1]
        job.losses = new_tensor(context, x.dtype, x.itemsize, 1, address_of(x.dims))
        job.result = new_like(context, logits, x.dtype, x.itemsize) if job.losses else 0
        if not job.result:
            release_any(context, job.losses)
            return DECLINED
        _run_rows(address_of(job), address_of(run_share), work)
        words(Call(call).outputs)[0], words(Call(call).outputs)[1] = job.losses, job.result
        return DONE

    return kernel


@inlined
def _are_classes(labels: int, logits: int) -> bool:
    rows, classes = Value(logits).dims[0], Value(logits).dims[1]
    if Value(labels).rank != 1 or Value(labels).size != rows:
        return False
    valid = 0
    for row in range(rows):
        valid += 0 <= integer_at(labels, row) < classes
    return valid == rows


def position_kernel(element: type[np.generic], finds_greatest: bool) -> Callable[[int], int]:
    is_float = issubclass(element, np.floating)
    worst = element(-math.inf if finds_greatest else math.inf) if is_float else element(0)

    @routine
    def run_share(address: int, task: int, worker: int) -> None:
        job = _Rows(address)
        x, inner = typed(Value(input_of(job.call, 0)).data, element), job.inner
        for row in range(task * job.share, min((task + 1) * job.share, job.rows)):
            first = row // inner * job.length * inner + row % inner
            best, position = worst if is_float else x[first], 0
            for index in range(job.length):
                item = x[first + index * inner]
                if item > best if finds_greatest else item < best:
                    best, position = item, index
            set_integer(job.result, row, position)

    @routine
    def kernel(call: int) -> int:
        context, x = Call(call).context, Value(input_of(call, 0))
        axis = read_axis(input_of(call, 1), x.rank)
        if axis < 0 or x.size == 0 or x.rank > _MOST_AXES:
            return DECLINED
        if not claim_work(context, x.size):
            return SUSPENDED
        job, dims = _Rows(on_stack(_Rows)), words(stack_words(_MOST_AXES))
        job.call, job.length, job.rows, job.inner = call, x.dims[axis], x.size // x.dims[axis], 1
        for other in range(x.rank - 1):
            dims[other] = x.dims[other + (other >= axis)]
            job.inner *= dims[other] if other >= axis else 1
        params = PositionParams(Call(call).params)
        job.result = new_tensor(context, params.dtype, params.itemsize, x.rank - 1, address_of(dims))
        if job.result:
            _run_rows(address_of(job), address_of(run_share), x.size)
        return finish(call, job.result)

    return kernel
