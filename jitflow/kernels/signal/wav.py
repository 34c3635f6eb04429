"""DecodeWav, for files with the plain 44-byte header."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.kernels.arguments import INT32_LIMIT
from jitflow.kernels.outputs import FLOAT32, INT32, abandon, deliver, give, new_small_rank
from jitflow.kernels.strings.spans import length_at, text_at
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import typed, zero_bytes
from jitflow.native.values import Value, new_scalar

_RIFF, _WAVE, _FORMAT, _DATA = (int.from_bytes(name, "little") for name in (b"RIFF", b"WAVE", b"fmt ", b"data"))
_HEADER_BYTES, _FORMAT_BYTES = 44, 16
_PCM, _BITS = 1, 16
_signed: Any = np.int64
_UNIT = np.float32(2**-15)


class DecodeParams(Struct):
    samples: int  # as many as are wanted, or -1 for all; so too the channels
    channels: int


@inlined
def _to_floats(target: int, source: int, count: int, target_stride: int, source_stride: int) -> None:
    for sample in range(count):
        typed(target, np.float32)[sample * target_stride] = (
            np.float32(typed(source, np.int16)[sample * source_stride]) * _UNIT
        )


@routine
def decode(call: int) -> int:
    context, contents = Call(call).context, input_of(call, 0)
    if Value(contents).rank or length_at(contents, 0) < _HEADER_BYTES:
        return DECLINED
    start = text_at(contents, 0)
    longs, shorts = typed(start, np.uint32), typed(start, np.uint16)
    channels, rate, size = _signed(shorts[11]), _signed(longs[6]), _signed(longs[10])
    has_chunks = longs[0] == _RIFF and longs[2] == _WAVE and longs[3] == _FORMAT and longs[4] == _FORMAT_BYTES
    is_pcm = (
        shorts[10] == _PCM and shorts[17] == _BITS and shorts[16] == 2 * channels and longs[7] == 2 * channels * rate
    )
    if not (has_chunks and is_pcm and longs[9] == _DATA and size == length_at(contents, 0) - _HEADER_BYTES):
        return DECLINED
    if channels < 1 or rate >= INT32_LIMIT:
        return DECLINED
    stored, wanted = size // (2 * channels), DecodeParams(Call(call).params)
    rows = stored if wanted.samples == -1 else wanted.samples
    columns = channels if wanted.channels == -1 else wanted.channels
    audio = new_small_rank(context, FLOAT32, 4, 2, rows, columns, 0)
    status = deliver(call, audio, 0)
    if status != DONE:
        return status
    sample_rate = give(call, 1, new_scalar(context, INT32, 4))
    if not sample_rate:
        return abandon(call, 1)
    typed(Value(sample_rate).data, np.int32)[0] = rate
    count, sound = min(rows, stored), start + _HEADER_BYTES
    if columns == channels:
        _to_floats(Value(audio).data, sound, count * channels, 1, 1)
    else:
        for column in range(columns):
            _to_floats(Value(audio).data + 4 * column, sound + 2 * min(column, channels - 1), count, columns, channels)
    zero_bytes(Value(audio).data + 4 * count * columns, 4 * (rows - count) * columns)
    return DONE
