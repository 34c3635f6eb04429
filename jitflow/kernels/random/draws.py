"""The kernel that draws uniform or normal float32 numbers with vector code, on several threads."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, read_sizes
from jitflow.kernels.outputs import FLOAT32, deliver
from jitflow.kernels.random.philox import Origin, Source, has_valid_origin, open_source
from jitflow.kernels.work import task_count
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, stack_words
from jitflow.native.values import Value, new_tensor
from jitflow.ops.random.philox import BLOCKS_RESERVED_PER_SAMPLE

_TASK_ALIGNMENT = 64  # numbers


class DrawParams(Struct):
    origin: Words = inline_words(Origin.BYTES // WORD)
    loop: int  # emitted


class _Draw(Struct):
    source: Words = inline_words(Source.BYTES // WORD)
    loop: int
    target: int
    size: int
    task_size: int


@routine
def _draw_share(address: int, task: int, worker: int) -> None:
    job = _Draw(address)
    call_address(job.loop, address, job.target, task * job.task_size, min((task + 1) * job.task_size, job.size))


@routine
def draw(call: int) -> int:
    context, params, dims = Call(call).context, DrawParams(Call(call).params), stack_words(MOST_RANK)
    origin = Origin(address_of(params.origin))
    rank = read_sizes(input_of(call, 0), dims)
    if rank < 0 or not has_valid_origin(call, origin):
        return DECLINED
    result = new_tensor(context, FLOAT32, 4, rank, dims)
    status = deliver(call, result, Value(result).size if result else 0)
    if status != DONE:
        return status
    job = _Draw(on_stack(_Draw))
    job.loop, job.target, job.size = params.loop, Value(result).data, Value(result).size
    open_source(call, origin, Source(address_of(job)), job.size * BLOCKS_RESERVED_PER_SAMPLE)
    job.task_size = (job.size // max(task_count(context, job.size, job.size), 1) + _TASK_ALIGNMENT) & -_TASK_ALIGNMENT
    parallel_for(context, address_of(_draw_share), address_of(job), -(-job.size // job.task_size), job.size)
    return DONE
