"""Normal numbers between two bounds, by Robert's rejection samplers (1995), in TensorFlow's order of draws.

The numbers are TensorFlow's on one thread. With more, its own depend on how it splits the work.
"""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.random.distributions import fractions, normal_numbers
from jitflow.ops.random.philox import Philox

MOST_ATTEMPTS = 1000  # for one number
_WIDE = 1.3  # deviations on one side of the mean, from which plain normal numbers fit often enough
_BLOCKS_AHEAD = 4096


class _Blocks:
    """The stream, read a window at a time, since one row's blocks start where the last row's ended."""

    def __init__(self, source: Philox) -> None:
        self._source, self._start, self._window = source, 0, np.empty((0, 4), np.uint32)

    def peek(self, count: int) -> Array:
        if count > len(self._window):
            ahead = min(self._start, _BLOCKS_AHEAD)
            self._window = self._source.blocks_at(self._start + np.arange(count + ahead))
        return self._window[:count]

    def skip(self, count: int) -> None:
        self._start, self._window = self._start + count, self._window[count:]


def truncated_normal(source: Philox, length: int, mean: Array, deviation: Array, low: Array, high: Array) -> Array:
    """Return a row of `length` numbers for each element of the parameters, which are vectors."""
    if not ((deviation > 0) & (low < high) & (np.isfinite(low) | np.isfinite(high))).all():
        raise InvalidArgumentError(
            "each standard deviation must be positive, and each minimum below its maximum with one of them finite"
        )
    # After mirroring, the lower bound is finite and the upper one is not below the mean.
    is_mirrored = (low == -np.inf) | (high < mean)
    deviation = np.where(is_mirrored, -deviation, deviation)
    least, most = ((np.where(is_mirrored, a, b) - mean) / deviation for a, b in [(high, low), (low, high)])
    blocks, rows = _Blocks(source), np.empty((len(mean), length), mean.dtype)
    for index in range(len(rows) if length else 0):
        rows[index] = _standard_row(blocks, length, least[index], most[index], dtypes.as_dtype(mean.dtype))
    return rows * deviation[:, None] + mean[:, None]


def _standard_row(blocks: _Blocks, length: int, low: Array, high: Array, dtype: DType) -> Array:
    count = 2 * length + 2
    while True:
        proposals, fits = _attempts(blocks.peek(count), low, high, dtype)
        kept = np.flatnonzero(fits)[:length]
        if len(kept) == length:
            blocks.skip((int(kept[-1]) // fits.shape[1] + 1) * (count // len(fits)))
            return proposals.ravel()[kept]
        if fits.size > MOST_ATTEMPTS * (len(kept) + 1):
            raise InvalidArgumentError(f"no number was found from {low} to {high} deviations above the mean")
        count *= 2


def _attempts(words: Array, low: Array, high: Array, dtype: DType) -> tuple[Array, Array]:
    """Return proposals and whether each is accepted, with a row for each group that is drawn at once."""
    if (low < -_WIDE and high >= 0) or (high > _WIDE and low <= 0):
        z = normal_numbers(words, dtype).astype(dtype.dtype)
        return z, (z >= low) & (z <= high)
    uniform, root = fractions(words, dtype).astype(dtype.dtype), np.sqrt(low * low + 4)
    if high - low < 2 * np.exp(0.5 + low * (low - root) / 4) / (low + root):
        z = uniform[::2] * (high - low) + low
        return z, uniform[1::2] <= np.exp(((0 if low < 0 else low * low) - z * z) / 2)
    rate = (low + root) / 2
    z = -np.log(uniform[:, ::2]) / rate + low
    distance = rate - z if low < rate else low - rate
    return z, (uniform[:, 1::2] <= np.exp(-distance * distance / 2)) & (z < high)
