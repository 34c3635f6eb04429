"""Transforms of real frames whose length is a power of two: AudioSpectrogram and RFFT.

A task lays `LANES` frames side by side, and has the code from `codegen.fourier` transform them.
"""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arguments import MOST_RANK, copy_dims, integer_at, is_vector
from jitflow.kernels.outputs import FLOAT32, abandon, deliver, new_small_rank
from jitflow.native.calls import DECLINED, DONE, Call, Context, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, new_buffer, new_tensor, release_any

LANES = 8
_COMPLEX64 = dtypes.complex64.code


class Transform(Struct):
    emitted: int
    length: int
    window_size: int
    stride: int
    width: int  # floats in a spectrum
    tables: Words = inline_words()  # doubles: the window, and then the twiddles


class Job(Struct):
    params: int
    source: int
    result: int
    channels: int  # whose samples alternate in the source
    frames: int  # in each channel
    step: int  # samples from one frame to the next
    room: int


@inlined
def _room_bytes(transform: Transform) -> int:
    return LANES * (transform.length + transform.width) * WORD


@routine
def _transform_frames(address: int, task: int, worker: int) -> None:
    job = Job(address)
    transform, channels, first = Transform(job.params), job.channels, task * LANES
    count, window = min(LANES, job.frames * channels - first), address_of(transform.tables)
    room = job.room + worker * _room_bytes(transform)
    spectra, filled = room + LANES * transform.length * WORD, transform.window_size if count == LANES else 0
    frames, weights, width = typed(room, np.float64), typed(window, np.float64), transform.width
    zero_bytes(room + LANES * filled * WORD, LANES * (transform.length - filled) * WORD)
    for lane in range(count):
        channel, frame = divmod(first + lane, job.frames)
        samples = typed(job.source + 4 * (frame * job.step * channels + channel), np.float32)
        for place in range(transform.window_size):
            frames[place * LANES + lane] = samples[place * channels] * weights[place]
    call_address(transform.emitted, room, window + transform.window_size * WORD, spectra)
    for lane in range(count):
        row = typed(job.result + 4 * (first + lane) * width, np.float32)
        for place in range(width):
            row[place] = typed(spectra, np.float32)[place * LANES + lane]


@routine
def _transform_all(call: int, result: int, channels: int, frames: int, step: int) -> int:
    context, transform = Call(call).context, Transform(Call(call).params)
    work = 2 * channels * frames * transform.length
    status = deliver(call, result, work)
    if status != DONE or work == 0:
        return status
    room = new_buffer(context, Context(context).threads * _room_bytes(transform))
    if not room:
        return abandon(call, 1)
    job = Job(on_stack(Job))
    job.params, job.source, job.result, job.room = (
        Call(call).params,
        Value(input_of(call, 0)).data,
        Value(result).data,
        Value(room).data,
    )
    job.channels, job.frames, job.step = channels, frames, step
    parallel_for(context, address_of(_transform_frames), address_of(job), -(-channels * frames // LANES), work)
    release_any(context, room)
    return DONE


@routine
def spectrogram(call: int) -> int:
    audio, transform = Value(input_of(call, 0)), Transform(Call(call).params)
    if audio.rank != 2:
        return DECLINED
    channels, frames = audio.dims[1], max(1 + (audio.dims[0] - transform.window_size) // transform.stride, 0)
    result = new_small_rank(Call(call).context, FLOAT32, 4, 3, channels, frames, transform.length // 2 + 1)
    return _transform_all(call, result, channels, frames, transform.stride)


@routine
def real_fft(call: int) -> int:
    signal, fft_length, length = input_of(call, 0), input_of(call, 1), Transform(Call(call).params).length
    rank, dims = Value(signal).rank, stack_words(MOST_RANK)
    if not 0 < rank <= MOST_RANK or not is_vector(fft_length, 1) or integer_at(fft_length, 0) != length:
        return DECLINED
    width = Value(signal).dims[rank - 1]
    if width < length:
        return DECLINED
    words(dims)[copy_dims(dims, 0, signal, 0, rank - 1)] = length // 2 + 1
    result = new_tensor(Call(call).context, _COMPLEX64, 8, rank, dims)
    return _transform_all(call, result, 1, Value(signal).size // width, width)
