"""Transforms of real frames whose length is a power of two: AudioSpectrogram and RFFT.

A frame's even and odd samples are the two parts of a complex sequence of half its length, which is transformed by
Stockham's method in float64. A task takes `LANES` frames side by side, so that every inner loop is vectorised.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arrays.basics import MOST_RANK, copy_dims, deliver, integer_at, is_vector
from jitflow.kernels.outputs import FLOAT32, data_of, new_small_rank
from jitflow.native.calls import DECLINED, DONE, Call, Context, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, bit_length, on_stack, size_of, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, new_buffer, new_tensor, release_any

LANES = 16
MAGNITUDES, POWERS, COMPLEX = range(3)
_COMPLEX64 = dtypes.complex64.code


class Transform(Struct):
    """The params, which are followed by the window, and by the cosines and the sines of half a turn backwards."""

    length: int
    window_size: int
    stride: int
    form: int  # of the result


class Job(Struct):
    params: int
    source: int
    result: int
    channels: int  # whose samples alternate in the source
    frames: int  # in each channel
    step: int  # samples from one frame to the next
    room: int


@inlined
def _doubles(address: int, skipped: int) -> Any:
    return typed(address + skipped * WORD, np.float64)


@routine
def _load_frames(job: Job, first: int, count: int, target: int) -> None:
    """Real parts fill the first half of `target`, and imaginary parts the second."""
    transform = Transform(job.params)
    window, plane = _doubles(job.params + size_of(Transform), 0), transform.length // 2 * LANES
    zero_bytes(target, 2 * plane * WORD)
    for lane in range(count):
        channel, frame = divmod(first + lane, job.frames)
        samples, channels = (
            typed(job.source + 4 * (frame * job.step * job.channels + channel), np.float32),
            job.channels,
        )
        for place in range(transform.window_size):
            _doubles(target, lane)[(place & 1) * plane + (place >> 1) * LANES] = (
                samples[place * channels] * window[place]
            )


@inlined
def _twiddle(job: Job, turn: int) -> tuple[float, float]:
    transform = Transform(job.params)
    cosines = _doubles(job.params + size_of(Transform), transform.window_size)
    return cosines[turn], cosines[transform.length // 2 + 1 + turn]


@routine
def _butterflies(job: Job, source: int, target: int, stride: int) -> None:
    half = Transform(job.params).length // 2
    plane, run = half * LANES, stride * LANES
    for group in range(half // stride // 2):
        cosine, sine = _twiddle(job, 2 * group * stride)
        a, b = _doubles(source, group * run), _doubles(source, group * run + plane // 2)
        sums, differences = _doubles(target, 2 * group * run), _doubles(target, (2 * group + 1) * run)
        for place in range(run):
            a_real, a_imag, b_real, b_imag = a[place], a[plane + place], b[place], b[plane + place]
            sums[place], sums[plane + place] = a_real + b_real, a_imag + b_imag
            real, imag = a_real - b_real, a_imag - b_imag
            differences[place], differences[plane + place] = real * cosine - imag * sine, real * sine + imag * cosine


@routine
def _untangle(job: Job, source: int, target: int, count: int) -> None:
    """The real frames' spectra, from the transform of their even and odd samples: float32 parts, bin by bin."""
    transform = Transform(job.params)
    half, form = transform.length // 2, transform.form
    plane, parts = half * LANES, typed(target, np.float32)
    for bin_ in range(half + 1):
        cosine, sine = _twiddle(job, bin_)
        a, b = _doubles(source, (bin_ & half - 1) * LANES), _doubles(source, (-bin_ & half - 1) * LANES)
        for lane in range(count):
            odd_real, odd_imag = a[plane + lane] + b[plane + lane], b[lane] - a[lane]
            real = 0.5 * (a[lane] + b[lane] + odd_real * cosine - odd_imag * sine)
            imag = 0.5 * (a[plane + lane] - b[plane + lane] + odd_real * sine + odd_imag * cosine)
            parts[2 * bin_ * LANES + lane] = real if form == COMPLEX else real * real + imag * imag
            parts[(2 * bin_ + 1) * LANES + lane] = imag


@routine
def _transform_frames(address: int, task: int, worker: int) -> None:
    job = Job(address)
    transform, first = Transform(job.params), task * LANES
    half, count = transform.length // 2, min(LANES, job.frames * job.channels - first)
    source = job.room + 2 * worker * _buffer_bytes(transform)
    target = source + _buffer_bytes(transform)
    _load_frames(job, first, count, source)
    for stage in range(bit_length(half) - 1):
        _butterflies(job, source, target, 1 << stage)
        source, target = target, source
    _untangle(job, source, target, count)
    parts, width = typed(target, np.float32), (half + 1) * (2 if transform.form == COMPLEX else 1)
    step = LANES if transform.form == COMPLEX else 2 * LANES
    for lane in range(count):
        row = typed(job.result + 4 * (first + lane) * width, np.float32)
        for place in range(width):
            row[place] = parts[place * step + lane]
        for place in range(width if transform.form == MAGNITUDES else 0):
            row[place] = np.sqrt(row[place])


@inlined
def _buffer_bytes(transform: Transform) -> int:
    return (transform.length + 2) * LANES * WORD


@routine
def _transform_all(call: int, result: int, channels: int, frames: int, step: int) -> int:
    context, transform = Call(call).context, Transform(Call(call).params)
    work = 2 * channels * frames * transform.length
    status = deliver(call, result, work)
    if status != DONE or work == 0:
        return status
    room = new_buffer(context, 2 * Context(context).threads * _buffer_bytes(transform))
    if not room:
        release_any(context, result)
        return DECLINED
    job = Job(on_stack(Job))
    job.params, job.source, job.result, job.room = (
        Call(call).params,
        data_of(input_of(call, 0)),
        data_of(result),
        data_of(room),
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
