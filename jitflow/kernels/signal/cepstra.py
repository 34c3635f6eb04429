"""Mel-frequency cepstral coefficients."""

from __future__ import annotations

import math

import numpy as np

from jitflow.kernels.arguments import integer_at
from jitflow.kernels.outputs import FLOAT32, abandon, deliver, new_small_rank, new_words
from jitflow.kernels.work import task_count
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words
from jitflow.native.values import Value, release_any

MOST_BANDS = 256


class Filters(Struct):
    lowest: float
    highest: float
    least_energy: float
    bands: int
    coefficients: int
    basis: Words = inline_words()  # cosines as doubles, with a row for each band


class Job(Struct):
    call: int
    result: int
    tasks: int
    frames: int
    starts: int  # the first bin above each of the `bands + 2` corners of the triangular filters
    rises: int  # for each bin, how far it lies from the corner below it to the next


@inlined
def _mel(hertz: float) -> float:
    return 1127 * math.log(1 + hertz / 700)


@routine
def _place_bins(job: Job, first: int, last: int, hertz_per_bin: float) -> None:
    filters, corner = Filters(Call(job.call).params), 0
    low = _mel(filters.lowest)
    spacing = (_mel(filters.highest) - low) / (filters.bands + 1)
    for later in range(filters.bands + 2):
        words(job.starts)[later] = last + 1 if later else first
    for bin_ in range(first, last + 1):
        place = (_mel(bin_ * hertz_per_bin) - low) / spacing
        while corner < filters.bands and place > corner + 1:
            corner += 1
            words(job.starts)[corner] = bin_
        typed(job.rises, np.float64)[bin_] = place - corner


@routine
def _convert_frames(address: int, task: int, worker: int) -> None:
    job = Job(address)
    filters, spectrogram = Filters(Call(job.call).params), Value(input_of(job.call, 0))
    basis, width = typed(address_of(filters.basis), np.float64), filters.coefficients
    sums, starts, rises = typed(stack_words(MOST_BANDS), np.float64), words(job.starts), typed(job.rises, np.float64)
    for frame in range(job.frames * task // job.tasks, job.frames * (task + 1) // job.tasks):
        powers, rising = typed(spectrogram.data + 4 * frame * spectrogram.dims[2], np.float32), 0.0
        for place in range(width):
            sums[place] = 0
        for corner in range(filters.bands + 1):
            energy, rising = rising, 0.0  # the band that peaks at this corner has risen over the last stretch
            for bin_ in range(starts[corner], starts[corner + 1]):
                magnitude = np.float64(np.sqrt(powers[bin_]))
                rising += magnitude * rises[bin_]
                energy += magnitude * (1 - rises[bin_])
            if corner:
                level = math.log(filters.least_energy if energy < filters.least_energy else energy)
                for place in range(width):
                    sums[place] += level * basis[(corner - 1) * width + place]
        for place in range(width):
            typed(job.result, np.float32)[frame * width + place] = sums[place]


@routine
def mfcc(call: int) -> int:
    context, spectrogram, rate = Call(call).context, Value(input_of(call, 0)), input_of(call, 1)
    if spectrogram.rank != 3 or spectrogram.dims[2] < 2 or Value(rate).rank or integer_at(rate, 0) < 1:
        return DECLINED
    filters, bins = Filters(Call(call).params), spectrogram.dims[2]
    hertz_per_bin = 0.5 * integer_at(rate, 0) / (bins - 1)
    if filters.highest / hertz_per_bin >= bins or spectrogram.size == 0:
        return DECLINED
    result = new_small_rank(context, FLOAT32, 4, 3, spectrogram.dims[0], spectrogram.dims[1], filters.coefficients)
    job = Job(on_stack(Job))
    job.frames = spectrogram.size // bins
    work = job.frames * (bins + 25 * filters.bands)
    status = deliver(call, result, work)
    if status != DONE:
        return status
    room = new_words(context, filters.bands + 2 + bins)
    if not room:
        return abandon(call, 1)
    job.call, job.result, job.tasks = call, Value(result).data, max(task_count(context, work, job.frames), 1)
    job.starts, job.rises = Value(room).data, Value(room).data + (filters.bands + 2) * WORD
    _place_bins(job, int(1.5 + filters.lowest / hertz_per_bin), int(filters.highest / hertz_per_bin), hertz_per_bin)
    parallel_for(context, address_of(_convert_frames), address_of(job), job.tasks, work)
    release_any(context, room)
    return DONE
