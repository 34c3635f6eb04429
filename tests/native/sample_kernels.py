"""Kernels for the tests of compiling and loading."""

from __future__ import annotations

import os
import time

from jitflow.native.calls import SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import Struct, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words
from jitflow.native.target import host
from jitflow.native.values import Value, new_tensor

CHUNK = 1000


class Params(Struct):
    factor: float


class Scaling(Struct):
    factor: float
    source: int
    target: int
    size: int


def scale(element):
    """Flattens a tensor and multiplies it by a factor, on several threads."""

    @routine
    def scale_chunk(job, chunk, worker):
        scaling = Scaling(job)
        source, target = typed(scaling.source, element), typed(scaling.target, element)
        for index in range(chunk * CHUNK, min(scaling.size, (chunk + 1) * CHUNK)):
            target[index] = source[index] * scaling.factor

    @routine
    def kernel(call):
        context, x = Call(call).context, Value(input_of(call, 0))
        if not claim_work(context, x.size):
            return SUSPENDED
        dims = stack_words(1)
        words(dims)[0] = x.size
        result = new_tensor(context, x.dtype, x.itemsize, 1, dims)
        if result:
            job = Scaling(on_stack(Scaling))
            job.factor = Params(Call(call).params).factor
            job.source, job.target, job.size = x.data, Value(result).data, x.size
            parallel_for(context, address_of(scale_chunk), address_of(job), -(-x.size // CHUNK), x.size)
        return finish(call, result)

    return kernel


def add_constant(amount):
    from jitflow.codegen.memory import I64, begin_entry

    builder = begin_entry()
    builder.ret(builder.add(builder.function.args[0], I64(amount)))
    return builder.module


def call_missing_symbol():
    from jitflow.codegen.memory import begin_entry, call_service

    builder = begin_entry()
    builder.ret(call_service(builder, call_missing_symbol))
    return builder.module


def vector_width():
    """A routine that is not the same on every CPU."""
    width = host().vector_bytes
    return routine(lambda _: width)


def add_constant_once_there_is(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    return add_constant(1)
