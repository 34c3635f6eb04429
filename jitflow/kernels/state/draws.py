"""The kernel that draws uniform or normal float32 numbers."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, index_in, is_vector, read_sizes
from jitflow.kernels.outputs import FLOAT32, deliver
from jitflow.kernels.work import task_count
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, atomic_add, call_address, on_stack, stack_words, words
from jitflow.native.values import Value, new_tensor
from jitflow.ops.random.philox import AUTO_SELECT, BLOCKS_RESERVED_PER_SAMPLE, PHILOX
from jitflow.ops.random.streams import StreamState

_TASK_ALIGNMENT = 64  # numbers


class DrawParams(Struct):
    loop: int  # emitted
    stream: int  # the node's, or 0 if the inputs give a key and a counter


class _Draw(Struct):
    key: int  # with the next two, a `Philox`
    low: int
    high: int
    loop: int
    target: int
    size: int
    task_size: int


@routine
def _draw_share(address: int, task: int, worker: int) -> None:
    job = _Draw(address)
    call_address(job.loop, address, job.target, task * job.task_size, min((task + 1) * job.task_size, job.size))


@inlined
def _has_valid_key(call: int) -> bool:
    is_philox = index_in(input_of(call, 3)) in (PHILOX, AUTO_SELECT)
    return is_philox and is_vector(input_of(call, 1), 1) and is_vector(input_of(call, 2), 2)


@routine
def draw(call: int) -> int:
    context, stream, dims = Call(call).context, DrawParams(Call(call).params).stream, stack_words(MOST_RANK)
    rank = read_sizes(input_of(call, 0), dims)
    if rank < 0 or not (stream or _has_valid_key(call)):
        return DECLINED
    result = new_tensor(context, FLOAT32, 4, rank, dims)
    status = deliver(call, result, Value(result).size if result else 0)
    if status != DONE:
        return status
    job = _Draw(on_stack(_Draw))
    job.loop, job.target, job.size = DrawParams(Call(call).params).loop, Value(result).data, Value(result).size
    if stream:
        blocks, state = job.size * BLOCKS_RESERVED_PER_SAMPLE, StreamState(stream)
        job.key, job.low, job.high = state.key, atomic_add(state.blocks_used, blocks) - blocks, state.high
    else:
        counter = words(Value(input_of(call, 2)).data)
        job.key, job.low, job.high = words(Value(input_of(call, 1)).data)[0], counter[0], counter[1]
    job.task_size = (job.size // max(task_count(context, job.size, job.size), 1) + _TASK_ALIGNMENT) & -_TASK_ALIGNMENT
    parallel_for(context, address_of(_draw_share), address_of(job), -(-job.size // job.task_size), job.size)
    return DONE
